// The arithmetic of int8 that several calls share.
#pragma once

#include "aclnn/shapes.h"

namespace emulator {

// Rounds halves to even, and saturates.
Tensor Quantized(const Tensor& values, ScalarType dtype = at::kChar);

// For each row, the scale that takes its largest magnitude to `top`. The last dim has size 1.
Tensor RowScales(const Tensor& values, int top = 127);

// The tensors that turn a product of int8 matrices into the result. Each may be absent.
struct Rescaling {
  Tensor scale;  // for each column: a float, or an int64 from aclnnTransQuantParam
  Tensor row_scale, bias, offset;
};

Tensor RescaledProduct(const Tensor& left, const Tensor& right, const Rescaling& how,
                       ScalarType dtype);

}  // namespace emulator
