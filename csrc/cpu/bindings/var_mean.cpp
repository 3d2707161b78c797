#include "families/var_mean.h"

#include <vector>

#include "bindings/arguments.h"
#include "bindings/errors.h"

namespace ascend_ops {
namespace {

void var_mean(int64_t width, Tensor variance, Tensor mean, Tensor input, std::vector<int64_t> dims,
              double correction) {
  constexpr const char* op = "var_mean";
  const Array values = Argument(op, "input", input).floating();
  int64_t slices = 1;
  for (int64_t dim = 0; dim < std::ssize(values.sizes); ++dim) {
    if (std::ranges::find(dims, dim) != dims.end()) continue;
    // The product can overflow only for an empty input. -1 then fails the size check below.
    if (__builtin_mul_overflow(slices, values.sizes[dim], &slices)) slices = -1;
  }
  const auto result = [&](const char* name, const Tensor& tensor) -> Array {
    return Argument::output(op, name, tensor)
        .dtype({values.dtype})
        .contiguous()
        .require(tensor.numel() == slices, "have one element per slice");
  };
  kernels_of_width<VarMeanKernels>(width).var_mean(result("variance", variance),
                                                   result("mean", mean), values, dims, correction);
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(ascend_ops_cpu, m) {
  m.def(
      "var_mean(int width, Tensor(a!) variance, Tensor(b!) mean, Tensor input, int[] dims, float "
      "correction) -> ()");
}

STABLE_TORCH_LIBRARY_IMPL(ascend_ops_cpu, CPU, m) { m.impl("var_mean", boxed<&var_mean>); }

}  // namespace ascend_ops
