// The layers and losses of a small convolutional network. Matrix products are in float32:
// the reduced precision that cubeMathType allows is not modelled.
#include <ATen/ops/_adaptive_avg_pool2d.h>
#include <ATen/ops/_adaptive_avg_pool2d_backward.h>
#include <ATen/ops/_log_softmax_backward_data.h>
#include <ATen/ops/_softmax_backward_data.h>
#include <ATen/ops/convolution.h>
#include <ATen/ops/convolution_backward.h>
#include <ATen/ops/max_pool2d_with_indices.h>
#include <ATen/ops/max_pool2d_with_indices_backward.h>
#include <ATen/ops/mse_loss.h>
#include <ATen/ops/mse_loss_backward.h>
#include <ATen/ops/native_batch_norm.h>
#include <ATen/ops/native_batch_norm_backward.h>
#include <ATen/ops/nll_loss_backward.h>
#include <ATen/ops/nll_loss_forward.h>
#include <ATen/ops/smooth_l1_loss.h>
#include <ATen/ops/smooth_l1_loss_backward.h>

#include "aclnn/shapes.h"

namespace emulator {
namespace {

using Gradients = std::tuple<at::Tensor, at::Tensor, at::Tensor>;

std::array<bool, 3> GradientMask(const Bools& wanted, const OutList& outs) {
  RequireArgument(wanted.size() == 3, "outputMask has ", wanted.size(), " entries");
  for (int i = 0; i < 3; ++i) {
    Require(!wanted[i] || outs[i].defined(), kNullArgument, "wanted gradient ", i, " is null");
  }
  return {wanted[0], wanted[1], wanted[2]};
}

void StoreGradients(const OutList& outs, std::array<bool, 3> wanted, const Gradients& gradients) {
  if (wanted[0]) Store(outs[0], std::get<0>(gradients));
  if (wanted[1]) Store(outs[1], std::get<1>(gradients));
  if (wanted[2]) Store(outs[2], std::get<2>(gradients));
}

void RequireUndilatedOnA2(const Ints& dilation) {
  RequireArgument(CurrentChip() != Chip::kA2 || c10::multiply_integers(dilation) == 1,
                  "this chip pools only with dilation 1");
}

}  // namespace

ACLNN(aclnnMatmul, In self, In other, Out out, int8_t /*cube_math_type*/) {
  return [=] { Store(out, Widened(self).matmul(Widened(other))); };
}

ACLNN(aclnnMm, In self, In other, Out out, int8_t /*cube_math_type*/) {
  RequireArgument(self.size(1) == other.size(0), "the inner sizes differ");
  return Produce(out, {self.size(0), other.size(1)},
                 [=] { return Widened(self).mm(Widened(other)); });
}

ACLNN(aclnnAddmm, In self, In left, In right, Scalar beta, Scalar alpha, Out out,
      int8_t /*cube_math_type*/) {
  RequireArgument(left.size(1) == right.size(0), "the inner sizes differ");
  return Produce(out, {left.size(0), right.size(1)},
                 [=] { return Widened(self).addmm(Widened(left), Widened(right), beta, alpha); });
}

ACLNN(aclnnConvolution, In input, In weight, In bias, Ints stride, Ints padding, Ints dilation,
      bool transposed, Ints output_padding, int64_t groups, Out out, int8_t /*cube_math_type*/) {
  return [=] {
    Store(out, at::convolution(Widened(input), Widened(weight), Widened(bias), stride, padding,
                               dilation, transposed, output_padding, groups));
  };
}

ACLNN(aclnnConvolutionBackward, In grad, In input, In weight, Ints bias_sizes, Ints stride,
      Ints padding, Ints dilation, bool transposed, Ints output_padding, int groups, Bools mask,
      int8_t /*cube_math_type*/, Out grad_input, Out grad_weight, Out grad_bias) {
  const OutList outs = {grad_input, grad_weight, grad_bias};
  const auto wanted = GradientMask(mask, outs);
  return [=] {
    StoreGradients(
        outs, wanted,
        at::convolution_backward(Widened(grad), Widened(input), Widened(weight), bias_sizes, stride,
                                 padding, dilation, transposed, output_padding, groups, wanted));
  };
}

// An A2 saves the variance in saveInvstd, and a 950 the reciprocal of the deviation.
ACLNN(aclnnBatchNorm, In input, In weight, In bias, Out running_mean, Out running_var,
      bool training, double momentum, double eps, Out out, Out save_mean, Out save_invstd) {
  RequireShape(out, input.sizes());
  return [=] {
    const at::Tensor new_mean = Widened(running_mean), new_var = Widened(running_var);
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

ACLNN(aclnnBatchNormBackward, In grad, In input, In weight, In running_mean, In running_var,
      In save_mean, In save_invstd, bool training, double eps, Bools mask, Out grad_input,
      Out grad_weight, Out grad_bias) {
  const OutList outs = {grad_input, grad_weight, grad_bias};
  const auto wanted = GradientMask(mask, outs);
  return [=] {
    at::Tensor invstd = Widened(save_invstd);
    if (training && CurrentChip() == Chip::kA2) invstd = invstd.add(eps).rsqrt();
    StoreGradients(outs, wanted,
                   at::native_batch_norm_backward(
                       Widened(grad), Widened(input), Widened(weight), Widened(running_mean),
                       Widened(running_var), Widened(save_mean), invstd, training, eps, wanted));
  };
}

ACLNN(aclnnMaxPool2dWithIndices, In self, Ints kernel, Ints stride, Ints padding, Ints dilation,
      bool ceil_mode, Out out, Out indices) {
  RequireUndilatedOnA2(dilation);
  return [=] {
    const auto [values, places] =
        at::max_pool2d_with_indices(self, kernel, stride, padding, dilation, ceil_mode);
    Store(out, values);
    Store(indices, places);
  };
}

ACLNN(aclnnMaxPool2dWithIndicesBackward, In grad, In self, In indices, Ints kernel, Ints stride,
      Ints padding, Ints dilation, bool ceil_mode, Out out) {
  RequireUndilatedOnA2(dilation);
  return Produce(out, self.sizes(), [=] {
    return at::max_pool2d_with_indices_backward(grad, self, kernel, stride, padding, dilation,
                                                ceil_mode, indices.to(at::kLong));
  });
}

// The mask's layout is the device's own. It is left unwritten, and the backward pools again.
ACLNN(aclnnMaxPool2dWithMask, In self, Ints kernel, Ints stride, Ints padding, Ints dilation,
      bool ceil_mode, Out out, Out /*mask*/) {
  return [=] {
    const auto pooled =
        at::max_pool2d_with_indices(self, kernel, stride, padding, dilation, ceil_mode);
    Store(out, std::get<0>(pooled));
  };
}

ACLNN(aclnnMaxPool2dWithMaskBackward, In grad, In self, In /*mask*/, Ints kernel, Ints stride,
      Ints padding, Ints dilation, bool ceil_mode, Out out) {
  return Produce(out, self.sizes(), [=] {
    const auto pooled =
        at::max_pool2d_with_indices(self, kernel, stride, padding, dilation, ceil_mode);
    return at::max_pool2d_with_indices_backward(grad, self, kernel, stride, padding, dilation,
                                                ceil_mode, std::get<1>(pooled));
  });
}

ACLNN(aclnnAdaptiveAvgPool2d, In self, Ints size, Out out) {
  return [=] { Store(out, at::_adaptive_avg_pool2d(self, size)); };
}

ACLNN(aclnnAdaptiveAvgPool2dBackward, In grad, In self, Out out) {
  return Produce(out, self.sizes(), [=] { return at::_adaptive_avg_pool2d_backward(grad, self); });
}

ACLNN(aclnnSoftmax, In self, int64_t dim, Out out) {
  return Elementwise(out, {self}, [=] { return Widened(self).softmax(dim); });
}

ACLNN(aclnnSoftmaxBackward, In grad, In output, int64_t dim, Out out) {
  return Elementwise(out, {grad, output}, [=] {
    return at::_softmax_backward_data(Widened(grad), Widened(output), dim, at::kFloat);
  });
}

ACLNN(aclnnLogSoftmax, In self, int64_t dim, Out out) {
  return Elementwise(out, {self}, [=] { return Widened(self).log_softmax(dim); });
}

ACLNN(aclnnLogSoftmaxBackward, In grad, In output, int64_t dim, Out out) {
  return Elementwise(out, {grad, output}, [=] {
    return at::_log_softmax_backward_data(Widened(grad), Widened(output), dim, at::kFloat);
  });
}

ACLNN(aclnnNLLLoss, In self, In target, In weight, int64_t reduction, int64_t ignored, Out out,
      Out total_weight) {
  return [=] {
    const auto [loss, total] = at::nll_loss_forward(Widened(self), target.to(at::kLong),
                                                    Widened(weight), reduction, ignored);
    Store(out, loss);
    Store(total_weight, total);
  };
}

ACLNN(aclnnNLLLossBackward, In grad, In self, In target, In weight, int64_t reduction,
      int64_t ignored, In total_weight, Out out) {
  return Produce(out, self.sizes(), [=] {
    return at::nll_loss_backward(Widened(grad), Widened(self), target.to(at::kLong),
                                 Widened(weight), reduction, ignored, Widened(total_weight));
  });
}

ACLNN(aclnnMseLoss, In self, In target, int64_t reduction, Out out) {
  return [=] { Store(out, at::mse_loss(Widened(self), Widened(target), reduction)); };
}

ACLNN(aclnnMseLossBackward, In grad, In self, In target, int64_t reduction, Out out) {
  return Elementwise(out, {grad, self, target}, [=] {
    return at::mse_loss_backward(Widened(grad), Widened(self), Widened(target), reduction);
  });
}

ACLNN(aclnnSmoothL1Loss, In self, In target, int64_t reduction, float beta, Out out) {
  return [=] { Store(out, at::smooth_l1_loss(Widened(self), Widened(target), reduction, beta)); };
}

ACLNN(aclnnSmoothL1LossBackward, In grad, In self, In target, int64_t reduction, float beta,
      Out out) {
  return Elementwise(out, {grad, self, target}, [=] {
    return at::smooth_l1_loss_backward(Widened(grad), Widened(self), Widened(target), reduction,
                                       beta);
  });
}

}  // namespace emulator
