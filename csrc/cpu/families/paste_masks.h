// The kernels of paste_masks.
#pragma once

#include "core/array.h"

namespace ascend_ops {

struct PasteKernels {
  // Masks and images are [N, 1, height, width], of one dtype. The first argument is contiguous.
  // `boxes` is float32 or float64.
  void (*paste_masks)(const Array& images, const Array& masks, const Array& boxes, int64_t padding);
  void (*paste_masks_backward)(const Array& masks, const Array& images, const Array& boxes,
                               int64_t padding);

  static const PasteKernels k16, k32, k64;
};

}  // namespace ascend_ops
