// Pooling layers.
#include <ATen/ops/_adaptive_avg_pool2d.h>
#include <ATen/ops/_adaptive_avg_pool2d_backward.h>
#include <ATen/ops/max_pool2d_with_indices.h>
#include <ATen/ops/max_pool2d_with_indices_backward.h>

#include "aclnn/shapes.h"

namespace emulator {

namespace {

void RequireUndilatedOnA2(const Ints& dilation) {
  RequireArgument(CurrentChip() != Chip::kA2 || c10::multiply_integers(dilation) == 1,
                  "this chip pools only with dilation 1");
}

}  // namespace

ACLNN(aclnnMaxPool2dWithIndices, "ops-nn/pooling/max_pool3d_with_argmax_v2",
      In<kCoreFloats.Rank(3, 4)> self, Ints kernel, Ints stride, Ints padding, Ints dilation,
      bool ceil_mode, Out<kSame> out, Out<kIndex> indices) {
  RequireUndilatedOnA2(dilation);
  return [=] {
    const auto [values, places] =
        at::max_pool2d_with_indices(self, kernel, stride, padding, dilation, ceil_mode);
    Store(out, values);
    Store(indices, places);
  };
}

ACLNN(aclnnMaxPool2dWithIndicesBackward, "ops-nn/pooling/max_pool3d_grad_with_argmax",
      In<kF32.On950(kCoreFloats).Rank(3, 4)> grad, In<kSame> self, In<kI32.On950(kI64)> indices,
      Ints kernel, Ints stride, Ints padding, Ints dilation, bool ceil_mode, Out<kSame> out) {
  RequireUndilatedOnA2(dilation);
  return Produce(out, self.sizes(), [=] {
    return at::max_pool2d_with_indices_backward(grad, self, kernel, stride, padding, dilation,
                                                ceil_mode, indices.to(at::kLong));
  });
}

// The mask's layout is the device's own. It is left unwritten, and the backward pools again.
ACLNN(aclnnMaxPool2dWithMask, OnlyA2("ops-nn/pooling/max_pool3d_with_argmax_v2"),
      In<kCoreFloats.Rank(3, 4)> self, Ints kernel, Ints stride, Ints padding, Ints dilation,
      bool ceil_mode, Out<kSame> out, Out<kI8> /*mask*/) {
  return [=] {
    const auto pooled =
        at::max_pool2d_with_indices(self, kernel, stride, padding, dilation, ceil_mode);
    Store(out, std::get<0>(pooled));
  };
}

ACLNN(aclnnMaxPool2dWithMaskBackward, OnlyA2("ops-nn/pooling/max_pool3d_grad_with_argmax"),
      In<kCoreFloats.Rank(4).Format(kNchw)> grad, In<kSame> self, In<kI8> /*mask*/, Ints kernel,
      Ints stride, Ints padding, Ints dilation, bool ceil_mode, Out<kSame> out) {
  return Produce(out, self.sizes(), [=] {
    const auto pooled =
        at::max_pool2d_with_indices(self, kernel, stride, padding, dilation, ceil_mode);
    return at::max_pool2d_with_indices_backward(grad, self, kernel, stride, padding, dilation,
                                                ceil_mode, std::get<1>(pooled));
  });
}

ACLNN(aclnnAdaptiveAvgPool2d, "ops-nn/pooling/adaptive_avg_pool2d",
      In<kCoreFloats.Rank(3, 4).Format(kNcl | kNchw)> self, Ints size,
      Out<kCoreFloats.Rank(3, 4).Format(kNcl | kNchw)> out) {
  return [=] { Store(out, at::_adaptive_avg_pool2d(self, size)); };
}

ACLNN(aclnnAdaptiveAvgPool2dBackward, "ops-nn/pooling/adaptive_avg_pool2d_grad",
      In<kCoreFloats.Rank(3, 4)> grad, In<kSame.Rank(3, 4)> self, Out<kSame.Rank(3, 4)> out) {
  return Produce(out, self.sizes(), [=] { return at::_adaptive_avg_pool2d_backward(grad, self); });
}

}  // namespace emulator
