#include "families/complex.h"

#include "bindings/arguments.h"
#include "bindings/errors.h"

namespace ascend_ops {
namespace {

bool broadcasts_to(std::span<const int64_t> sizes, std::span<const int64_t> target) {
  const auto fits = [](int64_t size, int64_t goal) { return size == 1 || size == goal; };
  return sizes.size() <= target.size() &&
         std::ranges::equal(sizes, target.last(sizes.size()), fits);
}

void complex(int64_t width, Tensor out, Tensor real, Tensor imag) {
  constexpr const char* op = "complex";
  const Array pairs = Argument::output(op, "out", out)
                          .dtype({Dtype::kComplex32, Dtype::kComplex64, Dtype::kComplex128});
  const Dtype dtype = pairs.dtype == Dtype::kComplex32   ? Dtype::kFloat16
                      : pairs.dtype == Dtype::kComplex64 ? Dtype::kFloat32
                                                         : Dtype::kFloat64;
  const auto part = [&](const char* name, const Tensor& tensor) -> Array {
    const Argument argument(op, name, tensor);
    const Array array = argument.dtype({dtype});
    return argument.require(broadcasts_to(array.sizes, pairs.sizes), "broadcast to out");
  };
  kernels_of_width<ComplexKernels>(width).complex(pairs, part("real", real), part("imag", imag));
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(ascend_ops_cpu, m) {
  m.def("complex(int width, Tensor(a!) out, Tensor real, Tensor imag) -> ()");
}

STABLE_TORCH_LIBRARY_IMPL(ascend_ops_cpu, CPU, m) { m.impl("complex", boxed<&complex>); }

}  // namespace ascend_ops
