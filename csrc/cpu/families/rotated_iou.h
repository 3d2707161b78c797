// The kernels of box_iou_rotated and its gradient.
#pragma once

#include "core/array.h"

namespace ascend_ops {

// The area that the intersection was divided by, in the order of the shape rule's DIVISORS.
enum class Divisor { kUnion, kBoxes, kOthers };

// The arrays are all float32 or all float64, and `out` is contiguous. The boxes are paired if the
// IoUs have one dimension.
struct RotatedIouKernels {
  void (*box_iou_rotated)(const Array& out, const Array& boxes1, const Array& boxes2, bool is_iof);
  void (*box_iou_rotated_backward)(const Array& out, const Array& grad, const Array& ious,
                                   const Array& boxes, const Array& others, Divisor divisor);

  static const RotatedIouKernels k16, k32, k64;
};

}  // namespace ascend_ops
