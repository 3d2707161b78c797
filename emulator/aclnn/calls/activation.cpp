// Activation functions and softmax.
#include <ATen/ops/_log_softmax_backward_data.h>
#include <ATen/ops/_softmax_backward_data.h>
#include <ATen/ops/threshold_backward.h>

#include "aclnn/shapes.h"

namespace emulator {

ROW(aclnnRelu, "ops-nn/activation/relu", "relu", In<kCoreFloats | kIndex | kI8 | kU8> self,
    Out<kSame> out)
ROW(aclnnSigmoid, "ops-nn/activation/sigmoid", "sigmoid", In<kAny> self, Out<kInexact> out)
ROW(aclnnInplaceRelu, "ops-nn/activation/relu", "relu",
    InOut<kCoreFloats | kIndex | kI8 | kU8> self)

ACLNN(aclnnThresholdBackward, "ops-nn/activation/threshold_grad_v2_d",
      In<(kCoreFloats | kI32 | kI8 | kU8).On950(kI64)> grad, In<kSame> self, Scalar threshold,
      Out<kSame> out) {
  return Elementwise(out, {grad, self},
                     [=] { return at::threshold_backward(grad, self, threshold); });
}

ACLNN(aclnnSoftmax, "ops-nn/activation/softmax_v2", In<kFloats> self, int64_t dim,
      Out<kFloats> out) {
  return Elementwise(out, {self}, [=] { return Widened(self).softmax(dim); });
}

ACLNN(aclnnSoftmaxBackward, "ops-nn/activation/softmax_grad", In<kCoreFloats> grad,
      In<kSame> output, int64_t dim, Out<kCoreFloats> out) {
  return Elementwise(out, {grad, output}, [=] {
    return at::_softmax_backward_data(Widened(grad), Widened(output), dim, at::kFloat);
  });
}

ACLNN(aclnnLogSoftmax, "ops-nn/activation/log_softmax_v2", In<kFloats> self, int64_t dim,
      Out<kFloats> out) {
  return Elementwise(out, {self}, [=] { return Widened(self).log_softmax(dim); });
}

ACLNN(aclnnLogSoftmaxBackward, "ops-nn/activation/log_softmax_grad", In<kCoreFloats> grad,
      In<kSame> output, int64_t dim, Out<kCoreFloats> out) {
  return Elementwise(out, {grad, output}, [=] {
    return at::_log_softmax_backward_data(Widened(grad), Widened(output), dim, at::kFloat);
  });
}

}  // namespace emulator
