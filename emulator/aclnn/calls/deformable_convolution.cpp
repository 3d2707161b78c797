// Deformable convolution: the samples are laid out as an image [N, C, OH * KH, OW * KW], which is
// then convolved with the kernel's size as its stride.
#include <ATen/ops/convolution.h>
#include <ATen/ops/convolution_backward.h>
#include <ATen/ops/zeros.h>

#include <cmath>

#include "aclnn/shapes.h"

namespace emulator {
namespace {

using Floats4 = at::TensorAccessor<float, 4>;

// One tap of one pixel, for one channel.
struct Sample {
  int64_t image, channel, row, column;  // in the image of samples
  int64_t plane, out_y, out_x;          // in each third of `offset`: x, y and the mask
  float y, x, mask;
};

struct Deformation {
  Ints kernel, stride, padding, dilation;  // `padding` is top, bottom, left and right
  int64_t groups, offset_groups;

  void Check(const Tensor& x, const Tensor& weight, const Tensor& offset, const Tensor& out,
             const Tensor& samples, bool modulated) const {
    RequireArgument(kernel.size() == 2 && padding.size() == 4,
                    "kernelSize or padding has a bad length");
    for (const Ints& steps : {stride, dilation}) {
      RequireArgument(
          steps.size() == 4 && steps[0] == 1 && steps[1] == 1 && steps[2] > 0 && steps[3] > 0,
          "stride or dilation is ", at::IntArrayRef(steps));
    }
    const int64_t taps = kernel[0] * kernel[1], channels = x.size(1);
    RequireArgument(kernel[0] > 0 && kernel[1] > 0 && taps <= 2048, "kernelSize is ",
                    at::IntArrayRef(kernel));
    RequireArgument(modulated, "modulated is false");
    RequireArgument(groups > 0 && channels % groups == 0 && weight.size(0) % groups == 0,
                    "groups is ", groups);
    RequireArgument(offset_groups > 0 && channels % offset_groups == 0, "deformableGroups is ",
                    offset_groups);
    RequireArgument(taps * channels / groups <= 65535, "an output has ", taps * channels / groups,
                    " weights");
    const auto side = [&](int axis) {
      const int64_t padded = x.size(2 + axis) + padding[2 * axis] + padding[2 * axis + 1];
      return (padded - (kernel[axis] - 1) * dilation[2 + axis] - 1) / stride[2 + axis] + 1;
    };
    RequireShape(weight, {weight.size(0), channels / groups, kernel[0], kernel[1]});
    RequireShape(offset, {x.size(0), 3 * offset_groups * taps, side(0), side(1)});
    RequireShape(out, {x.size(0), weight.size(0), side(0), side(1)});
    if (samples.defined()) RequireShape(samples, SamplesShape(x, offset));
  }

  Ints SamplesShape(const Tensor& x, const Tensor& offset) const {
    return {x.size(0), x.size(1), offset.size(2) * kernel[0], offset.size(3) * kernel[1]};
  }

