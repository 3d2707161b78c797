// Convolutions, in float32: the reduced precision that cubeMathType allows is not modelled.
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

}  // namespace emulator
