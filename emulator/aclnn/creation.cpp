// Calls that copy, fill or join.
#include <ATen/CPUGeneratorImpl.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/stack.h>

#include "aclnn/shapes.h"

namespace emulator {
namespace {

// Repeatable from the seed, but not the numbers that a card draws.
at::Generator GeneratorAt(uint64_t seed, uint64_t offset) {
  constexpr uint64_t kOddMultiplier = 0x9E3779B97F4A7C15;
  return at::detail::createCPUGenerator(seed * kOddMultiplier + offset);
}

}  // namespace

ACLNN(aclnnInplaceCopy, Out self, In src) {
  RequireShape(self, at::infer_size(self.sizes(), src.sizes()));
  RequireArgument(!self.is_complex() || self.is_contiguous(),
                  "a complex copy needs a contiguous selfRef");
  return [=] { self.copy_(src.clone()); };
}

ACLNN(aclnnCast, In self, ScalarType dtype, Out out) {
  return Elementwise(out, {self}, [=] { return self.to(dtype); });
}

ACLNN(aclnnInplaceZero, Out self) {
  return [=] { self.zero_(); };
}

ACLNN(aclnnInplaceOne, Out self) {
  return [=] { self.fill_(1); };
}

ACLNN(aclnnInplaceFillScalar, Out self, Scalar value) {
  return [=] { self.fill_(value); };
}

ACLNN(aclnnInplaceFillTensor, Out self, In value) {
  RequireArgument(value.numel() == 1, "value has ", value.numel(), " elements");
  return [=] { self.fill_(value.item()); };
}

ACLNN(aclnnInplaceMaskedFillScalar, Out self, In mask, Scalar value) {
  return Elementwise(self, {self, mask}, [=] { return self.masked_fill(mask, value); });
}

ACLNN(aclnnArange, Scalar start, Scalar end, Scalar step, Out out) {
  RequireArgument(step.toDouble() != 0, "step is 0");
  return [=] { Store(out, at::arange(start, end, step, out.options())); };
}

ACLNN(aclnnInplaceNormal, Out self, float mean, float deviation, int64_t seed, int64_t offset) {
  return [=] { self.normal_(mean, deviation, GeneratorAt(seed, offset)); };
}

ACLNN(aclnnInplaceUniform, Out self, double from, double to, uint64_t seed, uint64_t offset) {
  return [=] { self.uniform_(from, to, GeneratorAt(seed, offset)); };
}

ACLNN(aclnnCat, InList tensors, int64_t dim, Out out) {
  return [=] { Store(out, at::cat(tensors, dim)); };
}

ACLNN(aclnnConstantPadNd, In self, Ints pad, Scalar value, Out out) {
  return [=] { Store(out, at::constant_pad_nd(self, pad, value)); };
}

ACLNN(aclnnRepeat, In self, Ints repeats, Out out) {
  return [=] { Store(out, self.repeat(repeats)); };
}

ACLNN(aclnnStack, InList tensors, int64_t dim, Out out) {
  return [=] { Store(out, at::stack(tensors, dim)); };
}

}  // namespace emulator
