// Helpers for calls that take lists of tensors.
#pragma once

#include "aclnn/shapes.h"

namespace emulator {

// Checks that the lists have the same length, and the same shape at each index.
inline void RequireAlike(const std::vector<Tensors>& lists) {
  for (const Tensors& list : lists) {
    RequireArgument(list.size() == lists[0].size(), "the lists differ in length");
    for (size_t i = 0; i < list.size(); ++i) RequireShape(list[i], lists[0][i].sizes());
  }
}

inline void RequireOneDtype(const Tensors& list) {
  for (const Tensor& tensor : list) {
    RequireArgument(tensor.scalar_type() == list[0].scalar_type(), "a list mixes dtypes");
  }
}

}  // namespace emulator
