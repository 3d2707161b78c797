// Random numbers that are repeatable from the seed, but not those that a card draws.
#pragma once

#include <ATen/CPUGeneratorImpl.h>

#include "aclnn/shapes.h"

namespace emulator {

inline at::Generator GeneratorAt(uint64_t seed, uint64_t offset) {
  constexpr uint64_t kOddMultiplier = 0x9E3779B97F4A7C15;
  // Without the `+ 1`, seed 0 would give the same numbers as it does on the CPU.
  return at::detail::createCPUGenerator((seed + 1) * kOddMultiplier + offset);
}

// In a captured graph the state comes in tensors, which only phase two may read.
inline at::Generator GeneratorAt(const Tensor& seed, const Tensor& offset, uint64_t further) {
  return GeneratorAt(seed.item<int64_t>(), offset.item<int64_t>() + further);
}

}  // namespace emulator
