#include "families/points_in_boxes.h"

#include "core/roi_rotation.h"

// clang-format off: each file builds on those above it.
#include "simd/begin.h"
namespace ascend_ops {
namespace {
#include "simd/points_in_boxes.h"
}  // namespace
}  // namespace ascend_ops
#include "simd/end.h"
// clang-format on

namespace ascend_ops {

const PointsInBoxesKernels PointsInBoxesKernels::THIS_WIDTH = {
    .all_boxes = points_in_boxes<uint8_t>,
    .first_boxes = points_in_boxes<int64_t>,
};

}  // namespace ascend_ops
