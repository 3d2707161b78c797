// Multi-scale deformable attention and its gradient. Like CANN's general kernels, both skip a
// sample unless its position is strictly between -1 and the feature map's size. So they also skip
// NaN. For the sizes that DETR models use, an A2's forward has a second kernel, which skips no
// sample.
#include <ATen/ops/zeros.h>

#include <cmath>

#include "aclnn/shapes.h"

namespace emulator {
namespace {

struct Inputs {
  Tensor value, shapes, starts, locations, weights;

  // Checks the shapes and returns the result's. CANN's forward omits some of these checks, and
  // would then read the wrong data.
  Ints Checked() const {
    const int64_t images = value.size(0), heads = value.size(2), depth = value.size(3);
    const int64_t queries = locations.size(1), levels = shapes.size(0), points = locations.size(4);
    RequireShape(shapes, {levels, 2});
    RequireShape(starts, {levels});
    RequireShape(locations, {images, queries, heads, levels, points, 2});
    RequireShape(weights, {images, queries, heads, levels, points});
    RequireArgument(depth % 8 == 0 && depth <= 256, "the depth is ", depth);
    RequireArgument(queries < 500000 && std::max({heads, levels, points}) <= 16,
                    "location has shape ", locations.sizes());
    return {images, queries, heads * depth};
  }

  bool IsEmpty() const { return value.numel() == 0 || locations.numel() == 0; }

  bool SuitsSecondKernel() const {
    return CurrentChip() != Chip::k950 && (value.size(3) == 16 || value.size(3) == 32) &&
           value.size(2) <= 8 && shapes.size(0) <= 8 && locations.size(4) % 2 == 0;
  }
};

// One of the pixels around a sample. `pixel` counts elements of a contiguous `value`.
struct Tap {
  int64_t pixel;
  float weight, slope_x, slope_y;
};

struct Sample {
  int64_t index, result;  // in contiguous weights, and in a contiguous result
  float attention;
  std::vector<Tap> taps;  // the taps inside the feature map
  float off_the_map;      // 0 times the weights of the other taps, if they are not skipped
};

// The pixel at or before a position, and how far beyond that the position lies.
struct Floor {
  int64_t pixel;
  float fraction;

  static Floor Exact(float position) {
    return {static_cast<int64_t>(std::floor(position)), position - std::floor(position)};
  }

