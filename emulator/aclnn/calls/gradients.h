// Helpers for layers with an input, a weight and a bias, and for the gradients of those three.
#pragma once

#include "aclnn/shapes.h"

namespace emulator {

// ATen's kernels for some of these layers read their tensors without regard to strides.
inline Tensor Dense(const Tensor& tensor) {
  return tensor.defined() ? Widened(tensor).contiguous() : tensor;
}

using Gradients = std::tuple<Tensor, Tensor, Tensor>;

inline std::array<bool, 3> GradientMask(const Bools& wanted, const Tensors& outs) {
  RequireArgument(wanted.size() == 3, "outputMask has ", wanted.size(), " entries");
  for (int i = 0; i < 3; ++i) {
    Require(!wanted[i] || outs[i].defined(), kNullArgument, "wanted gradient ", i, " is null");
  }
  return {wanted[0], wanted[1], wanted[2]};
}

inline void StoreGradients(const Tensors& outs, std::array<bool, 3> wanted,
                           const Gradients& gradients) {
  if (wanted[0]) Store(outs[0], std::get<0>(gradients));
  if (wanted[1]) Store(outs[1], std::get<1>(gradients));
  if (wanted[2]) Store(outs[2], std::get<2>(gradients));
}

// Writes zero gradients, for an empty input.
inline Launch ZeroGradients(const Tensors& outs, std::array<bool, 3> wanted) {
  return [=] {
    for (int i = 0; i < 3; ++i) {
      if (wanted[i]) outs[i].zero_();
    }
  };
}

}  // namespace emulator
