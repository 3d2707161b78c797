// The kernels of complex.
#pragma once

#include "core/array.h"

namespace ascend_ops {

struct ComplexKernels {
  // `real` and `imag` broadcast to `out`. Each element of `out` is a pair of their elements.
  void (*complex)(const Array& out, const Array& real, const Array& imag);

  static const ComplexKernels k16, k32, k64;
};

}  // namespace ascend_ops
