#include "families/var_mean.h"

#include <optional>
#include <vector>

#include "bindings/arguments.h"
#include "bindings/errors.h"

namespace ascend_ops {
namespace {

// Checks that `argument` is contiguous, and has one element of the input's dtype for each slice.
Array per_slice(const Argument& argument, const Array& input, const std::vector<int64_t>& dims) {
  int64_t slices = 1;
  for (int64_t dim = 0; dim < std::ssize(input.sizes); ++dim) {
    if (std::ranges::find(dims, dim) != dims.end()) continue;
    // The product can overflow only for an empty input. -1 then fails the size check below.
    if (__builtin_mul_overflow(slices, input.sizes[dim], &slices)) slices = -1;
  }
  const Array array = argument.dtype({input.dtype}).contiguous();
  return argument.require(array.numel() == slices, "have one element per slice");
}

void var_mean(int64_t width, Tensor variance, Tensor mean, Tensor input, std::vector<int64_t> dims,
              double correction) {
  constexpr const char* op = "var_mean";
  const Array values = Argument(op, "input", input).floating();
  kernels_of_width<VarMeanKernels>(width).var_mean(
      per_slice(Argument::output(op, "variance", variance), values, dims),
      per_slice(Argument::output(op, "mean", mean), values, dims), values, dims, correction);
}

void var_mean_backward(int64_t width, Tensor out, Tensor input, Tensor grad_variance,
                       std::optional<Tensor> grad_mean, std::vector<int64_t> dims,
                       double correction) {
  constexpr const char* op = "var_mean_backward";
  const Array values = Argument(op, "input", input).floating();
  std::optional<Array> of_mean;
  if (grad_mean) of_mean = per_slice({op, "grad_mean", *grad_mean}, values, dims);
  kernels_of_width<VarMeanKernels>(width).var_mean_backward(
      Argument::output(op, "out", out).dtype({values.dtype}).shape(values.sizes), values,
      per_slice({op, "grad_variance", grad_variance}, values, dims), of_mean ? &*of_mean : nullptr,
      dims, correction);
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(ascend_ops_cpu, m) {
  m.def(
      "var_mean(int width, Tensor(a!) variance, Tensor(b!) mean, Tensor input, int[] dims, float "
      "correction) -> ()");
  m.def(
      "var_mean_backward(int width, Tensor(a!) out, Tensor input, Tensor grad_variance, Tensor? "
      "grad_mean, int[] dims, float correction) -> ()");
}

STABLE_TORCH_LIBRARY_IMPL(ascend_ops_cpu, CPU, m) {
  m.impl("var_mean", boxed<&var_mean>);
  m.impl("var_mean_backward", boxed<&var_mean_backward>);
}

}  // namespace ascend_ops
