// The kernels of sigmoid_focal_loss.
#pragma once

#include "core/array.h"

namespace ascend_ops {

// All arrays of a call are contiguous, and either all its floats are float64 or none is.
struct FocalLoss {
  Array inputs;
  Array targets;  // floats like `inputs`, or an int64 label for each of its rows
  double negative_weight, positive_weight, gamma;
};

struct FocalLossKernels {
  // A 0-d `out` receives the sum of the losses divided by `divisor`.
  void (*sigmoid_focal_loss)(const Array& out, const FocalLoss& loss, double divisor);
  // A 0-d `grad` applies to every loss.
  void (*sigmoid_focal_loss_backward)(const Array& out, const Array& grad, const FocalLoss& loss,
                                      bool of_targets);

  static const FocalLossKernels k16, k32, k64;
};

}  // namespace ascend_ops
