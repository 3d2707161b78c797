// Dropout masks: one bit per element, lowest bit first. A set bit means that the element is kept.
#pragma once

#include <ATen/ops/arange.h>
#include <ATen/ops/rand.h>

#include "aclnn/calls/generator.h"
#include "aclnn/shapes.h"

namespace emulator {

// Masks are padded to 128 bits.
inline int64_t MaskBytes(int64_t elements) { return (elements + 127) / 128 * 16; }

inline Tensor DrawMask(int64_t elements, double drop_probability, at::Generator generator) {
  const Tensor kept = at::rand({MaskBytes(elements), 8}, generator).ge(drop_probability);
  return kept.to(at::kByte).bitwise_left_shift(at::arange(8, at::kByte)).sum(1, false, at::kByte);
}

// The mask's first bits, as zeros and ones.
inline Tensor MaskBits(const Tensor& mask, int64_t elements) {
  const Tensor bits = mask.reshape({-1, 1}).bitwise_right_shift(at::arange(8, at::kByte));
  return bits.bitwise_and(1).view(-1).narrow(0, 0, elements);
}

}  // namespace emulator
