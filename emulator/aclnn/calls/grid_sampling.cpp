// Sampling at the positions that a grid gives.
#include <ATen/ops/grid_sampler_2d.h>
#include <ATen/ops/grid_sampler_2d_backward.h>
#include <ATen/ops/grid_sampler_3d.h>
#include <ATen/ops/grid_sampler_3d_backward.h>

#include "aclnn/shapes.h"

namespace emulator {
namespace {

// Checks the arguments and returns the result's shape. Bicubic interpolation is only for 2-D.
Ints SampledShape(const Tensor& input, const Tensor& grid, int64_t interpolation, int64_t padding) {
  const int64_t dims = input.dim() - 2;
  RequireArgument(interpolation >= 0 && interpolation <= (dims == 2 ? 2 : 1),
                  "interpolationMode is ", interpolation);
  RequireArgument(padding >= 0 && padding <= 2, "paddingMode is ", padding);
  RequireArgument(grid.size(0) == input.size(0) && grid.size(-1) == dims, "a grid of shape ",
                  grid.sizes(), " does not fit an input of shape ", input.sizes());
  Ints shape = {input.size(0), input.size(1)};
  shape.insert(shape.end(), grid.sizes().begin() + 1, grid.sizes().end() - 1);
  return shape;
}

Launch Sample(const Tensor& input, const Tensor& grid, int64_t interpolation, int64_t padding,
              bool align_corners, const Tensor& out) {
  const auto sample = input.dim() == 4 ? at::grid_sampler_2d : at::grid_sampler_3d;
  return Produce(out, SampledShape(input, grid, interpolation, padding), [=] {
    return sample(Widened(input), Widened(grid), interpolation, padding, align_corners);
  });
}

Launch SampleBackward(const Tensor& grad, const Tensor& input, const Tensor& grid,
                      int64_t interpolation, int64_t padding, bool align_corners,
                      const Bools& wanted, const Tensor& grad_input, const Tensor& grad_grid) {
  RequireShape(grad, SampledShape(input, grid, interpolation, padding));
  RequireArgument(wanted.size() == 2, "outputMask has ", wanted.size(), " entries");
  const auto backward =
      input.dim() == 4 ? at::grid_sampler_2d_backward : at::grid_sampler_3d_backward;
  return [=] {
    const auto [of_input, of_grid] = backward(Widened(grad), Widened(input), Widened(grid),
                                              interpolation, padding, align_corners, {true, true});
    if (wanted[0]) Store(grad_input, of_input);
    if (wanted[1]) Store(grad_grid, of_grid);
  };
}

}  // namespace

ROW(aclnnAffineGrid, OnlyA2("ops-math/math/affine_grid"), "affine_grid_generator",
    In<kCoreFloats.Rank(3)> theta, Ints size, bool align_corners, Out<kSame> out)

ACLNN(aclnnGridSampler2D, "ops-cv/image/grid_sample", In<kFloats.Rank(4)> input,
      In<kSame.Rank(4)> grid, int64_t interpolation, int64_t padding, bool align_corners,
      Out<kSame> out) {
  return Sample(input, grid, interpolation, padding, align_corners, out);
}

ACLNN(aclnnGridSampler3D, "ops-cv/image/grid_sample", In<kFloats.Rank(5)> input,
      In<kSame.Rank(5)> grid, int64_t interpolation, int64_t padding, bool align_corners,
      Out<kSame> out) {
  return Sample(input, grid, interpolation, padding, align_corners, out);
}

ACLNN(aclnnGridSampler2DBackward, "ops-cv/image/grid_sampler2_d_grad", In<kFloats> grad,
      In<kSame.Rank(4)> input, In<kSame.Rank(4)> grid, int64_t interpolation, int64_t padding,
      bool align_corners, Bools wanted, Out<kSame> grad_input, Out<kSame> grad_grid) {
  return SampleBackward(grad, input, grid, interpolation, padding, align_corners, wanted,
                        grad_input, grad_grid);
}

ACLNN(aclnnGridSampler3DBackward, "ops-cv/image/grid_sampler3_d_grad", In<kFloats> grad,
      In<kSame.Rank(5)> input, In<kSame.Rank(5)> grid, int64_t interpolation, int64_t padding,
      bool align_corners, Bools wanted, Out<kSame> grad_input, Out<kSame> grad_grid) {
  return SampleBackward(grad, input, grid, interpolation, padding, align_corners, wanted,
                        grad_input, grad_grid);
}

}  // namespace emulator
