// voxel_cells, and the two steps of voxelize, between which its result is allocated.
#include "families/voxelize.h"

#include <span>
#include <vector>

#include "bindings/arguments.h"
#include "bindings/errors.h"

namespace ascend_ops {
namespace {

constexpr int64_t kMostPoints = 1 << 30;

Array cloud(const Argument& argument) {
  const Array points = argument.shape({kAnySize, kAnySize});
  return argument.require(points.sizes[1] >= 3, "have 3 or more columns");
}

Array integers(const Argument& argument, std::initializer_list<int64_t> shape) {
  return argument.dtype({Dtype::kInt32}).shape(shape).contiguous();
}

// The tensor's first rows are the spans.
MemberLists lists_in(const Argument& members, int64_t points) {
  const Array rows = integers(members, {kMostLists + points, 2});
  return {rows.as<Member>() + kMostLists, rows.as<MemberSpan>()};
}

VoxelGrid grid_of(const Argument& xyz, const std::vector<double>& lows,
                  const std::vector<double>& sizes, const std::vector<int64_t>& sides) {
  xyz.require(lows.size() == 3 && sizes.size() == 3 && sides.size() == 3, "have a grid of 3 axes");
  VoxelGrid grid;
  for (int axis = 0; axis < 3; ++axis) {
    xyz.require(sides[axis] >= 1 && sides[axis] <= kMostCellsAlong, "have 1 to 2^20 cells a side");
    grid.lows[axis] = lows[axis], grid.sizes[axis] = sizes[axis], grid.sides[axis] = sides[axis];
  }
  return grid;
}

void voxel_cells(int64_t width, Tensor out, Tensor xyz, std::vector<double> lows,
                 std::vector<double> sizes, std::vector<int64_t> sides) {
  constexpr const char* op = "voxel_cells";
  const Argument argument(op, "xyz", xyz);
  const Array points = cloud(argument.dtype({Dtype::kFloat32}));
  kernels_of_width<VoxelKernels>(width).voxel_cells(
      integers(Argument::output(op, "out", out), {points.sizes[0], 3}), points,
      grid_of(argument, lows, sizes, sides));
}

int64_t list_voxels(int64_t width, Tensor members, Tensor cells, Tensor counts, Tensor xyz,
                    std::vector<double> lows, std::vector<double> sizes, std::vector<int64_t> sides,
                    int64_t max_points) {
  constexpr const char* op = "list_voxels";
  const Argument argument(op, "xyz", xyz);
  const Array points = cloud(argument.dtype({Dtype::kFloat32}));
  argument.require(points.sizes[0] <= kMostPoints, "have at most 2^30 rows")
      .require(max_points >= 1, "have a max_points of 1 or more");
  const Array zyx = integers(Argument::output(op, "cells", cells), {kAnySize, 3});
  return kernels_of_width<VoxelKernels>(width).list_voxels(
      lists_in(Argument::output(op, "members", members), points.sizes[0]), zyx,
      integers(Argument::output(op, "counts", counts), {zyx.sizes[0]}), points,
      grid_of(argument, lows, sizes, sides), max_points);
}

void fill_voxels(int64_t width, Tensor out, Tensor points, Tensor members) {
  constexpr const char* op = "fill_voxels";
  const Array rows = cloud(Argument(op, "points", points).floating().contiguous());
  const Array voxels = Argument::output(op, "out", out)
                           .dtype({rows.dtype})
                           .shape({kAnySize, kAnySize, rows.sizes[1]})
                           .contiguous();
  const Argument listed(op, "members", members);
  const MemberLists lists = lists_in(listed, rows.sizes[0]);
  for (const auto [begin, end] : std::span(lists.spans, kMostLists))
    listed.require(begin <= end && end <= rows.sizes[0], "come from list_voxels");
  kernels_of_width<VoxelKernels>(width).fill_voxels(voxels, rows, lists);
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(ascend_ops_cpu, m) {
  m.def(
      "voxel_cells(int width, Tensor(a!) out, Tensor xyz, float[] lows, float[] sizes, int[] "
      "sides) -> ()");
  m.def(
      "list_voxels(int width, Tensor(a!) members, Tensor(b!) cells, Tensor(c!) counts, Tensor xyz, "
      "float[] lows, float[] sizes, int[] sides, int max_points) -> int");
  m.def("fill_voxels(int width, Tensor(a!) out, Tensor points, Tensor members) -> ()");
}

STABLE_TORCH_LIBRARY_IMPL(ascend_ops_cpu, CPU, m) {
  m.impl("voxel_cells", boxed<&voxel_cells>);
  m.impl("list_voxels", boxed<&list_voxels>);
  m.impl("fill_voxels", boxed<&fill_voxels>);
}

}  // namespace ascend_ops
