#include "../driver.h"
#include "core/sparse_sites.h"
#include "families/sparse_conv3d.h"

namespace ascend_ops {
namespace {

// Arm fuses its multiply-adds and SSE2 does not, so the factors are such that products are exact.
Buffer short_factors(Dtype dtype, std::vector<int64_t> shape) {
  Buffer values(dtype, shape);
  values.randomize().set_bits(values.count / 3, 0);
  const int size = item_size(dtype);
  for (int64_t i = 0; size > 2 && i < values.count; ++i)
    std::memset(&values.bytes[i * size], 0, size == 4 ? 2 : 4);
  return values;
}

const bool sparse_conv3d_runs = add([](Dtype dtype, const std::string& name) {
  constexpr int64_t kSites = 700, kInputs = 71, kOutputs = 27;
  const int64_t height = item_size(dtype) == 2 ? 9 : 1 << 30;  // keys of 32 and of 64 bits
  Site grid = {2, 6, height, 20};
  Buffer sites(Dtype::kInt32, {kSites, 4});
  for (int64_t row = 0, step = 3 * (random_bits() % 700); row < kSites; ++row) {
    const int64_t cell = (row * 77 + step) % 2160;
    const Site site = {cell / 1080, cell / 180 % 6, cell / 20 % 9, cell % 20};
    std::ranges::copy(site, Array(sites).as<int32_t>() + 4 * row);
  }
  const SiteRows rows = Array(sites);
  const SortedRows sorted = sorted_sites(rows, grid);
  const Window window = {Steps{2, 1, 0, 2}, Steps{3, 1, 1, 1}, Steps{3, 1, 1, 1}};
  Buffer table(Dtype::kInt32, {kSites, 18}), reverse = table;
  SparseKernels::k16.sparse_neighbours(table, {grid, sorted.keys, sorted.rows}, rows,
                                       sorted.rows.data(), window);
  SparseKernels::k16.sparse_reverse(reverse, table);

  Buffer features = short_factors(dtype, {kSites, kInputs});
  Buffer weight = short_factors(dtype, {18, kInputs, kOutputs}), out(dtype, {kSites, kOutputs});
  SparseKernels::k16.sparse_product(out, features, table, weight, nullptr);
  out.print("sparse_product" + name);
  SparseKernels::k16.sparse_weight_grad(weight, features, reverse,
                                        short_factors(dtype, {kSites, kOutputs}));
  weight.print("sparse_weight_grad" + name);
});

}  // namespace
}  // namespace ascend_ops
