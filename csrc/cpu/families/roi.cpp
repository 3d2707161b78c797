#include "families/roi.h"

#include "core/roi_carry_plan.h"
#include "core/roi_rotation.h"
#include "core/roi_schedule.h"

// clang-format off: each file builds on those above it.
#include "simd/begin.h"
namespace ascend_ops {
namespace {
#include "simd/copy_matrix.h"
#include "simd/long_sums.h"
#include "simd/roi_sweep.h"
#include "simd/roi_results.h"
#include "simd/roi_maxima.h"
#include "simd/roi_pool.h"
#include "simd/roi_align.h"
#include "simd/roi_rotated_taps.h"
#include "simd/roi_align_rotated.h"
#include "simd/roi_levels.h"
}  // namespace
}  // namespace ascend_ops
#include "simd/end.h"
// clang-format on

namespace ascend_ops {

const RoiKernels RoiKernels::THIS_WIDTH = {
    .roi_pool = ascend_ops::roi_pool,
    .roi_pool_backward = ascend_ops::roi_pool_backward,
    .roi_align = ascend_ops::roi_align,
    .roi_align_backward = ascend_ops::roi_align_backward,
};

}  // namespace ascend_ops
