// The kernels of nms, padded_nms, multiclass_nms and nms_rotated.
#pragma once

#include <optional>

#include "core/array.h"

namespace ascend_ops {

// A batch in which each pair of a row and a class is a candidate.
struct Candidates {
  Array boxes;              // [B, N, C, 4], float32 or float64
  Array scores;             // [B, N, C]
  const Array* categories;  // [B, N] where C is 1, or null: then the classes are the categories
  double iou_threshold;
  std::optional<double> score_threshold;
  int64_t max_candidates, max_class_candidates;
};

// All arrays are contiguous, and `indices` is [B, M].
struct PaddedResults {
  struct Details {
    Array boxes, scores, labels;  // the first two in the dtypes of the candidates
  };

  Array indices, counts;
  std::optional<Details> details;  // without them, C is 1
};

struct BoxKernels {
  // Fills the contiguous `kept` as far as it can, and returns the count. `categories` may be null.
  int64_t (*nms)(const Array& kept, const Array& boxes, const Array& scores,
                 const Array* categories, double threshold);
  void (*padded_nms)(const PaddedResults& results, const Candidates& batch);
  int64_t (*nms_rotated)(const Array& kept, const Array& boxes, const Array& scores,
                         const Array* categories, double threshold);

  static const BoxKernels k16, k32, k64;
};

}  // namespace ascend_ops
