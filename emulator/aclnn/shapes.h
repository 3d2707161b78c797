// Checks and stores that many bodies share.
#pragma once

#include <ATen/ExpandUtils.h>
#include <ATen/WrapDimUtilsMulti.h>

#include "aclnn/call.h"

namespace emulator {

using Compute = std::function<at::Tensor()>;

template <typename... Parts>
void RequireArgument(bool condition, const Parts&... reason) {
  Require(condition, kBadArgument, reason...);
}

inline void RequireShape(const at::Tensor& tensor, at::IntArrayRef shape) {
  RequireArgument(tensor.sizes() == shape, "a tensor has shape ", tensor.sizes(), " where ", shape,
                  " is needed");
}

// Writes a result that has to fit its output exactly, but for a single value's rank.
inline void Store(const at::Tensor& out, const at::Tensor& result) {
  if (out.numel() != 1 || result.numel() != 1) RequireShape(out, result.sizes());
  out.copy_(result.reshape(out.sizes()));
}

inline Launch Produce(const at::Tensor& out, at::IntArrayRef shape, Compute compute) {
  RequireShape(out, shape);
  return [=] { Store(out, compute()); };
}

// `out` has the shape to which the inputs broadcast.
inline Launch Elementwise(const at::Tensor& out, const InList& inputs, Compute compute) {
  Ints shape;
  for (const In& input : inputs) shape = at::infer_size(shape, input.sizes());
  return Produce(out, shape, compute);
}

// Throws for a dim that is repeated or out of range. No dims at all means every dim.
inline Ints ReducedShape(const In& self, const Ints& dims, bool keepdim) {
  const auto reduced = at::dim_list_to_bitset(dims, self.dim());
  Ints shape;
  for (int64_t dim = 0; dim < self.dim(); ++dim) {
    if (!dims.empty() && !reduced[dim]) {
      shape.push_back(self.size(dim));
    } else if (keepdim) {
      shape.push_back(1);
    }
  }
  return shape;
}

// The device's arithmetic on 16-bit floats is in float32.
inline at::Tensor Widened(const at::Tensor& tensor) {
  const bool is_16_bit = tensor.defined() && at::isReducedFloatingType(tensor.scalar_type());
  return is_16_bit ? tensor.to(at::kFloat) : tensor;
}

}  // namespace emulator
