// scatter_rows, bev_pool and their gradients. Each returns false if an index is out of range.
#include "families/scatter_rows.h"

#include "bindings/arguments.h"
#include "bindings/errors.h"

namespace ascend_ops {
namespace {

Array countable(const Argument& argument) {
  return argument.require(Array(argument).sizes[0] <= INT32_MAX, "be shorter than 2^31");
}

Array table(const Argument& argument, int64_t rows = kAnySize, int64_t channels = kAnySize) {
  const Array array = countable(argument.floating().shape({rows, channels}));
  return argument.require(array.numel() == 0 || array.sizes[1] == 1 || array.strides[1] == 1,
                          "have adjacent channels");
}

Array result(const char* op, const Tensor& out, const Array& like) {
  return table(Argument::output(op, "out", out).dtype({like.dtype}).contiguous(), kAnySize,
               like.sizes[1]);
}

Indices indices(const Argument& argument, int64_t length = kAnySize) {
  return countable(argument.dtype({Dtype::kInt32, Dtype::kInt64}).shape({length}).contiguous());
}

Array places(const Argument& argmax, const Array& maxima) {
  return argmax.dtype({Dtype::kInt32}).shape(maxima.sizes).contiguous();
}

PooledPoints points_of(const char* op, const std::optional<Tensor>& depth_index,
                       const Tensor& feature_index, const Tensor& cell_index) {
  const Indices cell = indices({op, "cell_index", cell_index});
  return {depth_index ? indices({op, "depth_index", *depth_index}, cell.size()) : Indices(),
          indices({op, "feature_index", feature_index}, cell.size()), cell};
}

bool sum_rows(int64_t width, Tensor out, Tensor rows, Tensor index, bool mean) {
  constexpr const char* op = "scatter_rows";
  const Array in = table({op, "rows", rows});
  return kernels_of_width<ScatterKernels>(width).sum_rows(
      result(op, out, in), {}, in, {.cell = indices({op, "index", index}, in.sizes[0])}, false,
      mean);
}

bool max_rows(int64_t width, Tensor out, std::optional<Tensor> argmax, Tensor rows, Tensor index) {
  constexpr const char* op = "scatter_rows";
  const Array in = table({op, "rows", rows}), maxima = result(op, out, in);
  std::optional<Array> at;
  if (argmax) at = places(Argument::output(op, "argmax", *argmax), maxima);
  return kernels_of_width<ScatterKernels>(width).max_rows(
      maxima, at, in, indices({op, "index", index}, in.sizes[0]));
}

bool spread_rows(int64_t width, Tensor out, Tensor grad, Tensor index, std::optional<Tensor> argmax,
                 bool mean) {
  constexpr const char* op = "scatter_rows_backward";
  const Array in = table({op, "grad", grad}), rows = result(op, out, in);
  std::optional<Array> at;
  if (argmax) at = places({op, "argmax", *argmax}, in);
  return kernels_of_width<ScatterKernels>(width).spread_rows(
      rows, in, indices({op, "index", index}, rows.sizes[0]), at, mean);
}

bool bev_pool(int64_t width, Tensor out, std::optional<Tensor> depth, Tensor features,
              std::optional<Tensor> depth_index, Tensor feature_index, Tensor cell_index,
              bool transposed) {
  constexpr const char* op = "bev_pool";
  const Array in = table({op, "features", features});
  std::optional<Array> weights;
  if (depth) {
    weights = Argument(op, "depth", *depth)
                  .dtype({in.dtype == Dtype::kFloat64 ? Dtype::kFloat64 : Dtype::kFloat32})
                  .shape({kAnySize})
                  .contiguous()
                  .require(depth_index.has_value(), "come with depth_index");
  }
  return kernels_of_width<ScatterKernels>(width).sum_rows(
      result(op, out, in), weights, in, points_of(op, depth_index, feature_index, cell_index),
      transposed, false);
}

bool bev_pool_depth_grad(int64_t width, Tensor out, Tensor grad, Tensor features,
                         Tensor depth_index, Tensor feature_index, Tensor cell_index) {
  constexpr const char* op = "bev_pool_depth_grad";
  const Array in =
      table(Argument(op, "features", features).dtype({Dtype::kFloat32, Dtype::kFloat64}));
  const std::optional<Tensor> weights = depth_index;
  return kernels_of_width<ScatterKernels>(width).bev_pool_depth_grad(
      Argument::output(op, "out", out).dtype({in.dtype}).shape({kAnySize}).contiguous(),
      table(Argument(op, "grad", grad).dtype({in.dtype}), kAnySize, in.sizes[1]), in,
      points_of(op, weights, feature_index, cell_index));
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(ascend_ops_cpu, m) {
  m.def("sum_rows(int width, Tensor(a!) out, Tensor rows, Tensor index, bool mean) -> bool");
  m.def(
      "max_rows(int width, Tensor(a!) out, Tensor(b!)? argmax, Tensor rows, Tensor index) -> bool");
  m.def(
      "spread_rows(int width, Tensor(a!) out, Tensor grad, Tensor index, Tensor? argmax, bool "
      "mean) -> bool");
  m.def(
      "bev_pool(int width, Tensor(a!) out, Tensor? depth, Tensor features, Tensor? depth_index, "
      "Tensor feature_index, Tensor cell_index, bool transposed) -> bool");
  m.def(
      "bev_pool_depth_grad(int width, Tensor(a!) out, Tensor grad, Tensor features, Tensor "
      "depth_index, Tensor feature_index, Tensor cell_index) -> bool");
}

STABLE_TORCH_LIBRARY_IMPL(ascend_ops_cpu, CPU, m) {
  m.impl("sum_rows", boxed<&sum_rows>);
  m.impl("max_rows", boxed<&max_rows>);
  m.impl("spread_rows", boxed<&spread_rows>);
  m.impl("bev_pool", boxed<&bev_pool>);
  m.impl("bev_pool_depth_grad", boxed<&bev_pool_depth_grad>);
}

}  // namespace ascend_ops
