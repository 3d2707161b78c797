#include "families/voxelize.h"

#include <bit>
#include <optional>
#include <span>
#include <vector>

#include "core/runtime.h"

// clang-format off: each file builds on those above it.
#include "simd/begin.h"
namespace ascend_ops {
namespace {
#include "simd/voxelize.h"
#include "simd/first_come_ids.h"
#include "simd/voxel_lists.h"
}  // namespace
}  // namespace ascend_ops
#include "simd/end.h"
// clang-format on

namespace ascend_ops {

const VoxelKernels VoxelKernels::THIS_WIDTH = {
    .voxel_cells = ascend_ops::voxel_cells,
    .list_voxels = ascend_ops::list_voxels,
    .fill_voxels = ascend_ops::fill_voxels,
};

}  // namespace ascend_ops
