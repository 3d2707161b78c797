// Activation functions and softmax.
#include <ATen/ops/_log_softmax_backward_data.h>
#include <ATen/ops/_softmax_backward_data.h>
#include <ATen/ops/gelu.h>
#include <ATen/ops/gelu_backward.h>
#include <ATen/ops/leaky_relu.h>
#include <ATen/ops/log_sigmoid.h>
#include <ATen/ops/silu_backward.h>

#include "aclnn/calls/generator.h"
#include "aclnn/shapes.h"

namespace emulator {
namespace {

constexpr Allowed kRectified = kCoreFloats | kIndex | kI8 | kU8;
constexpr double kFastGeluScale = 1.702;

Launch Gelu(const Tensor& self, const char* approximate, const Tensor& out) {
  return Elementwise(out, {self}, [=] { return at::gelu(Widened(self), approximate); });
}

Launch GeluBackward(const Tensor& grad, const Tensor& self, const String& approximate,
                    const Tensor& out) {
  return Elementwise(out, {grad, self},
                     [=] { return at::gelu_backward(Widened(grad), Widened(self), approximate); });
}

// The shape in which PReLU's slopes broadcast to `self`.
Ints SlopeShape(const Tensor& self, const Tensor& slopes) {
  Ints shape(self.dim(), 1);
  if (slopes.numel() == 1) return shape;
  RequireArgument(self.dim() > 1 && slopes.numel() == self.size(1), "weight has ", slopes.numel(),
                  " values, which is neither one nor one for each channel of ", self.sizes());
  shape[1] = slopes.numel();
  return shape;
}

Launch RandomLeakyRelu(const Tensor& self, const Tensor& noise, double lower, double upper,
                       bool training, int64_t seed, int64_t offset, const Tensor& out) {
  if (training) RequireShape(noise, self.sizes());
  return Elementwise(out, {self}, [=] {
    if (!training) return at::leaky_relu(self, (lower + upper) / 2);
    noise.uniform_(lower, upper, GeneratorAt(seed, offset)).masked_fill_(self.ge(0), 1);
    return self.mul(noise);
  });
}

}  // namespace

ROW(aclnnRelu, "ops-nn/activation/relu", "relu", In<kRectified> self, Out<kSame> out)
ROW(aclnnInplaceRelu, "ops-nn/activation/relu", "relu", InOut<kRectified> self)
ROW(aclnnThreshold, "ops-nn/activation/threshold", "threshold", In<kCoreFloats | kInts> self,
    Scalar threshold, Scalar value, Out<kAny> out)
ROW(aclnnInplaceThreshold, "ops-nn/activation/threshold", "threshold",
    InOut<kCoreFloats | kInts> self, Scalar threshold, Scalar value)
ROW(aclnnThresholdBackward, "ops-nn/activation/threshold_grad_v2_d", "threshold_backward",
    In<(kCoreFloats | kI32 | kI8 | kU8).On950(kI64)> grad_output, In<kSame> self, Scalar threshold,
    Out<kSame> out)

ROW(aclnnLeakyRelu, "ops-nn/activation/leaky_relu", "leaky_relu", In<kFloats> self,
    Scalar negative_slope, Out<kInexact> out)
ROW(aclnnInplaceLeakyRelu, "ops-nn/activation/leaky_relu", "leaky_relu", InOut<kFloats> self,
    Scalar negative_slope)
ROW(aclnnLeakyReluBackward, "ops-nn/activation/leaky_relu_grad", "leaky_relu_backward",
    In<kFloats> grad_output, In<kFloats> self, Scalar negative_slope, bool self_is_result,
    Out<kInexact> out)

ACLNN(aclnnRReluWithNoise, "ops-nn/activation/leaky_relu", In<kCoreFloats> self, Out<kSame> noise,
      Scalar lower, Scalar upper, bool training, int64_t seed, int64_t offset, Out<kSame> out) {
  return RandomLeakyRelu(self, noise, lower.toDouble(), upper.toDouble(), training, seed, offset,
                         out);
}

ACLNN(aclnnInplaceRReluWithNoise, "ops-nn/activation/leaky_relu", InOut<kCoreFloats> self,
      Out<kSame> noise, Scalar lower, Scalar upper, bool training, int64_t seed, int64_t offset) {
  return RandomLeakyRelu(self, noise, lower.toDouble(), upper.toDouble(), training, seed, offset,
                         self);
}

ACLNN(aclnnPrelu, "ops-nn/activation/p_relu", In<kCoreFloats> self, In<kCoreFloats> weight,
      Out<kCoreFloats> out) {
  const Ints shape = SlopeShape(self, weight);
  return Elementwise(out, {self}, [=] {
    return Widened(self).where(self.gt(0), Widened(self).mul(weight.reshape(shape)));
  });
}

ACLNN(aclnnPreluBackward, "ops-nn/activation/p_relu_grad_update", In<kCoreFloats> grad,
      In<kSame> self, In<kSame> weight, Out<kSame> grad_input, Out<kSame> grad_weight) {
  const Ints shape = SlopeShape(self, weight);
  RequireShape(grad_input, self.sizes());
  RequireShape(grad_weight, weight.sizes());
  return [=] {
    const Tensor wide = Widened(grad), positive = self.gt(0);
    const Tensor of_slopes = wide.mul(self).masked_fill(positive, 0).sum_to_size(shape);
    Store(grad_input, wide.where(positive, wide.mul(weight.reshape(shape))));
    Store(grad_weight, of_slopes.reshape(weight.sizes()));
  };
}

ROW(aclnnElu, "ops-nn/activation/elu", "elu", In<kFloats> self, Scalar alpha, Scalar scale,
    Scalar input_scale, Out<kInexact> out)
ROW(aclnnInplaceElu, "ops-nn/activation/elu", "elu", InOut<kFloats> self, Scalar alpha,
    Scalar scale, Scalar input_scale)
ROW(aclnnEluBackward, "ops-nn/activation/elu_grad_v2", "elu_backward", In<kCoreFloats> grad_output,
    Scalar alpha, Scalar scale, Scalar input_scale, bool is_result, In<kSame> self_or_result,
    Out<kInexact> out)
ROW(aclnnCelu, "ops-nn/activation/celu_v2", "celu", In<kCoreFloats> self, Scalar alpha,
    Out<kInexact> out)
ROW(aclnnInplaceCelu, "ops-nn/activation/celu_v2", "celu", InOut<kCoreFloats> self, Scalar alpha)

// On an A2, torch_npu makes these two calls for any `approximate`. They support only tanh.
ACLNN(aclnnGelu, "ops-nn/activation/gelu", In<kCoreFloats> self, Out<kSame> out) {
  return Gelu(self, "tanh", out);
}

ACLNN(aclnnGeluBackward, "ops-nn/activation/gelu_grad", In<kCoreFloats> grad, In<kCoreFloats> self,
      Out<kCoreFloats> out) {
  return GeluBackward(grad, self, "tanh", out);
}

ACLNN(aclnnGeluV2, "ops-nn/activation/gelu_v2", In<kCoreFloats> self, int64_t approximate,
      Out<kSame> out) {
  return Gelu(self, approximate == 1 ? "tanh" : "none", out);
}

ACLNN(aclnnGeluBackwardV2, "ops-nn/activation/gelu_grad_v2", In<kCoreFloats> grad,
      In<kCoreFloats> self, String approximate, Out<kCoreFloats> out) {
  RequireArgument(approximate == "none" || approximate == "tanh", "approximate is ", approximate);
  return GeluBackward(grad, self, approximate, out);
}

// x * sigmoid(1.702 x), which torch_npu offers as npu_fast_gelu.
ACLNN(aclnnFastGelu, "ops-nn/activation/fast_gelu", In<kCoreFloats> self, Out<kSame> out) {
  return Elementwise(out, {self},
                     [=] { return Widened(self).mul(kFastGeluScale).sigmoid().mul(self); });
}

ACLNN(aclnnFastGeluBackward, "ops-nn/activation/fast_gelu_grad", In<kCoreFloats> grad,
      In<kSame> self, Out<kSame> out) {
  RequireShape(grad, self.sizes());
  return Elementwise(out, {self}, [=] {
    return at::silu_backward(Widened(grad), Widened(self).mul(kFastGeluScale));
  });
}

ROW(aclnnSigmoid, "ops-nn/activation/sigmoid", "sigmoid", In<kAny> self, Out<kInexact> out)
ROW(aclnnInplaceSigmoid, "ops-nn/activation/sigmoid", "sigmoid", InOut<kInexact> self)
ROW(aclnnSigmoidBackward, "ops-nn/activation/sigmoid_grad", "sigmoid_backward",
    In<kInexact> grad_output, In<kInexact> output, Out<kInexact> out)
ROW(aclnnTanhBackward, "ops-math/math/tanh_grad", "tanh_backward", In<kFloats> grad_output,
    In<kSame> output, Out<kSame> out)

// Neither call touches the buffer, which torch_npu leaves empty.
ACLNN(aclnnLogSigmoidForward, "ops-nn/activation/log_sigmoid", In<kCoreFloats> self, Out<kSame> out,
      Out<kAny.Optional()> /*buffer*/) {
  return Elementwise(out, {self}, [=] { return at::log_sigmoid(Widened(self)); });
}

ACLNN(aclnnLogSigmoidBackward, "ops-nn/activation/logsigmoid_grad", In<kCoreFloats> grad,
      In<kSame> self, In<kAny.Optional()> /*buffer*/, Out<kSame> out) {
  RequireShape(grad, self.sizes());
  return Elementwise(out, {self}, [=] { return Widened(self).neg().sigmoid().mul(grad); });
}

ROW(aclnnSilu, "ops-nn/activation/swish", "silu", In<kCoreFloats> self, Out<kSame> out)
ROW(aclnnSiluBackward, "ops-nn/activation/silu_grad", "silu_backward", In<kCoreFloats> grad_output,
    In<kCoreFloats> self, Out<kCoreFloats> out)
ROW(aclnnMish, "ops-nn/activation/mish", "mish", In<kCoreFloats> self, Out<kSame> out)
ROW(aclnnInplaceMish, "ops-nn/activation/mish", "mish", InOut<kCoreFloats> self)
ROW(aclnnMishBackward, "ops-nn/activation/mish_grad", "mish_backward", In<kCoreFloats> grad_output,
    In<kCoreFloats> self, Out<kCoreFloats> out)
ROW(aclnnSoftplus, "ops-nn/activation/softplus_v2", "softplus", In<kCoreFloats> self, Scalar beta,
    Scalar threshold, Out<kInexact> out)
ROW(aclnnSoftplusBackward, "ops-nn/activation/softplus_v2_grad", "softplus_backward",
    In<kFloats> grad_output, In<kReals> self, Scalar beta, Scalar threshold, Out<kFloats> out)
ROW(aclnnGlu, "ops-nn/activation/glu", "glu", In<kFloats.Rank(1, 8)> self, int64_t dim,
    Out<kFloats> out)
ROW(aclnnGluBackward, "ops-nn/activation/glu_grad", "glu_backward", In<kFloats> grad_output,
    In<kSame.Rank(1, 8)> self, int64_t dim, Out<kSame> out)

ROW(aclnnHardtanh, "ops-math/conversion/clip_by_value_v2", "hardtanh", In<kNumbers> self,
    Scalar min_val, Scalar max_val, Out<kSame> out)
ROW(aclnnInplaceHardtanh, "ops-math/conversion/clip_by_value_v2", "hardtanh", InOut<kNumbers> self,
    Scalar min_val, Scalar max_val)
ROW(aclnnHardtanhBackward, "ops-nn/activation/hardtanh_grad", "hardtanh_backward",
    In<kCoreFloats> grad_output, In<kSame> self, Scalar min_val, Scalar max_val,
    Out<kCoreFloats> out)
ROW(aclnnHardsigmoid, "ops-nn/activation/hard_sigmoid", "hardsigmoid",
    In<(kCoreFloats | kI32).As(at::kFloat)> self, Out<kSame> out)
ROW(aclnnInplaceHardsigmoid, "ops-nn/activation/hard_sigmoid", "hardsigmoid",
    InOut<(kCoreFloats | kI32).As(at::kFloat)> self)
ROW(aclnnHardsigmoidBackward, "ops-nn/activation/hard_sigmoid_grad", "hardsigmoid_backward",
    In<kCoreFloats> grad_output, In<kCoreFloats> self, Out<kInexact> out)
ROW(aclnnHardswish, "ops-nn/activation/hard_swish", "hardswish", In<kCoreFloats> self,
    Out<kCoreFloats> out)
ROW(aclnnInplaceHardswish, "ops-nn/activation/hard_swish", "hardswish", InOut<kCoreFloats> self)
ROW(aclnnHardswishBackwardV2, "ops-nn/activation/hard_swish_grad_v2", "hardswish_backward",
    In<kCoreFloats> grad_output, In<kSame> self, Out<kSame> out)
ROW(aclnnHardshrink, "ops-nn/activation/hard_shrink", "hardshrink", In<kCoreFloats> self,
    Scalar lambd, Out<kCoreFloats> out)
ROW(aclnnHardshrinkBackward, "ops-nn/activation/hard_shrink_grad", "hardshrink_backward",
    In<kCoreFloats> grad_out, In<kCoreFloats> self, Scalar lambd, Out<kCoreFloats> out)
ROW(aclnnSoftshrink, "ops-nn/activation/softshrink", "softshrink", In<kCoreFloats> self,
    Scalar lambd, Out<kCoreFloats> out)
ROW(aclnnSoftshrinkBackward, "ops-nn/activation/soft_shrink_grad", "softshrink_backward",
    In<kCoreFloats> grad_output, In<kCoreFloats> self, Scalar lambd, Out<kCoreFloats> out)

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
