// Padding with a tensor's own values. torch composes circular padding from copies.
#include <ATen/ops/reflection_pad2d_backward.h>
#include <ATen/ops/replication_pad2d_backward.h>

#include <algorithm>

#include "aclnn/shapes.h"

namespace emulator {
namespace {

constexpr Allowed kReplicated = (kAny - kBool).On950(kBool);

// In bfloat16, the 2-D backward calls reject negative padding. They accept padding over 7 only if
// the width alone is padded.
void RequirePaddingOfImages(const Tensor& grad, const Ints& padding) {
  RequireArgument(padding.size() == 4, "padding has ", padding.size(), " entries");
  const auto [least, most] = std::ranges::minmax(padding);
  const bool fits = least >= 0 && (most <= 7 || (padding[2] == 0 && padding[3] == 0));
  RequireArgument(fits || grad.scalar_type() != at::kBFloat16, "bfloat16 does not take padding ",
                  at::IntArrayRef(padding));
}

}  // namespace

ROW(aclnnReflectionPad1d, "ops-math/conversion/mirror_pad", "reflection_pad1d",
    In<kAny.Rank(2, 3)> self, Ints padding, Out<kSame> out)
ROW(aclnnReflectionPad2d, "ops-math/conversion/mirror_pad", "reflection_pad2d",
    In<kAny.Rank(3, 4)> self, Ints padding, Out<kSame> out)
ROW(aclnnReflectionPad3d, "ops-math/conversion/mirror_pad", "reflection_pad3d",
    In<kAny.Rank(4, 5)> self, Ints padding, Out<kSame> out)
ROW(aclnnReplicationPad1d, "ops-math/conversion/pad_v3", "replication_pad1d",
    In<kReplicated.Rank(2, 3)> self, Ints padding, Out<kSame> out)
ROW(aclnnReplicationPad2d, "ops-math/conversion/pad_v3", "replication_pad2d",
    In<kReplicated.Rank(3, 4)> self, Ints padding, Out<kSame> out)
ROW(aclnnReplicationPad3d, "ops-math/conversion/pad_v3", "replication_pad3d",
    In<kReplicated.Rank(4, 5)> self, Ints padding, Out<kSame> out)

ROW(aclnnReflectionPad1dBackward, "ops-math/conversion/pad_v4_grad", "reflection_pad1d_backward",
    In<kInexact> grad_output, In<kSame.Rank(2, 3)> self, Ints padding, Out<kSame> out)
ROW(aclnnReflectionPad3dBackward, "ops-math/conversion/pad_v3_grad_replication",
    "reflection_pad3d_backward", In<kInexact> grad_output, In<kSame.Rank(4, 5)> self, Ints padding,
    Out<kSame> out)
ROW(aclnnReplicationPad1dBackward, "ops-math/conversion/pad_v3_grad_replicate",
    "replication_pad1d_backward", In<kInexact> grad_output, In<kSame.Rank(2, 3)> self, Ints padding,
    Out<kSame> out)
ROW(aclnnReplicationPad3dBackward, "ops-math/conversion/pad_v3_grad_replication",
    "replication_pad3d_backward", In<kInexact> grad_output, In<kSame.Rank(4, 5)> self, Ints padding,
    Out<kSame> out)

ACLNN(aclnnReflectionPad2dBackward, "ops-math/conversion/pad_v3_grad_replicate", In<kInexact> grad,
      In<kSame.Rank(3, 4)> self, Ints padding, Out<kSame> out) {
  RequirePaddingOfImages(grad, padding);
  return Produce(out, self.sizes(), [=] {
    return at::reflection_pad2d_backward(Widened(grad), Widened(self), padding);
  });
}

ACLNN(aclnnReplicationPad2dBackward, "ops-math/conversion/pad_v3_grad_replicate", In<kInexact> grad,
      In<kSame.Rank(3, 4)> self, Ints padding, Out<kSame> out) {
  RequirePaddingOfImages(grad, padding);
  return Produce(out, self.sizes(), [=] {
    return at::replication_pad2d_backward(Widened(grad), Widened(self), padding);
  });
}

}  // namespace emulator
