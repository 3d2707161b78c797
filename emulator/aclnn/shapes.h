// Checks and stores that many bodies share.
#pragma once

#include <ATen/ExpandUtils.h>
#include <ATen/TensorOperators.h>
#include <ATen/WrapDimUtilsMulti.h>

#include "aclnn/call.h"

namespace emulator {

using Compute = std::function<Tensor()>;

template <typename... Parts>
void RequireArgument(bool condition, const Parts&... reason) {
  Require(condition, kBadArgument, reason...);
}

inline void RequireShape(const Tensor& tensor, at::IntArrayRef shape) {
  RequireArgument(tensor.sizes() == shape, "a tensor has shape ", tensor.sizes(), " where ", shape,
                  " is needed");
}

// Writes a result whose shape must equal the output's. A single value may have any rank.
inline void Store(const Tensor& out, const Tensor& result) {
  if (out.numel() != 1 || result.numel() != 1) RequireShape(out, result.sizes());
  out.copy_(result.reshape(out.sizes()));
}

// The caller gives room for the largest result, and reads the true shape from the descriptor.
inline void StoreResized(const Output& out, const Tensor& result) {
  out.view(-1).narrow(0, 0, result.numel()).copy_(result.reshape(-1));
  HandleSerial(out.descriptor, aclTensor::kKind);  // In a graph, the descriptor is gone.
  out.descriptor->shape = result.sizes().vec();
}

inline Launch Produce(const Tensor& out, at::IntArrayRef shape, Compute compute) {
  RequireShape(out, shape);
  return [=] { Store(out, compute()); };
}

inline Ints BroadcastShape(const Tensors& inputs) {
  Ints shape;
  for (const Tensor& input : inputs) shape = at::infer_size(shape, input.sizes());
  return shape;
}

inline Launch Elementwise(const Tensor& out, const Tensors& inputs, Compute compute) {
  return Produce(out, BroadcastShape(inputs), compute);
}

// Throws for a dim that is repeated or out of range. An empty `dims` means every dim.
inline Ints ReducedShape(const Tensor& self, const Ints& dims, bool keepdim) {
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
inline Tensor Widened(const Tensor& tensor) {
  const bool is_16_bit = tensor.defined() && at::isReducedFloatingType(tensor.scalar_type());
  return is_16_bit ? tensor.to(at::kFloat) : tensor;
}

}  // namespace emulator
