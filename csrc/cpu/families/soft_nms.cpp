#include "families/soft_nms.h"

#include <numbers>
#include <numeric>

#include "core/box_buckets.h"

// clang-format off: each file builds on those above it.
#include "simd/begin.h"
namespace ascend_ops {
namespace {
#include "simd/score_tree.h"
#include "simd/soft_nms.h"
}  // namespace
}  // namespace ascend_ops
#include "simd/end.h"
// clang-format on

namespace ascend_ops {

const SoftNmsKernels SoftNmsKernels::THIS_WIDTH = {.soft_nms = ascend_ops::soft_nms};

}  // namespace ascend_ops
