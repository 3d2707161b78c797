// Loss functions.
#include <ATen/ops/mse_loss.h>
#include <ATen/ops/mse_loss_backward.h>
#include <ATen/ops/nll_loss_backward.h>
#include <ATen/ops/nll_loss_forward.h>
#include <ATen/ops/smooth_l1_loss.h>
#include <ATen/ops/smooth_l1_loss_backward.h>

#include "aclnn/shapes.h"

namespace emulator {

ACLNN(aclnnNLLLoss, "ops-nn/loss/nll_loss", In<kCoreFloats.Rank(1, 2)> self,
      In<kIndex | kU8> target, In<kCoreFloats> weight, int64_t reduction, int64_t ignored,
      Out<kCoreFloats> out, Out<kCoreFloats> total_weight) {
  return [=] {
    const auto [loss, total] = at::nll_loss_forward(Widened(self), target.to(at::kLong),
                                                    Widened(weight), reduction, ignored);
    Store(out, loss);
    Store(total_weight, total);
  };
}

ACLNN(aclnnNLLLossBackward, "ops-nn/loss/nll_loss_grad", In<kCoreFloats> grad, In<kCoreFloats> self,
      In<kIndex | kU8> target, In<kCoreFloats> weight, int64_t reduction, int64_t ignored,
      In<kCoreFloats> total_weight, Out<kCoreFloats> out) {
  return Produce(out, self.sizes(), [=] {
    return at::nll_loss_backward(Widened(grad), Widened(self), target.to(at::kLong),
                                 Widened(weight), reduction, ignored, Widened(total_weight));
  });
}

ACLNN(aclnnMseLoss, "ops-nn/loss/mse_loss", In<kCoreFloats> self, In<kCoreFloats> target,
      int64_t reduction, Out<kCoreFloats> out) {
  return [=] { Store(out, at::mse_loss(Widened(self), Widened(target), reduction)); };
}

ACLNN(aclnnMseLossBackward, "ops-nn/loss/mse_loss_grad_v2", In<kCoreFloats> grad, In<kSame> self,
      In<kSame> target, int64_t reduction, Out<kCoreFloats> out) {
  return Elementwise(out, {grad, self, target}, [=] {
    return at::mse_loss_backward(Widened(grad), Widened(self), Widened(target), reduction);
  });
}

ACLNN(aclnnSmoothL1Loss, "ops-nn/loss/smooth_l1_loss_v2", In<kCoreFloats> self,
      In<kCoreFloats> target, int64_t reduction, float beta, Out<kCoreFloats> out) {
  return [=] { Store(out, at::smooth_l1_loss(Widened(self), Widened(target), reduction, beta)); };
}

ACLNN(aclnnSmoothL1LossBackward, "ops-nn/loss/smooth_l1_loss_grad_v2", In<kCoreFloats> grad,
      In<kCoreFloats> self, In<kCoreFloats> target, int64_t reduction, float beta,
      Out<kCoreFloats> out) {
  return Elementwise(out, {grad, self, target}, [=] {
    return at::smooth_l1_loss_backward(Widened(grad), Widened(self), Widened(target), reduction,
                                       beta);
  });
}

}  // namespace emulator
