// Interpolation to a new size. Both CANN and ATen treat a scale that is not positive as absent.
#include <ATen/ops/_upsample_nearest_exact3d.h>
#include <ATen/ops/upsample_bicubic2d.h>
#include <ATen/ops/upsample_bilinear2d.h>
#include <ATen/ops/upsample_bilinear2d_backward.h>
#include <ATen/ops/upsample_linear1d.h>

#include "aclnn/shapes.h"

namespace emulator {
namespace {

constexpr Allowed kLines = kCoreFloats.Rank(3), kImages = kCoreFloats.Rank(4),
                  kVolumes = kCoreFloats.Rank(5);

bool ScalesGiveSize(const Tensor& input, const Ints& size, const Floats& scales) {
  for (size_t i = 0; i < size.size(); ++i) {
    if (scales[i] > 0 && static_cast<int64_t>(input.size(i + 2) * scales[i]) != size[i]) {
      return false;
    }
  }
  return true;
}

Ints ResizedShape(const Tensor& input, const Ints& size) {
  RequireArgument(std::ssize(size) == input.dim() - 2, "outputSize has ", size.size(), " entries");
  Ints shape = {input.size(0), input.size(1)};
  shape.insert(shape.end(), size.begin(), size.end());
  return shape;
}

// For the calls that, on an A2, refuse a scale which contradicts the size.
Launch ResizeConsistently(const Tensor& self, const Ints& size, const Floats& scales,
                          const Tensor& out, Compute compute) {
  const Ints shape = ResizedShape(self, size);
  RequireArgument(CurrentChip() != Chip::kA2 || ScalesGiveSize(self, size, scales), "scales ",
                  at::ArrayRef(scales), " do not take ", self.sizes(), " to ", out.sizes());
  return Produce(out, shape, compute);
}

// An A2 has two bilinear kernels. Unless both scales are given and agree with the sizes, it uses
// the kernel that ignores scales.
Floats BilinearScales(const Tensor& input, const Ints& size, const Floats& scales) {
  const bool are_used = scales[0] > 0 && scales[1] > 0 && ScalesGiveSize(input, size, scales);
  return are_used || CurrentChip() != Chip::kA2 ? scales : Floats{0, 0};
}

}  // namespace

ROW(aclnnUpsampleNearest1dV2, "ops-cv/image/upsample_nearest3d", "upsample_nearest1d",
    In<(kLines | kF64 | kU8).Format(kNcl)> self, Ints output_size, float scales,
    Out<kSame.Format(kNcl)> out)
ROW(aclnnUpsampleNearest2dV2, "ops-cv/image/upsample_nearest3d", "upsample_nearest2d",
    In<(kImages | kF64 | kU8).Format(kNchw)> self, Ints output_size, float scales_h, float scales_w,
    Out<kSame.Format(kNchw)> out)
ROW(aclnnUpsampleNearest3d, "ops-cv/image/upsample_nearest3d", "upsample_nearest3d",
    In<(kVolumes | kF64).On950(kU8)> self, Ints output_size, double scales_d, double scales_h,
    double scales_w, Out<kSame> out)
ROW(aclnnUpsampleNearest1dBackward, "ops-cv/image/upsample_nearest2d_grad",
    "upsample_nearest1d_backward", In<kLines | kF64> grad_output, Ints output_size, Ints input_size,
    double scales, Out<kSame> out)
ROW(aclnnUpsampleNearest2dBackward, "ops-cv/image/upsample_nearest2d_grad",
    "upsample_nearest2d_backward", In<kImages> grad_output, Ints output_size, Ints input_size,
    double scales_h, double scales_w, Out<kSame> out)
ROW(aclnnUpsampleNearest3dBackward, "ops-cv/image/upsample_nearest3d_grad",
    "upsample_nearest3d_backward", In<kVolumes | kF64> grad_output, Ints output_size,
    Ints input_size, double scales_d, double scales_h, double scales_w, Out<kSame> out)

ROW(aclnnUpsampleNearestExact1d, "ops-cv/image/upsample_nearest", "_upsample_nearest_exact1d",
    In<kLines.OnA2(kU8)> self, Ints output_size, double scales, Out<kSame> out)
ROW(aclnnUpsampleNearestExact2d, "ops-cv/image/upsample_nearest", "_upsample_nearest_exact2d",
    In<kImages.OnA2(kU8)> self, Ints output_size, double scales_h, double scales_w, Out<kSame> out)
ROW(aclnnUpsampleNearestExact1dBackward, "ops-cv/image/upsample_nearest_exact2d_grad",
    "_upsample_nearest_exact1d_backward", In<kLines> grad_output, Ints output_size, Ints input_size,
    double scales, Out<kSame> out)
ROW(aclnnUpsampleNearestExact2dBackward, "ops-cv/image/upsample_nearest_exact2d_grad",
    "_upsample_nearest_exact2d_backward", In<kImages.Format(kNchw | kNd)> grad_output,
    Ints output_size, Ints input_size, double scales_h, double scales_w, Out<kSame> out)
ROW(aclnnUpsampleNearestExact3dBackward, "ops-cv/image/upsample_nearest_exact3d_grad",
    "_upsample_nearest_exact3d_backward", In<kVolumes> grad_output, Ints output_size,
    Ints input_size, double scales_d, double scales_h, double scales_w, Out<kSame> out)

ACLNN(aclnnUpsampleNearestExact3d, "ops-cv/image/upsample_nearest_exact3d", In<kVolumes> self,
      Ints size, double scale_d, double scale_h, double scale_w, Out<kSame> out) {
  return ResizeConsistently(self, size, {scale_d, scale_h, scale_w}, out, [=] {
    return at::_upsample_nearest_exact3d(self, size, scale_d, scale_h, scale_w);
  });
}

ACLNN(aclnnUpsampleLinear1d, "ops-cv/image/upsample_linear1d", In<kLines> self, Ints size,
      bool align_corners, double scale, Out<kSame> out) {
  return ResizeConsistently(self, size, {scale}, out, [=] {
    return at::upsample_linear1d(Widened(self), size, align_corners, std::optional(scale));
  });
}

ACLNN(aclnnUpsampleBilinear2d, "ops-cv/image/upsample_bilinear2d", In<kImages.Format(kNchw)> self,
      Ints size, bool align_corners, double scale_h, double scale_w, Out<kSame.Format(kNchw)> out) {
  RequireArgument(scale_h >= 0 && scale_w >= 0, "a scale is negative");
  return Produce(out, ResizedShape(self, size), [=] {
    const Floats scales = BilinearScales(self, size, {scale_h, scale_w});
    return at::upsample_bilinear2d(Widened(self), size, align_corners, scales[0], scales[1]);
  });
}

ACLNN(aclnnUpsampleBilinear2dBackwardV2, "ops-cv/image/upsample_bilinear2d_grad",
      In<kImages.Format(kNchw)> grad, Ints size, Ints input_size, bool align_corners,
      double scale_h, double scale_w, Out<kSame.Rank(4)> out) {
  RequireShape(grad, ResizedShape(out, size));
  return Produce(out, input_size, [=] {
    const Floats scales = BilinearScales(out, size, {scale_h, scale_w});
    return at::upsample_bilinear2d_backward(Widened(grad), size, input_size, align_corners,
                                            scales[0], scales[1]);
  });
}

ACLNN(aclnnUpsampleBicubic2d, "ops-cv/image/upsample_bicubic2d",
      In<kImages.Format(kNchw | kNd)> self, Ints size, bool align_corners, double scale_h,
      double scale_w, Out<kSame> out) {
  return ResizeConsistently(self, size, {scale_h, scale_w}, out, [=] {
    return at::upsample_bicubic2d(Widened(self), size, align_corners, scale_h, scale_w);
  });
}

ROW(aclnnUpsampleTrilinear3d, "ops-cv/image/resize_upsample_trilinear", "upsample_trilinear3d",
    In<kVolumes.OnA2(kF64)> self, Ints output_size, bool align_corners, double scales_d,
    double scales_h, double scales_w, Out<kSame> out)
ROW(aclnnUpsampleLinear1dBackward, "ops-cv/image/upsample_bilinear2d_grad",
    "upsample_linear1d_backward", In<kLines> grad_output, Ints output_size, Ints input_size,
    bool align_corners, double scales, Out<kSame> out)
ROW(aclnnUpsampleBicubic2dBackward, "ops-cv/image/upsample_bicubic2d_grad",
    "upsample_bicubic2d_backward", In<kImages.Format(kNchw | kNd)> grad_output, Ints output_size,
    Ints input_size, bool align_corners, double scales_h, double scales_w, Out<kSame> out)
ROW(aclnnUpsampleTrilinear3dBackward, "ops-cv/image/upsample_trilinear3d_backward",
    "upsample_trilinear3d_backward", In<kVolumes | kF64> grad_output, Ints output_size,
    Ints input_size, bool align_corners, double scales_d, double scales_h, double scales_w,
    Out<kSame> out)

ROW(aclnnUpsampleBilinear2dAA, "ops-cv/image/upsample_bilinear2d_aa", "_upsample_bilinear2d_aa",
    In<kImages.Format(kNchw | kNd)> self, Ints output_size, bool align_corners, double scales_h,
    double scales_w, Out<kSame> out)
ROW(aclnnUpsampleBicubic2dAA, "ops-cv/image/upsample_bicubic2d_aa", "_upsample_bicubic2d_aa",
    In<kImages.Format(kNchw | kNd)> self, Ints output_size, bool align_corners, double scales_h,
    double scales_w, Out<kSame> out)
ROW(aclnnUpsampleBilinear2dAABackward, "ops-cv/image/upsample_bilinear2d_aa_backward",
    "_upsample_bilinear2d_aa_backward", In<kImages.Format(kNchw | kNd)> grad_output,
    Ints output_size, Ints input_size, bool align_corners, double scales_h, double scales_w,
    Out<kSame> out)
ROW(aclnnUpsampleBicubic2dAAGrad, "ops-cv/image/upsample_bicubic2d_aa_grad",
    "_upsample_bicubic2d_aa_backward", In<kImages.Format(kNchw | kNd)> grad_output,
    Ints output_size, Ints input_size, bool align_corners, double scales_h, double scales_w,
    Out<kSame> out)

}  // namespace emulator
