// The operators that sparse_conv3d is made of.
#include "families/sparse_conv3d.h"

#include <torch/csrc/stable/ops.h>

#include <optional>

#include "bindings/arguments.h"
#include "bindings/errors.h"
#include "core/sparse_sites.h"

namespace ascend_ops {
namespace {

using Ints = std::vector<int64_t>;

constexpr const char* kOp = "sparse_conv3d";
constexpr int64_t kMostKeys = int64_t{1} << 60, kLongestStep = 1 << 16;

Array with_rows(const Argument& argument, int64_t rows, int64_t columns) {
  const Array array = argument.shape({rows, columns}).contiguous();
  return argument.require(array.sizes[0] <= kMostRows, "have under 2^31 rows");
}

Array site_rows(const char* name, const Tensor& sites) {
  return with_rows(Argument(kOp, name, sites).dtype({Dtype::kInt32, Dtype::kInt64}), kAnySize, 4);
}

Array table_of(const Argument& table, int64_t rows = kAnySize, int64_t taps = kAnySize) {
  return with_rows(table.dtype({Dtype::kInt32}), rows, taps);
}

void require_triple(const char* name, const Ints& values, int64_t least, int64_t most) {
  const auto fits = [=](int64_t value) { return value >= least && value <= most; };
  if (values.size() != 3 || !std::ranges::all_of(values, fits))
    throw std::invalid_argument(std::string(kOp) + ": " + name + " must be within its limits");
}

Site grid_of(int64_t samples, const Ints& shape) {
  require_triple("a spatial shape", shape, 1, INT32_MAX);
  if (samples < 0 || std::max<int64_t>(samples, 1) > kMostKeys / shape[0] / shape[1] / shape[2])
    throw std::invalid_argument("sparse_conv3d: a grid must have at most 2^60 cells");
  return {samples, shape[0], shape[1], shape[2]};
}

Window window_of(const Ints& kernel, const Ints& stride, const Ints& padding,
                 const Ints& dilation) {
  require_triple("kernel_size", kernel, 1, kLongestStep);
  require_triple("stride", stride, 1, kLongestStep);
  require_triple("padding", padding, 0, INT32_MAX);
  require_triple("dilation", dilation, 1, kLongestStep);
  const auto along = [&](int i) { return Steps{kernel[i], stride[i], padding[i], dilation[i]}; };
  return {along(0), along(1), along(2)};
}

Tensor sparse_sites(Tensor sites, int64_t samples, Ints spatial_shape, Ints output_shape,
                    Ints kernel_size, Ints stride, Ints padding, Ints dilation, bool transposed) {
  const SiteRows rows = site_rows("sites", sites);
  const Site output = grid_of(samples, output_shape);
  const Ints keys = output_keys(rows, grid_of(samples, spatial_shape), output,
                                window_of(kernel_size, stride, padding, dilation), transposed);
  const Tensor result = torch::stable::new_empty(sites, {std::ssize(keys), 4});
  const Array out = Argument::output(kOp, "out", result);
  if (rows.is_wide) {
    write_sites(out.as<int64_t>(), keys, output);
  } else {
    write_sites(out.as<int32_t>(), keys, output);
  }
  return result;
}

void sparse_neighbours(int64_t width, Tensor out, Tensor sites, std::optional<Tensor> targets,
                       int64_t samples, Ints spatial_shape, Ints kernel_size, Ints stride,
                       Ints padding, Ints dilation) {
  const SiteRows sources = site_rows("sites", sites);
  const SiteRows centres = site_rows("targets", targets ? *targets : sites);
  const Window window = window_of(kernel_size, stride, padding, dilation);
  const Array table = table_of(Argument::output(kOp, "out", out), centres.count,
                               kernel_size[0] * kernel_size[1] * kernel_size[2]);
  Site grid = grid_of(samples, spatial_shape);
  const SortedRows sorted = sorted_sites(sources, grid);
  require_distinct(sorted, sources);
  const auto order = targets ? rising_order(centres, grid) : std::vector<uint32_t>();
  kernels_of_width<SparseKernels>(width).sparse_neighbours(
      table, {grid, sorted.keys, sorted.rows}, centres, targets ? order.data() : sorted.rows.data(),
      window);
}

void sparse_reverse(int64_t width, Tensor out, Tensor table) {
  const Array entries = table_of({kOp, "table", table});
  const Array reverse = table_of(Argument::output(kOp, "out", out), kAnySize, entries.sizes[1]);
  kernels_of_width<SparseKernels>(width).sparse_reverse(reverse, entries);
}

void sparse_product(int64_t width, Tensor out, Tensor features, Tensor table, Tensor weight,
                    std::optional<Tensor> bias) {
  const Array rows =
      Argument(kOp, "features", features).floating().shape({kAnySize, kAnySize}).contiguous();
  const Array entries = table_of({kOp, "table", table});
  const Array matrices = Argument(kOp, "weight", weight)
                             .dtype({rows.dtype})
                             .shape({entries.sizes[1], rows.sizes[1], kAnySize});
  const int64_t outputs = matrices.sizes[2];
  const Array start =
      bias ? Argument(kOp, "bias", *bias).dtype({rows.dtype}).shape({outputs}) : Array{};
  const Array result =
      with_rows(Argument::output(kOp, "out", out).dtype({rows.dtype}), entries.sizes[0], outputs);
  kernels_of_width<SparseKernels>(width).sparse_product(result, rows, entries, matrices,
                                                        bias ? &start : nullptr);
}

void sparse_weight_grad(int64_t width, Tensor out, Tensor features, Tensor table, Tensor grad) {
  const Array rows =
      Argument(kOp, "features", features).floating().shape({kAnySize, kAnySize}).contiguous();
  const Array entries = table_of({kOp, "table", table});
  const Array grads =
      with_rows(Argument(kOp, "grad", grad).dtype({rows.dtype}), entries.sizes[0], kAnySize);
  const Array result = Argument::output(kOp, "out", out)
                           .dtype({rows.dtype})
                           .shape({entries.sizes[1], rows.sizes[1], grads.sizes[1]})
                           .contiguous();
  kernels_of_width<SparseKernels>(width).sparse_weight_grad(result, rows, entries, grads);
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(ascend_ops_cpu, m) {
  m.def(
      "sparse_sites(Tensor sites, int samples, int[] spatial_shape, int[] output_shape, int[] "
      "kernel_size, int[] stride, int[] padding, int[] dilation, bool transposed) -> Tensor");
  m.def(
      "sparse_neighbours(int width, Tensor(a!) out, Tensor sites, Tensor? targets, int samples, "
      "int[] spatial_shape, int[] kernel_size, int[] stride, int[] padding, int[] dilation) -> ()");
  m.def("sparse_reverse(int width, Tensor(a!) out, Tensor table) -> ()");
  m.def(
      "sparse_product(int width, Tensor(a!) out, Tensor features, Tensor table, Tensor weight, "
      "Tensor? bias) -> ()");
  m.def(
      "sparse_weight_grad(int width, Tensor(a!) out, Tensor features, Tensor table, Tensor grad) "
      "-> ()");
}

STABLE_TORCH_LIBRARY_IMPL(ascend_ops_cpu, CPU, m) {
  m.impl("sparse_sites", boxed<&sparse_sites>);
  m.impl("sparse_neighbours", boxed<&sparse_neighbours>);
  m.impl("sparse_reverse", boxed<&sparse_reverse>);
  m.impl("sparse_product", boxed<&sparse_product>);
  m.impl("sparse_weight_grad", boxed<&sparse_weight_grad>);
}

}  // namespace ascend_ops
