// aclnnRoiAlignV2 and its backward, which the vendor documents as torchvision's roi_align. Where
// CANN 8.1's kernels differ from torchvision, these models follow the kernels.
#include <ATen/ops/zeros.h>

#include <cmath>

#include "aclnn/shapes.h"

namespace emulator {
namespace {

struct Alignment {
  int64_t bins_high, bins_wide;
  float scale;
  int64_t sampling_ratio;
  bool aligned;
};

// One box along one axis.
struct Span {
  Span(float from, float to, int64_t cells, int64_t bins, const Alignment& how) : cells(cells) {
    // CANN's documentation allows only such boxes. A card does not check, so its result for other
    // boxes is unknown.
    Require(0 <= from && from <= to && to <= cells / how.scale, kInternalError, "a box spans ",
            from, " to ", to, ", which is inverted or outside the image");
    const float shift = how.aligned ? 0.5f : 0.f;
    start = from * how.scale - shift;
    const float length = to * how.scale - shift - start;
    const float size = how.aligned ? length : std::max(length, 1.f);
    step = size / bins;
    // The kernel multiplies by a reciprocal: 21 pixels in 7 bins get 4 samples per bin, not 3.
    const auto adaptive = static_cast<int64_t>(std::ceil(size * (1.f / bins)));
    samples = how.sampling_ratio > 0 ? how.sampling_ratio : adaptive;
  }

  // Returns the pixels and weights of all the samples of a bin.
  std::vector<std::pair<int64_t, float>> Taps(int64_t bin) const {
    std::vector<std::pair<int64_t, float>> taps;
    for (int64_t i = 0; i < samples; ++i) {
      const float at = start + bin * step + (i + 0.5f) * step / samples;
      if (at < -1 || at > cells) continue;
      const float inside = std::clamp<float>(at, 0, cells - 1);
      const auto cell = static_cast<int64_t>(inside);
      taps.emplace_back(cell, 1 - (inside - cell));
      taps.emplace_back(std::min(cell + 1, cells - 1), inside - cell);
    }
    return taps;
  }

  int64_t cells, samples;
  float start, step;
};

// Adds weighted pixels of the feature map to the bins, or the reverse if `to_map`. Both tensors are
// float32 and channels-last.
void Transfer(const Tensor& map, const Tensor& bins, const Tensor& boxes, const Alignment& how,
              bool to_map) {
  const int64_t height = map.size(1), width = map.size(2), channels = map.size(3);
  const Tensor rows = boxes.to(at::kFloat).contiguous();
  float* const cells = map.data_ptr<float>();
  float* bin = bins.data_ptr<float>();
  for (int64_t k = 0; k < rows.size(0); ++k) {
    const float* box = rows.data_ptr<float>() + 5 * k;
    Require(box[0] >= 0 && box[0] < map.size(0), kInternalError, "there is no image ", box[0]);
    const Span down(box[2], box[4], height, how.bins_high, how);
    const Span across(box[1], box[3], width, how.bins_wide, how);
    // CANN's forward never writes the bins of a box with no sample rows. We fill them with NaN.
    if (!to_map && down.samples == 0)
      std::fill_n(bin, how.bins_high * how.bins_wide * channels, NAN);
    float* const image = cells + static_cast<int64_t>(box[0]) * height * width * channels;
    for (int64_t i = 0; i < how.bins_high * how.bins_wide; ++i, bin += channels) {
      const auto columns = across.Taps(i % how.bins_wide);
      for (const auto& [y, y_weight] : down.Taps(i / how.bins_wide)) {
        for (const auto& [x, x_weight] : columns) {
          float* cell = image + (y * width + x) * channels;
          const float weight = y_weight * x_weight / (down.samples * across.samples);
          float *to = to_map ? cell : bin, *from = to_map ? bin : cell;
          for (int64_t c = 0; c < channels; ++c) to[c] += weight * from[c];
        }
      }
    }
  }
}

Launch Align(const Tensor& map, const Tensor& bins, const Tensor& boxes, const Alignment& how,
             bool to_map) {
  RequireShape(boxes, {boxes.size(0), 5});
  RequireShape(bins, {boxes.size(0), map.size(1), how.bins_high, how.bins_wide});
  RequireArgument(how.sampling_ratio >= 0, "samplingRatio is ", how.sampling_ratio);
  RequireArgument(how.scale > std::numeric_limits<float>::min(), "spatialScale is ", how.scale);
  return [=] {
    const Tensor out = (to_map ? map : bins).permute({0, 2, 3, 1});
    const Tensor from = Widened(to_map ? bins : map).permute({0, 2, 3, 1}).contiguous();
    const Tensor sums = at::zeros(out.sizes(), at::kFloat);
    if (map.numel() > 0) Transfer(to_map ? sums : from, to_map ? from : sums, boxes, how, to_map);
    Store(out, sums);
  };
}

}  // namespace

ACLNN(aclnnRoiAlignV2, OnlyA2("ops-cv/objdetect/roi_align"),
      In<(kF16 | kF32).Rank(4).Format(kNchw)> self, In<kSame.Rank(2).Format(kNd)> boxes,
      int64_t bins_high, int64_t bins_wide, float scale, int64_t sampling_ratio, bool aligned,
      Out<kSame.Rank(4).Format(kNchw)> out) {
  RequireArgument(self.size(0) * self.size(2) * self.size(3) > 0, "self has shape ", self.sizes());
  return Align(self, out, boxes, {bins_high, bins_wide, scale, sampling_ratio, aligned}, false);
}

// The 950 has this call only after CANN 9.1, the version that the emulator reports by default.
ACLNN(aclnnRoiAlignV2Backward, OnlyA2("ops-cv/objdetect/roi_align_grad"),
      In<kF32.Rank(4).Format(kNchw)> grad, In<kSame.Rank(2).Format(kNd)> boxes, Ints input_shape,
      int64_t bins_high, int64_t bins_wide, float scale, int64_t sampling_ratio, bool aligned,
      Out<kSame.Rank(4).Format(kNchw)> out) {
  RequireShape(out, input_shape);
  return Align(out, grad, boxes, {bins_high, bins_wide, scale, sampling_ratio, aligned}, true);
}

}  // namespace emulator
