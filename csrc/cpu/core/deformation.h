// The arguments of deform_conv2d and of its gradients. Pairs are (y, x).
#pragma once

#include <array>
#include <optional>

#include "core/array.h"

namespace ascend_ops {

// Describes where the samples are taken. Both kernels need contiguous arrays of the Compute type.
// The exceptions are the input, which may have any strides, and the result, its gradient and the
// input's gradient, which need flat planes. These four keep the input's dtype.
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

  // Returns the index of a tap's plane in the mask, counted over all images.
  int64_t plane(int64_t image, int64_t offset_group, int64_t tap) const {
    return (image * offset_groups() + offset_group) * taps() + tap;
  }
};

// The requested gradients. The caller adds up the parts, each of which has a single writer.
struct DeformationGradients {
  std::optional<Array> input;
  // [parts, ...]: each offset group's channels are divided into that many slabs.
  std::optional<Array> offset, mask;
  // [parts, KH, KW, groups, outputs, inputs], zeroed float64: the images are divided among parts.
  std::optional<Array> weight;
  int64_t slabs, batches;  // the part counts of `offset` and `mask`, and of `weight`
};

}  // namespace ascend_ops
