// Normalization layers.
#include <ATen/ops/native_batch_norm.h>
#include <ATen/ops/native_batch_norm_backward.h>

#include "aclnn/calls/gradients.h"

namespace emulator {

// An A2 saves the variance in saveInvstd, and a 950 the reciprocal of the deviation.
ACLNN(aclnnBatchNorm, "ops-nn/norm/batch_norm_v3", In<kCoreFloats.Rank(2, 8)> input,
      In<kCoreFloats.Optional()> weight, In<kCoreFloats.Optional()> bias,
      InOut<kCoreFloats.Optional()> running_mean, InOut<kCoreFloats.Optional()> running_var,
      bool training, double momentum, double eps, Out<kSame> out, Out<kCoreFloats> save_mean,
      Out<kCoreFloats> save_invstd) {
  RequireShape(out, input.sizes());
  return [=] {
    const Tensor new_mean = Widened(running_mean), new_var = Widened(running_var);
    const auto [result, mean, invstd] = at::native_batch_norm(
        Widened(input), Widened(weight), Widened(bias), new_mean, new_var, training, momentum, eps);
    Store(out, result);
    if (!training) return;
    if (running_mean.defined()) Store(running_mean, new_mean);
    if (running_var.defined()) Store(running_var, new_var);
    Store(save_mean, mean);
    Store(save_invstd, CurrentChip() == Chip::kA2 ? invstd.pow(-2).sub(eps) : invstd);
  };
}

ACLNN(aclnnBatchNormBackward, "ops-nn/norm/batch_norm_grad_v3", In<kCoreFloats.Rank(2, 8)> grad,
      In<kSame> input, In<kCoreFloats.Optional()> weight, In<kCoreFloats.Optional()> running_mean,
      In<kCoreFloats.Optional()> running_var, In<kCoreFloats.Optional()> save_mean,
      In<kCoreFloats.Optional()> save_invstd, bool training, double eps, Bools mask,
      Out<kSame.Optional()> grad_input, Out<kCoreFloats.Optional()> grad_weight,
      Out<kCoreFloats.Optional()> grad_bias) {
  const Tensors outs = {grad_input, grad_weight, grad_bias};
  const auto wanted = GradientMask(mask, outs);
  return [=] {
    Tensor invstd = Widened(save_invstd);
    if (training && CurrentChip() == Chip::kA2) invstd = invstd.add(eps).rsqrt();
    StoreGradients(outs, wanted,
                   at::native_batch_norm_backward(
                       Widened(grad), Widened(input), Widened(weight), Widened(running_mean),
                       Widened(running_var), Widened(save_mean), invstd, training, eps, wanted));
  };
}

}  // namespace emulator
