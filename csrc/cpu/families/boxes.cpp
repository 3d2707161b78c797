#include "families/boxes.h"

#include <mutex>
#include <numeric>
#include <unordered_map>

#include "core/box_buckets.h"
#include "core/box_index.h"
#include "core/oriented_tree.h"
#include "core/ranking.h"

// clang-format off: each file builds on those above it.
#include "simd/begin.h"
namespace ascend_ops {
namespace {
#include "simd/box_tree.h"
#include "simd/upright_iou.h"
#include "simd/box_leaf.h"
#include "simd/box_partition.h"
#include "simd/open_boxes.h"
#include "simd/upright_sweep.h"
#include "simd/greedy_sweep.h"
#include "simd/nms.h"
#include "simd/best_scores.h"
#include "simd/kept_lists.h"
#include "simd/padded_nms.h"
#include "simd/rotated_overlap.h"
#include "simd/nms_rotated.h"
}  // namespace
}  // namespace ascend_ops
#include "simd/end.h"
// clang-format on

namespace ascend_ops {

const BoxKernels BoxKernels::THIS_WIDTH = {
    .nms = ascend_ops::nms,
    .padded_nms = ascend_ops::padded_nms,
    .nms_rotated = ascend_ops::nms_rotated,
};

}  // namespace ascend_ops
