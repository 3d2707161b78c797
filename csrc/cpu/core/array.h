// Tensors as the kernels see them. Nothing in core/ or simd/ depends on torch.
#pragma once

#include <cstdint>
#include <span>
#include <stdexcept>
#include <type_traits>

namespace ascend_ops {

struct Half {
  uint16_t bits;
};

struct BFloat16 {
  uint16_t bits;
};

// The type in which values stored as T are compared and added.
template <class T>
using Compute = std::conditional_t<sizeof(T) == 2, float, T>;

enum class Dtype {
  kBool,
  kFloat16,
  kBFloat16,
  kFloat32,
  kFloat64,
  kInt32,
  kInt64,
  kComplex32,
  kComplex64,
  kComplex128
};

struct Array {
  void* data;
  Dtype dtype;
  std::span<const int64_t> sizes;
  std::span<const int64_t> strides;  // in elements

  template <class T>
  T* as() const {
    return static_cast<T*>(data);
  }

  int64_t numel() const {
    int64_t count = 1;
    for (int64_t size : sizes) count *= size;
    return count;
  }
};

// Calls `body.operator()<T>()` with the storage type of a floating-point dtype.
template <class Body>
void with_float_type(Dtype dtype, Body&& body) {
  switch (dtype) {
    case Dtype::kFloat16:
      return body.template operator()<Half>();
    case Dtype::kBFloat16:
      return body.template operator()<BFloat16>();
    case Dtype::kFloat32:
      return body.template operator()<float>();
    case Dtype::kFloat64:
      return body.template operator()<double>();
    default:
      throw std::invalid_argument("expected a floating-point tensor");
  }
}

constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }

}  // namespace ascend_ops
