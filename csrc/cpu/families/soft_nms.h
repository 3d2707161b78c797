// The kernel of soft_nms.
#pragma once

#include "core/array.h"

namespace ascend_ops {

struct Decay {
  bool is_gaussian;
  double iou_threshold, sigma, min_score;
};

struct SoftNmsKernels {
  // Fills the start of the contiguous `taken` and `final_scores`, which have room for every box,
  // and returns the count. The three float arrays are all float32, or all float64.
  int64_t (*soft_nms)(const Array& taken, const Array& final_scores, const Array& boxes,
                      const Array& scores, const Decay& decay);

  static const SoftNmsKernels k16, k32, k64;
};

}  // namespace ascend_ops
