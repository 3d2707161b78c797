// The kernels of roi_pool and of each kind of RoI align.
#pragma once

#include "core/array.h"
#include "core/roi_geometry.h"
#include "core/roi_pyramid.h"

namespace ascend_ops {

struct RoiKernels {
  // In all four kernels, the last two dimensions of each per-bin array, and of `grad_input`, can be
  // walked with one stride. `argmax` may be null in roi_pool.
  void (*roi_pool)(const Array& out, const Array* argmax, const Array& input, const Array& boxes,
                   const Grid& grid);
  void (*roi_pool_backward)(const Array& grad_input, const Array& grad, const Array& argmax,
                            const Array& boxes, const Grid& grid);
  // Boxes of 5 columns are upright, and those of 6 rotated.
  void (*roi_align)(const Array& out, const Pyramid& inputs, Sampling sampling);
  void (*roi_align_backward)(const Pyramid& grad_inputs, const Array& grad, Sampling sampling);

  static const RoiKernels k16, k32, k64;
};

}  // namespace ascend_ops