  void ForSamples(const Tensor& x, const Tensor& offset,
                  const std::function<void(const Sample&)>& visit) const {
    const Ints shape = SamplesShape(x, offset);
    const Floats4 offsets = offset.accessor<float, 4>();
    const int64_t third = offset.size(1) / 3, shared = shape[1] / offset_groups;
    Sample s;
    for (s.image = 0; s.image < shape[0]; ++s.image) {
      for (s.channel = 0; s.channel < shape[1]; ++s.channel) {
        for (s.row = 0; s.row < shape[2]; ++s.row) {
          for (s.column = 0; s.column < shape[3]; ++s.column) {
            const int64_t i = s.row % kernel[0], j = s.column % kernel[1];
            s.out_y = s.row / kernel[0], s.out_x = s.column / kernel[1];
            s.plane = (s.channel / shared * kernel[0] + i) * kernel[1] + j;
            const auto part = [&](int which) {
              return offsets[s.image][which * third + s.plane][s.out_y][s.out_x];
            };
            s.x = (s.out_x * stride[3] - padding[2] + j * dilation[3]) + part(0);
            s.y = (s.out_y * stride[2] - padding[0] + i * dilation[2]) + part(1);
            s.mask = part(2);
            // A card converts the positions to int32 without a check, so its result would be
            // unknown.
            Require(std::abs(s.y) < 0x1p31f && std::abs(s.x) < 0x1p31f, kInternalError,
                    "a sample lies at ", s.y, ", ", s.x);
            visit(s);
          }
        }
      }
    }
  }
};

// Calls `visit(y, x, weight, derivative by y, derivative by x)` for each of the sample's pixels
// that is inside the feature map. Returns the number of such pixels.
template <class Visit>
int ForCells(const Sample& s, const Tensor& map, Visit visit) {
  const float top = std::floor(s.y), left = std::floor(s.x);
  int count = 0;
  for (const int below : {0, 1}) {
    for (const int right : {0, 1}) {
      const int64_t y = static_cast<int64_t>(top) + below, x = static_cast<int64_t>(left) + right;
      if (y < 0 || y >= map.size(2) || x < 0 || x >= map.size(3)) continue;
      const float high = below ? s.y - top : 1 - (s.y - top),
                  wide = right ? s.x - left : 1 - (s.x - left);
      visit(y, x, high * wide, below ? wide : -wide, right ? high : -high);
      ++count;
    }
  }
  return count;
}

constexpr auto kImage = kCoreFloats.Rank(4).Format(kNchw);
constexpr auto kSameImage = kSame.Rank(4).Format(kNchw);

}  // namespace

// Not modelled: an A2 also accepts all the images in the ND format.
ACLNN(aclnnDeformableConv2d, "ops-nn/conv/deformable_conv2d", In<kImage> x, In<kSameImage> weight,
      In<kSameImage> offset, In<kSame.Rank(1).Format(kNd).Optional()> bias, Ints kernel,
      Ints stride, Ints padding, Ints dilation, int64_t groups, int64_t offset_groups,
      bool modulated, Out<kSameImage> out, Out<kSameImage.Optional()> samples_out) {
  const Deformation how{kernel, stride, padding, dilation, groups, offset_groups};
  how.Check(x, weight, offset, out, samples_out, modulated);
  if (bias.defined()) RequireShape(bias, {weight.size(0)});
  return [=] {
    if (x.numel() == 0 || weight.numel() == 0) return;
    const Tensor map = Widened(x), samples = at::zeros(how.SamplesShape(x, offset), at::kFloat);
    // With few channels, an A2 handles a tap outside the feature map by multiplying the stale value
    // in its buffer by 0.
    const bool is_stale = CurrentChip() == Chip::kA2 && offset_groups == 1 && x.size(1) % 8 == 0 &&
                          kernel[0] * kernel[1] * x.size(1) <= 1024;
    const bool is_unknown = is_stale && !map.isfinite().all().item<bool>();
    Floats4 cells = map.accessor<float, 4>(), results = samples.accessor<float, 4>();
    how.ForSamples(x, Widened(offset), [&](const Sample& s) {
      float sum = 0;
      const int count = ForCells(s, map, [&](int64_t y, int64_t x, float share, float, float) {
        sum += cells[s.image][s.channel][y][x] * share;
      });
      Require(count == 4 || !is_unknown, kInternalError, "a tap off the map may read a stale NaN");
      results[s.image][s.channel][s.row][s.column] =
          count || CurrentChip() == Chip::k950 ? sum * s.mask : 0;
    });
    if (samples_out.defined()) Store(samples_out, samples);
    Store(out, at::convolution(samples, Widened(weight), Widened(bias), kernel, {0, 0}, {1, 1},
                               false, {0, 0}, groups));
  };
}

ACLNN(aclnnDeformableConv2dBackward, Only950("ops-nn/conv/convolution_backward").Since(9, 1),
      In<kImage> x, In<kSameImage> grad, In<kSameImage> samples, In<kSameImage> weight,
      In<kSameImage> offset, Ints kernel, Ints stride, Ints padding, Ints dilation, int64_t groups,
      int64_t offset_groups, bool modulated, Out<kSameImage> grad_x, Out<kSameImage> grad_weight,
      Out<kSameImage> grad_offset, Out<kSame.Rank(1).Format(kNd)> grad_bias) {
  const Deformation how{kernel, stride, padding, dilation, groups, offset_groups};
  how.Check(x, weight, offset, grad, samples, modulated);
  RequireShape(grad_x, x.sizes());
  RequireShape(grad_weight, weight.sizes());
  RequireShape(grad_offset, offset.sizes());
  RequireShape(grad_bias, {weight.size(0)});
  return [=] {
    const auto [by_sample, by_weight, by_bias] = at::convolution_backward(
        Widened(grad), Widened(samples), Widened(weight), grad_bias.sizes(), kernel, {0, 0}, {1, 1},
        false, {0, 0}, groups, {true, true, true});
    const Tensor map = Widened(x), by_x = at::zeros(x.sizes(), at::kFloat);
    const Tensor by_offset = at::zeros(offset.sizes(), at::kFloat);
    Floats4 cells = map.accessor<float, 4>(), pulls = by_sample.accessor<float, 4>();
    Floats4 by_cell = by_x.accessor<float, 4>(), by_part = by_offset.accessor<float, 4>();
    how.ForSamples(x, Widened(offset), [&](const Sample& s) {
      // So the gradient is 0 at exactly -1, and a sample outside the feature map gives 0 whatever
      // its factors are.
      if (s.y <= -1 || s.x <= -1 || s.y >= x.size(2) || s.x >= x.size(3)) return;
      // A card floors a negative position by subtracting 1 and truncating, which may round to -2.
      Require(std::min(s.y, s.x) - 1.0f > -2, kInternalError,
              "a sample just after -1 writes outside the image");
      const float pull = pulls[s.image][s.channel][s.row][s.column];
      const auto part = [&](int which) -> float& {
        return by_part[s.image][which * offset.size(1) / 3 + s.plane][s.out_y][s.out_x];
      };
      ForCells(s, map, [&](int64_t y, int64_t x, float share, float slope_y, float slope_x) {
        const float value = cells[s.image][s.channel][y][x];
        by_cell[s.image][s.channel][y][x] += pull * s.mask * share;
        part(0) += value * slope_x * pull * s.mask;
        part(1) += value * slope_y * pull * s.mask;
        part(2) += value * share * pull;
      });
    });
    Store(grad_x, by_x);
    Store(grad_weight, by_weight);
    Store(grad_offset, by_offset);
    Store(grad_bias, by_bias);
  };
}

}  // namespace emulator
