#include "families/rotated_iou.h"

#include "core/box_buckets.h"
#include "core/box_index.h"

// clang-format off: each file builds on those above it.
#include "simd/begin.h"
namespace ascend_ops {
namespace {
#include "simd/box_tree.h"
#include "simd/rotated_overlap.h"
#include "simd/box_iou_rotated.h"
#include "simd/box_iou_rotated_backward.h"
}  // namespace
}  // namespace ascend_ops
#include "simd/end.h"
// clang-format on

namespace ascend_ops {

const RotatedIouKernels RotatedIouKernels::THIS_WIDTH = {
    .box_iou_rotated = ascend_ops::box_iou_rotated,
    .box_iou_rotated_backward = ascend_ops::box_iou_rotated_backward,
};

}  // namespace ascend_ops
