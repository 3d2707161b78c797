// Multi-scale deformable attention and its gradient. As CANN's general kernels do, both skip a
// sample unless its position is strictly between -1 and the map's size, so also one that is NaN.
#include <ATen/ops/zeros.h>

#include <cmath>

#include "aclnn/shapes.h"

namespace emulator {
namespace {

struct Inputs {
  Tensor value, shapes, starts, locations, weights;

  // The shape of the result. The forward call leaves some of these unchecked, and would misread.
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
};

// One of the cells around a sample. Offsets count elements of contiguous tensors.
struct Tap {
  int64_t sample, cell, result;
  float attention, weight, slope_x, slope_y;
};

Tensor Dense(const Tensor& tensor) { return tensor.to(at::kFloat).contiguous(); }

void ForEachTap(const Inputs& in, const std::function<void(const Tap&)>& visit) {
  const Tensor locations = Dense(in.locations), weights = Dense(in.weights);
  const Tensor shapes = in.shapes.to(at::kLong).contiguous();
  const Tensor starts = in.starts.to(at::kLong).contiguous();
  const int64_t *sizes = shapes.data_ptr<int64_t>(), *firsts = starts.data_ptr<int64_t>();
  const float *xy = locations.data_ptr<float>(), *attention = weights.data_ptr<float>();
  const int64_t cells = in.value.size(1), heads = in.value.size(2), depth = in.value.size(3);
  const int64_t queries = weights.size(1), levels = weights.size(3), points = weights.size(4);
  for (int64_t sample = 0, count = weights.numel(); sample < count; ++sample) {
    const int64_t level = sample / points % levels, row = sample / points / levels;
    const int64_t height = sizes[2 * level], width = sizes[2 * level + 1], first = firsts[level];
    Require(first >= 0 && first + height * width <= cells, kInternalError, "level ", level,
            " lies outside value");
    const volatile float scaled[] = {xy[2 * sample] * width, xy[2 * sample + 1] * height};
    const float x = scaled[0] - 0.5f, y = scaled[1] - 0.5f;  // rounded twice, never fused
    if (!(x > -1 && y > -1 && x < width && y < height)) continue;
    const int64_t left = std::floor(x), top = std::floor(y);
    for (const int down : {0, 1}) {
      for (const int across : {0, 1}) {
        const int64_t i = top + down, j = left + across;
        if (i < 0 || i >= height || j < 0 || j >= width) continue;
        const float wy = down ? y - top : 1 - (y - top), wx = across ? x - left : 1 - (x - left);
        const int64_t cell = row / heads / queries * cells + first + i * width + j;
        visit({sample, (cell * heads + row % heads) * depth, row * depth, attention[sample],
               wy * wx, (across ? wy : -wy) * width, (down ? wx : -wx) * height});
      }
    }
  }
}

constexpr auto kValues = kF16 | kBf16 | kF32;

}  // namespace

ACLNN(aclnnMultiScaleDeformableAttnFunction, "ops-nn/vfusion/multi_scale_deformable_attn_function",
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
    ForEachTap(in, [&, depth = value.size(3)](const Tap& tap) {
      const float share = tap.attention * tap.weight;
      for (int64_t c = 0; c < depth; ++c) to[tap.result + c] += share * from[tap.cell + c];
    });
    Store(out, sums);
  };
}

ACLNN(aclnnMultiScaleDeformableAttentionGrad,
      "ops-nn/vfusion/multi_scale_deformable_attention_grad", In<kValues.Rank(4)> value,
      In<kIndex.Rank(2)> shapes, In<kIndex.Rank(1)> starts, In<kValues.Rank(6)> locations,
      In<kValues.Rank(5)> weights, In<kValues.Rank(3)> grad, Out<kValues> by_value,
      Out<kValues> by_location, Out<kValues> by_weight) {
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
    ForEachTap(in, [&, depth = value.size(3)](const Tap& tap) {
      float product = 0;
      for (int64_t c = 0; c < depth; ++c) {
        product += from[tap.result + c] * values[tap.cell + c];
        to_value[tap.cell + c] += tap.attention * tap.weight * from[tap.result + c];
      }
      to_weight[tap.sample] += tap.weight * product;
      to_location[2 * tap.sample] += tap.attention * tap.slope_x * product;
      to_location[2 * tap.sample + 1] += tap.attention * tap.slope_y * product;
    });
    Store(by_value, sums[0]);
    Store(by_location, sums[1]);
    Store(by_weight, sums[2]);
  };
}

}  // namespace emulator
