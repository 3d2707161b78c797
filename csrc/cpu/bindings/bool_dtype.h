// The dtype of a bool tensor, which only the bindings see: a kernel gets its bytes.
#pragma once

#include "core/array.h"

namespace ascend_ops {

constexpr Dtype kBool{-1};

}  // namespace ascend_ops
