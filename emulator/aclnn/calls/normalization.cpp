// Batch, layer and group normalization. torch builds instance normalization on batch normalization.
#include <ATen/ops/native_batch_norm.h>
#include <ATen/ops/native_batch_norm_backward.h>
#include <ATen/ops/native_group_norm.h>
#include <ATen/ops/native_group_norm_backward.h>
#include <ATen/ops/native_layer_norm.h>
#include <ATen/ops/native_layer_norm_backward.h>

#include "aclnn/calls/gradients.h"

namespace emulator {
namespace {

constexpr Allowed kOptional = kCoreFloats.Optional();

void StoreIfWanted(const Tensor& out, const Tensor& result) {
  if (out.defined()) Store(out, result);
}

Launch StatisticsOfNothing(const Tensor& mean, const Tensor& rstd) {
  return [=] {
    if (mean.defined()) mean.zero_();
    if (rstd.defined()) rstd.fill_(NAN);
  };
}

void RequireFloatOrInputsDtype(const Tensor& input, const Tensor& parameter) {
  if (!parameter.defined() || parameter.scalar_type() == at::kFloat) return;
  RequireArgument(parameter.scalar_type() == input.scalar_type(), "a parameter has dtype ",
                  parameter.scalar_type(), "; allowed: Float ", input.scalar_type());
}

Launch LayerNorm(const Tensor& input, const Ints& shape, const Tensor& weight, const Tensor& bias,
                 double eps, const Tensor& out, const Tensor& mean, const Tensor& rstd) {
  RequireFloatOrInputsDtype(input, weight);
  RequireFloatOrInputsDtype(input, bias);
  RequireArgument(!weight.defined() || !bias.defined() || weight.dtype() == bias.dtype(),
                  "weight and bias differ in dtype");
  RequireShape(out, input.sizes());
  if (input.numel() == 0) return StatisticsOfNothing(mean, rstd);
  return [=] {
    const auto results =
        at::native_layer_norm(Dense(input), shape, Dense(weight), Dense(bias), eps);
    Store(out, std::get<0>(results));
    StoreIfWanted(mean, std::get<1>(results));
    StoreIfWanted(rstd, std::get<2>(results));
  };
}

void RequireGroups(const Tensor& input, int64_t batch, int64_t channels, int64_t plane,
                   int64_t groups) {
  RequireArgument(groups > 0 && channels % groups == 0, channels, " channels do not make ", groups,
                  " groups");
  RequireArgument(input.numel() == batch * channels * plane, "N, C and HxW do not describe shape ",
                  input.sizes());
}

}  // namespace

// An A2 saves the variance in saveInvstd, and a 950 the reciprocal of the standard deviation.
ACLNN(aclnnBatchNorm, "ops-nn/norm/batch_norm_v3", In<kCoreFloats.Rank(2, 8)> input,
      In<kOptional> weight, In<kOptional> bias, InOut<kOptional> running_mean,
      InOut<kOptional> running_var, bool training, double momentum, double eps, Out<kSame> out,
      Out<kCoreFloats> save_mean, Out<kCoreFloats> save_invstd) {
  if (input.numel() == 0) return StatisticsOfNothing(save_mean, save_invstd);
  RequireShape(out, input.sizes());
  for (const Tensor& vector : Tensors{weight, bias, running_mean, running_var}) {
    if (vector.defined()) RequireShape(vector, {input.size(1)});
  }
  return [=] {
    const Tensor new_mean = Widened(running_mean), new_var = Widened(running_var);
    const auto [result, mean, invstd] = at::native_batch_norm(
        Widened(input), Widened(weight), Widened(bias), new_mean, new_var, training, momentum, eps);
    Store(out, result);
    if (!training) return;
    StoreIfWanted(running_mean, new_mean);
    StoreIfWanted(running_var, new_var);
    Store(save_mean, mean);
    Store(save_invstd, CurrentChip() == Chip::kA2 ? invstd.pow(-2).sub(eps) : invstd);
  };
}

ACLNN(aclnnBatchNormBackward, "ops-nn/norm/batch_norm_grad_v3", In<kCoreFloats.Rank(2, 8)> grad,
      In<kSame> input, In<kOptional> weight, In<kOptional> running_mean, In<kOptional> running_var,
      In<kOptional> save_mean, In<kOptional> save_invstd, bool training, double eps, Bools mask,
      Out<kSame.Optional()> grad_input, Out<kOptional> grad_weight, Out<kOptional> grad_bias) {
  RequireShape(grad, input.sizes());
  const Tensors outs = {grad_input, grad_weight, grad_bias};
  const auto wanted = GradientMask(mask, outs);
  if (input.numel() == 0) return ZeroGradients(outs, wanted);
  return [=] {
    Tensor invstd = Widened(save_invstd);
    if (training && CurrentChip() == Chip::kA2) invstd = invstd.add(eps).rsqrt();
    StoreGradients(outs, wanted,
                   at::native_batch_norm_backward(
                       Widened(grad), Widened(input), Widened(weight), Widened(running_mean),
                       Widened(running_var), Widened(save_mean), invstd, training, eps, wanted));
  };
}

ACLNN(aclnnLayerNorm, "ops-nn/norm/layer_norm_v4", In<kCoreFloats.Rank(1, 8)> input, Ints shape,
      In<kOptional> weight, In<kOptional> bias, double eps, Out<kCoreFloats> out,
      Out<kOptional> mean, Out<kOptional> rstd) {
  return LayerNorm(input, shape, weight, bias, eps, out, mean, rstd);
}

ACLNN(aclnnFastLayerNorm, OnlyA2("ops-nn/norm/layer_norm_v4").Since(9, 0),
      In<kCoreFloats.Rank(1, 8)> input, Ints shape, In<kOptional> weight, In<kOptional> bias,
      double eps, Out<kCoreFloats> out, Out<kOptional> mean, Out<kOptional> rstd) {
  return LayerNorm(input, shape, weight, bias, eps, out, mean, rstd);
}

ACLNN(aclnnLayerNormBackward, "ops-nn/norm/layer_norm_grad_v3", In<kCoreFloats.Rank(1, 8)> grad,
      In<kSame> input, Ints shape, In<kCoreFloats> mean, In<kCoreFloats> rstd, In<kOptional> weight,
      In<kOptional> bias, Bools mask, Out<kOptional> grad_input, Out<kOptional> grad_weight,
      Out<kOptional> grad_bias) {
  RequireFloatOrInputsDtype(input, weight);
  RequireShape(grad, input.sizes());
  RequireShape(rstd, mean.sizes());
  const Tensors outs = {grad_input, grad_weight, grad_bias};
  const auto wanted = GradientMask(mask, outs);
  if (input.numel() == 0) return ZeroGradients(outs, wanted);
  RequireArgument(mean.numel() * c10::multiply_integers(shape) == input.numel(), "mean has shape ",
                  mean.sizes(), " for an input of shape ", input.sizes());
  return [=] {
    StoreGradients(outs, wanted,
                   at::native_layer_norm_backward(Dense(grad), Dense(input), shape, Dense(mean),
                                                  Dense(rstd), Dense(weight), Dense(bias), wanted));
  };
}

ACLNN(aclnnGroupNorm, "ops-nn/norm/group_norm", In<kCoreFloats.Rank(2, 8)> self,
      In<kSame.Rank(1).Optional()> gamma, In<kSame.Rank(1).Optional()> beta, int64_t batch,
      int64_t channels, int64_t plane, int64_t groups, double eps, Out<kSame> out, Out<kSame> mean,
      Out<kSame> rstd) {
  RequireGroups(self, batch, channels, plane, groups);
  RequireArgument(eps > 0, "eps is ", eps, ", which is not positive");
  RequireShape(out, self.sizes());
  if (self.numel() == 0) return StatisticsOfNothing(mean, rstd);
  return [=] {
    const auto results = at::native_group_norm(Dense(self), Dense(gamma), Dense(beta), batch,
                                               channels, plane, groups, eps);
    Store(out, std::get<0>(results));
    Store(mean, std::get<1>(results));
    Store(rstd, std::get<2>(results));
  };
}

ACLNN(aclnnGroupNormBackward, "ops-nn/norm/group_norm_grad", In<kCoreFloats> grad, In<kSame> input,
      In<kCoreFloats> mean, In<kCoreFloats> rstd, In<kOptional> gamma, int64_t batch,
      int64_t channels, int64_t plane, int64_t groups, Bools mask, Out<kSame.Optional()> grad_input,
      Out<kOptional> grad_gamma, Out<kOptional> grad_beta) {
  RequireGroups(input, batch, channels, plane, groups);
  RequireFloatOrInputsDtype(input, mean);
  RequireArgument(CurrentChip() != Chip::kA2 || mean.dtype() == input.dtype(),
                  "on this chip mean must have the input's dtype");
  const Tensors outs = {grad_input, grad_gamma, grad_beta};
  const auto wanted = GradientMask(mask, outs);
  if (input.numel() == 0) return ZeroGradients(outs, wanted);
  return [=] {
    StoreGradients(
        outs, wanted,
        at::native_group_norm_backward(Dense(grad), Dense(input), Dense(mean), Dense(rstd),
                                       Dense(gamma), batch, channels, plane, groups, wanted));
  };
}

}  // namespace emulator
