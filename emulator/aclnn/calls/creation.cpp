// Calls that copy, fill or join.
#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/stack.h>

#include "aclnn/calls/generator.h"

namespace emulator {

ACLNN(aclnnInplaceCopy, "ops-math/conversion/view_copy", InOut<kAny> self, In<kAny> src) {
  RequireShape(self, at::infer_size(self.sizes(), src.sizes()));
  RequireArgument(!self.is_complex() || self.is_contiguous(),
                  "a complex copy needs a contiguous selfRef");
  return [=] { self.copy_(src.clone()); };
}

ACLNN(aclnnCast, "ops-math/math/cast", In<kAny.On950(kC32)> self, ScalarType dtype,
      Out<kAny.On950(kC32)> out) {
  return Elementwise(out, {self}, [=] { return self.to(dtype); });
}

ACLNN(aclnnInplaceZero, "ops-math/math/zero_op", InOut<kAny> self) {
  return [=] { self.zero_(); };
}

ACLNN(aclnnInplaceOne, "ops-math/math/ones_like", InOut<kReals> self) {
  return [=] { self.fill_(1); };
}

ACLNN(aclnnInplaceFillScalar, "ops-math/conversion/fill", InOut<kAny> self, Scalar value) {
  return [=] { self.fill_(value); };
}

ACLNN(aclnnInplaceFillTensor, "ops-math/conversion/fill", InOut<kReals - kF64> self,
      In<(kReals - kF64).Rank(0, 1)> value) {
  RequireArgument(value.numel() == 1, "value has ", value.numel(), " elements");
  return [=] { self.fill_(value.item()); };
}

ACLNN(aclnnInplaceMaskedFillScalar, "ops-math/conversion/masked_fill",
      InOut<kCoreFloats | kIndex | kI8 | kBool> self, In<kBool> mask, Scalar value) {
  return Elementwise(self, {self, mask}, [=] { return self.masked_fill(mask, value); });
}

ACLNN(aclnnArange, "ops-math/math/range", Scalar start, Scalar end, Scalar step,
      Out<kFloats | kIndex> out) {
  RequireArgument(step.toDouble() != 0, "step is 0");
  return [=] { Store(out, at::arange(start, end, step, out.options())); };
}

ACLNN(aclnnInplaceNormal, "ops-math/random/dsa_random_normal", InOut<kFloats> self, float mean,
      float deviation, int64_t seed, int64_t offset) {
  return [=] { self.normal_(mean, deviation, GeneratorAt(seed, offset)); };
}

ACLNN(aclnnInplaceUniform, "ops-math/random/dsa_random_uniform", InOut<kNumbers> self, double from,
      double to, uint64_t seed, uint64_t offset) {
  return [=] { self.uniform_(from, to, GeneratorAt(seed, offset)); };
}

ACLNN(aclnnCat, "ops-math/conversion/concat_d", InList<(kReals | kC64).Rank(1, 8)> tensors,
      int64_t dim, Out<kReals | kC64> out) {
  return [=] { Store(out, at::cat(tensors, dim)); };
}

ACLNN(aclnnConstantPadNd, "ops-math/conversion/pad_v3", In<kAny> self, Ints pad, Scalar value,
      Out<kSame> out) {
  return [=] { Store(out, at::constant_pad_nd(self, pad, value)); };
}

ACLNN(aclnnRepeat, "ops-math/math/tile", In<kAny> self, Ints repeats, Out<kSame> out) {
  return [=] { Store(out, self.repeat(repeats)); };
}

ACLNN(aclnnStack, "ops-math/conversion/pack", InList<kAny.Rank(0, 7)> tensors, int64_t dim,
      Out<kAny> out) {
  return [=] { Store(out, at::stack(tensors, dim)); };
}

}  // namespace emulator
