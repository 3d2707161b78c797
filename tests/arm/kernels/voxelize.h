#include "../driver.h"
#include "families/voxelize.h"

namespace ascend_ops {
namespace {

const bool voxelize_runs = add([](Dtype dtype, const std::string& name) {
  const VoxelGrid grid{{-9, -9, -9}, {2.3, 3.1, 4.7}, {8, 6, 4}};
  Buffer xyz = Buffer(Dtype::kFloat32, {301, 3}).randomize(), each(Dtype::kInt32, {301, 3});
  VoxelKernels::k16.voxel_cells(each, xyz, grid);
  each.print("voxel_cells" + name);

  Member listed[301];
  MemberSpan spans[kMostLists];
  const MemberLists members{listed, spans};
  Buffer cells(Dtype::kInt32, {40, 3});
  Buffer counts(Dtype::kInt32, {40}), voxels(dtype, {40, 6, 5});
  VoxelKernels::k16.list_voxels(members, cells, counts, xyz, grid, 6);
  cells.print("voxelize_cells" + name), counts.print("voxelize_counts" + name);
  VoxelKernels::k16.fill_voxels(voxels, Buffer(dtype, {301, 5}).randomize(), members);
  voxels.print("voxelize" + name);
});

}  // namespace
}  // namespace ascend_ops
