// The kernels of points_in_boxes.
#pragma once

#include "core/array.h"

namespace ascend_ops {

struct PointsInBoxesKernels {
  // Points are [B, P, 3] and boxes [B, M, 7], both float32 or both float64. Results are contiguous.
  void (*all_boxes)(uint8_t* inside, const Array& points, const Array& boxes);
  void (*first_boxes)(int64_t* firsts, const Array& points, const Array& boxes);

  static const PointsInBoxesKernels k16, k32, k64;
};

}  // namespace ascend_ops
