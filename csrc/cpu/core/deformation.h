// The arguments of deform_conv2d and of its gradients. Pairs are (y, x).
#pragma once

#include <array>
#include <optional>

#include "core/array.h"

namespace ascend_ops {

// Where the samples are taken. Both kernels want every array in the Compute type and contiguous,
// but for the input, and for the result and the two maps of gradients, which have flat planes.
struct Deformation {
  Array input;                // [N, C, H, W]
  Array offset;               // [N, offset groups * taps * 2, OH, OW]
  std::optional<Array> mask;  // [N, offset groups * taps, OH, OW]
  std::array<int64_t, 2> kernel, stride, padding, dilation;

  int64_t images() const { return input.sizes[0]; }
  int64_t channels() const { return input.sizes[1]; }
  int64_t cells() const { return input.sizes[2] * input.sizes[3]; }
  int64_t pixels() const { return offset.sizes[2] * offset.sizes[3]; }
  int64_t taps() const { return kernel[0] * kernel[1]; }
  int64_t offset_groups() const { return offset.sizes[1] / 2 / taps(); }
  int64_t channels_per_offset() const { return channels() / offset_groups(); }

  // Which of the mask's planes, counted over all images, belongs to a tap.
  int64_t plane(int64_t image, int64_t offset_group, int64_t tap) const {
    return (image * offset_groups() + offset_group) * taps() + tap;
  }
};

// Those that are wanted. The caller adds up the parts, each of which has a single writer.
struct DeformationGradients {
  std::optional<Array> input;
  // [parts, ...]: each offset group's channels are divided into that many slabs.
  std::optional<Array> offset, mask;
  // [parts, KH, KW, groups, outputs, inputs], in float64 and zeroed: the images are so divided.
  std::optional<Array> weight;
  int64_t slabs, batches;  // the two counts of parts
};

}  // namespace ascend_ops
