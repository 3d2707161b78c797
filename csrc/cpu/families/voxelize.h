// The kernels of voxelize, padded_voxelize and voxel_cells.
#pragma once

#include "core/array.h"

namespace ascend_ops {

constexpr int64_t kMostCellsAlong = 1 << 20;

// Each field is (x, y, z). A side has 1 to kMostCellsAlong cells.
struct VoxelGrid {
  float lows[3], sizes[3];
  int32_t sides[3];
};

// A point that a voxel keeps.
struct Member {
  uint32_t row, voxel;
};

struct MemberSpan {
  uint32_t begin, end;
};

// Each span of `members` is sorted by voxel and then by row, and no voxel is in two spans.
constexpr int kMostLists = 8;
struct MemberLists {
  Member* members;    // room for every point
  MemberSpan* spans;  // kMostLists
};

struct VoxelKernels {
  // `xyz` is float32 [P, 3 or more], and `cells` contiguous int32 [P, 3].
  void (*voxel_cells)(const Array& cells, const Array& xyz, const VoxelGrid& grid);
  // Finds at most as many voxels as `cells` and `counts` have rows, pads the remaining rows, and
  // returns the number found.
  int64_t (*list_voxels)(const MemberLists& lists, const Array& cells, const Array& counts,
                         const Array& xyz, const VoxelGrid& grid, int64_t max_points);
  // `voxels` and `points` are contiguous and have one dtype. The kernel checks the members' values.
  void (*fill_voxels)(const Array& voxels, const Array& points, const MemberLists& lists);

  static const VoxelKernels k16, k32, k64;
};

}  // namespace ascend_ops
