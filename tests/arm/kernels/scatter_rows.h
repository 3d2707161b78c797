#include "../driver.h"
#include "families/scatter_rows.h"

namespace ascend_ops {
namespace {

Buffer random_indices(int64_t count, int64_t low, int64_t high) {
  Buffer indices(Dtype::kInt32, {count});
  for (int64_t i = 0; i < count; ++i) indices.set_bits(i, low + random_bits() % (high - low));
  return indices;
}

const bool scatter_runs = add([](Dtype dtype, const std::string& name) {
  const Dtype wide = dtype == Dtype::kFloat64 ? dtype : Dtype::kFloat32;
  Buffer rows = Buffer(dtype, {400, 47}).randomize(), spread = rows, out(dtype, {5, 47});
  Buffer cell = random_indices(400, -1, 4), feature = random_indices(400, 0, 400);
  Buffer at = random_indices(400, 0, 290), argmax(Dtype::kInt32, {5, 47});
  const PooledPoints points{Array(at), Array(feature), Array(cell)};

  ScatterKernels::k16.sum_rows(out, {}, rows, {{}, {}, points.cell}, false, true);
  out.print("scatter_rows_mean" + name);
  ScatterKernels::k16.max_rows(out, Array(argmax), rows, points.cell);
  out.print("scatter_rows_max" + name);
  ScatterKernels::k16.spread_rows(spread, out, points.cell, Array(argmax), false);
  spread.print("scatter_rows_backward" + name);

  Buffer narrow = Buffer(dtype, {400, 3}).randomize(), sums(dtype, {5, 3});
  ScatterKernels::k16.sum_rows(sums, {}, narrow, {{}, {}, points.cell}, false, false);
  sums.print("scatter_rows_narrow" + name);

  Buffer depth = Buffer(wide, {900}).randomize();
  ScatterKernels::k16.sum_rows(out, Array(depth), rows, points, false, false);
  out.print("bev_pool" + name);
  Buffer grad = Buffer(wide, {5, 47}).randomize(), features = Buffer(wide, {400, 47}).randomize();
  ScatterKernels::k16.bev_pool_depth_grad(depth, grad, features, points);
  depth.print("bev_pool_depth_grad" + name);
});

}  // namespace
}  // namespace ascend_ops
