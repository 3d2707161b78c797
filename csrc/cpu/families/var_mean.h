// The kernels of var_mean.
#pragma once

#include "core/array.h"

namespace ascend_ops {

struct VarMeanKernels {
  // The outputs are contiguous. `dims` are distinct dimensions of `input`.
  void (*var_mean)(const Array& variance, const Array& mean, const Array& input,
                   std::span<const int64_t> dims, double correction);
  // `out` has the shape of `input`. The gradients are contiguous, and `grad_mean` may be null.
  void (*var_mean_backward)(const Array& out, const Array& input, const Array& grad_variance,
                            const Array* grad_mean, std::span<const int64_t> dims,
                            double correction);

  static const VarMeanKernels k16, k32, k64;
};

}  // namespace ascend_ops