  // The second kernel floors the next position to an int32, which saturates.
  static Floor Saturated(float next) {
    const double whole =
        std::isnan(next) ? 0 : std::clamp<double>(std::floor(next), INT32_MIN, INT32_MAX);
    return {static_cast<int64_t>(whole) - 1, next - static_cast<float>(whole)};
  }
};

Tensor Dense(const Tensor& tensor) { return tensor.to(at::kFloat).contiguous(); }

void ForEachSample(const Inputs& in, bool weighs_all,
                   const std::function<void(const Sample&)>& visit) {
  const Tensor locations = Dense(in.locations), weights = Dense(in.weights);
  const Tensor shapes = in.shapes.to(at::kLong).contiguous();
  const Tensor starts = in.starts.to(at::kLong).contiguous();
  const int64_t *sizes = shapes.data_ptr<int64_t>(), *firsts = starts.data_ptr<int64_t>();
  const float *xy = locations.data_ptr<float>(), *attention = weights.data_ptr<float>();
  const int64_t pixels = in.value.size(1), heads = in.value.size(2), depth = in.value.size(3);
  const int64_t queries = weights.size(1), levels = weights.size(3), points = weights.size(4);
  Sample sample;
  for (int64_t index = 0, count = weights.numel(); index < count; ++index) {
    const int64_t level = index / points % levels, row = index / points / levels;
    const int64_t height = sizes[2 * level], width = sizes[2 * level + 1], first = firsts[level];
    Require(first >= 0 && first + height * width <= pixels, kInternalError, "level ", level,
            " lies outside value");
    const volatile float scaled[] = {xy[2 * index] * width, xy[2 * index + 1] * height};
    const float x = scaled[0] - 0.5f, y = scaled[1] - 0.5f;  // rounded twice, never fused
    if (!weighs_all && !(x > -1 && y > -1 && x < width && y < height)) continue;
    const Floor left = weighs_all ? Floor::Saturated(scaled[0] + 0.5f) : Floor::Exact(x);
    const Floor top = weighs_all ? Floor::Saturated(scaled[1] + 0.5f) : Floor::Exact(y);
    sample.index = index, sample.result = row * depth, sample.attention = attention[index];
    sample.taps.clear(), sample.off_the_map = 0;
    for (const int down : {0, 1}) {
      for (const int across : {0, 1}) {
        const int64_t i = top.pixel + down, j = left.pixel + across;
        const float wy = down ? top.fraction : 1 - top.fraction;
        const float wx = across ? left.fraction : 1 - left.fraction;
        if (i < 0 || i >= height || j < 0 || j >= width) {
          if (weighs_all) sample.off_the_map += wy * wx * sample.attention * 0;
          continue;
        }
        const int64_t pixel = row / heads / queries * pixels + first + i * width + j;
        sample.taps.push_back({(pixel * heads + row % heads) * depth, wy * wx,
                               (across ? wy : -wy) * width, (down ? wx : -wx) * height});
      }
    }
    visit(sample);
  }
}

constexpr auto kValues = kF16 | kBf16 | kF32;

}  // namespace

ACLNN(aclnnMultiScaleDeformableAttnFunction,
      Source("ops-nn/vfusion/multi_scale_deformable_attn_function").SinceOn950(9, 2),
      In<kValues.Rank(4)> value, In<kIndex.Rank(2)> shapes, In<kIndex.Rank(1)> starts,
      In<kSame.Rank(6)> locations, In<kSame.Rank(5)> weights, Out<kSame.Rank(3)> out) {
  const Inputs in{value, shapes, starts, locations, weights};
  RequireShape(out, in.Checked());
  RequireArgument(locations.size(1) >= 32, "there are ", locations.size(1), " queries");
  return [=] {
    if (in.IsEmpty()) return;  // the result stays unwritten
    const Tensor maps = Dense(value), sums = at::zeros(out.sizes(), at::kFloat);
    const float* from = maps.data_ptr<float>();
    float* to = sums.data_ptr<float>();
    ForEachSample(in, in.SuitsSecondKernel(), [&, depth = value.size(3)](const Sample& sample) {
      for (int64_t c = 0; c < depth; ++c) {
        float blend = sample.off_the_map;
        for (const Tap& tap : sample.taps)
          blend += sample.attention * tap.weight * from[tap.pixel + c];
        to[sample.result + c] += blend;
      }
    });
    Store(out, sums);
  };
}

ACLNN(aclnnMultiScaleDeformableAttentionGrad,
      Source("ops-nn/vfusion/multi_scale_deformable_attention_grad").SinceOn950(9, 2),
      In<kValues.Rank(4)> value, In<kIndex.Rank(2)> shapes, In<kIndex.Rank(1)> starts,
      In<kValues.Rank(6)> locations, In<kValues.Rank(5)> weights, In<kValues.Rank(3)> grad,
      Out<kValues> by_value, Out<kValues> by_location, Out<kValues> by_weight) {
  const Inputs in{value, shapes, starts, locations, weights};
  RequireShape(grad, in.Checked());
  RequireShape(by_value, value.sizes());
  RequireShape(by_location, locations.sizes());
  RequireShape(by_weight, weights.sizes());
  return [=] {
    if (in.IsEmpty()) return;
    const Tensor maps = Dense(value), grads = Dense(grad);
    const Tensor sums[] = {at::zeros(value.sizes(), at::kFloat),
                           at::zeros(locations.sizes(), at::kFloat),
                           at::zeros(weights.sizes(), at::kFloat)};
    const float *values = maps.data_ptr<float>(), *from = grads.data_ptr<float>();
    float *to_value = sums[0].data_ptr<float>(), *to_location = sums[1].data_ptr<float>();
    float* to_weight = sums[2].data_ptr<float>();
    ForEachSample(in, false, [&, depth = value.size(3)](const Sample& sample) {
      for (const Tap& tap : sample.taps) {
        double product = 0;  // a card reduces a whole vector, and does not keep a running sum
        for (int64_t c = 0; c < depth; ++c) {
          product += from[sample.result + c] * values[tap.pixel + c];
          to_value[tap.pixel + c] += sample.attention * tap.weight * from[sample.result + c];
        }
        to_weight[sample.index] += tap.weight * product;
        to_location[2 * sample.index] += sample.attention * tap.slope_x * product;
        to_location[2 * sample.index + 1] += sample.attention * tap.slope_y * product;
      }
    });
    Store(by_value, sums[0]);
    Store(by_location, sums[1]);
    Store(by_weight, sums[2]);
  };
}

}  // namespace emulator
