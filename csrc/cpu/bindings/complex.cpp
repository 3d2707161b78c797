#include "bindings/arguments.h"

namespace ascend_ops {
namespace {

bool broadcasts_to(std::span<const int64_t> sizes, std::span<const int64_t> target) {
  const auto fits = [](int64_t size, int64_t goal) { return size == 1 || size == goal; };
  return sizes.size() <= target.size() &&
         std::ranges::equal(sizes, target.last(sizes.size()), fits);
}

void complex(int64_t width, Tensor out, Tensor real, Tensor imag) {
  constexpr const char* op = "complex";
  const auto result = Argument::output(op, "out", out);
  const Array pairs = result.floating();
  result.require(!pairs.sizes.empty() && pairs.sizes.back() == 2 && pairs.strides.back() == 1,
                 "end in a dense dimension of size 2");
  const auto part = [&](const char* name, const Tensor& tensor) -> Array {
    const Argument argument(op, name, tensor);
    const Array array = argument.dtype({pairs.dtype});
    return argument.require(broadcasts_to(array.sizes, pairs.sizes.first(pairs.sizes.size() - 1)),
                            "broadcast to out");
  };
  kernels_of_width(width).complex(pairs, part("real", real), part("imag", imag));
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(ascend_ops_cpu, m) {
  m.def("complex(int width, Tensor(a!) out, Tensor real, Tensor imag) -> ()");
}

STABLE_TORCH_LIBRARY_IMPL(ascend_ops_cpu, CPU, m) { m.impl("complex", TORCH_BOX(&complex)); }

}  // namespace ascend_ops
