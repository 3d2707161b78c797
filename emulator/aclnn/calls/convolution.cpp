// Convolutions and the rearrangements that go with them. Products are in float32: the reduced
// precision that cubeMathType allows is not modelled.
#include <ATen/ops/conv_tbc.h>
#include <ATen/ops/conv_tbc_backward.h>
#include <ATen/ops/convolution.h>
#include <ATen/ops/convolution_backward.h>

#include "aclnn/calls/gradients.h"

namespace emulator {

ACLNN(aclnnConvolution, "ops-nn/conv/convolution_forward",
      In<kCoreFloats.Rank(3, 5).Format(kSpatial)> input,
      In<kCoreFloats.Rank(3, 5).Format(kSpatial)> weight, In<kCoreFloats.Optional()> bias,
      Ints stride, Ints padding, Ints dilation, bool transposed, Ints output_padding,
      int64_t groups, Out<kCoreFloats.Rank(3, 5).Format(kSpatial)> out, int8_t /*cube_math_type*/) {
  return [=] {
    Store(out, at::convolution(Widened(input), Widened(weight), Widened(bias), stride, padding,
                               dilation, transposed, output_padding, groups));
  };
}

ACLNN(aclnnConvolutionBackward, "ops-nn/conv/convolution_backward",
      In<kCoreFloats.Rank(3, 5).Format(kSpatial)> grad,
      In<kCoreFloats.Rank(3, 5).Format(kSpatial)> input,
      In<kCoreFloats.Rank(3, 5).Format(kSpatial)> weight, Ints bias_sizes, Ints stride,
      Ints padding, Ints dilation, bool transposed, Ints output_padding, int groups, Bools mask,
      int8_t /*cube_math_type*/, Out<kCoreFloats.Optional()> grad_input,
      Out<kCoreFloats.Optional()> grad_weight, Out<kCoreFloats.Optional()> grad_bias) {
  const Tensors outs = {grad_input, grad_weight, grad_bias};
  const auto wanted = GradientMask(mask, outs);
  return [=] {
    StoreGradients(
        outs, wanted,
        at::convolution_backward(Widened(grad), Widened(input), Widened(weight), bias_sizes, stride,
                                 padding, dilation, transposed, output_padding, groups, wanted));
  };
}

ACLNN(aclnnConvTbc, "ops-nn/conv/convolution_forward", In<kCoreFloats.Rank(3)> self,
      In<kCoreFloats.Rank(3)> weight, In<kCoreFloats.Rank(1)> bias, int64_t pad, Out<kSame> out,
      int8_t /*cube_math_type*/) {
  return [=] { Store(out, at::conv_tbc(Dense(self), Dense(weight), Dense(bias), pad)); };
}

ACLNN(aclnnConvTbcBackward, "ops-nn/conv/convolution_backward", In<kCoreFloats.Rank(3)> grad,
      In<kCoreFloats.Rank(3)> input, In<kCoreFloats.Rank(3)> weight, In<kCoreFloats.Rank(1)> bias,
      int64_t pad, int8_t /*cube_math_type*/, Out<kCoreFloats> grad_input,
      Out<kCoreFloats> grad_weight, Out<kCoreFloats> grad_bias) {
  return [=] {
    StoreGradients(
        {grad_input, grad_weight, grad_bias}, {true, true, true},
        at::conv_tbc_backward(Dense(grad), Dense(input), Dense(weight), Dense(bias), pad));
  };
}

ROW(aclnnIm2col, "ops-math/conversion/im2col", "im2col",
    In<kCoreFloats.On950(kReals | kC64).Rank(3, 4)> self, Ints kernel_size, Ints dilation,
    Ints padding, Ints stride, Out<kAny> out)
ROW(aclnnIm2colBackward, "ops-cv/image/col2im", "col2im", In<kCoreFloats.Rank(2, 3)> self,
    Ints output_size, Ints kernel_size, Ints dilation, Ints padding, Ints stride,
    Out<kCoreFloats> out)
ROW(aclnnChannelShuffle, "ops-math/conversion/transpose", "channel_shuffle",
    In<kAny.Rank(3, 7)> self, int64_t groups, Out<kSame> out)

}  // namespace emulator
