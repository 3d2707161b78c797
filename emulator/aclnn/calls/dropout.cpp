// Dropout: in two calls on the A2, which draws the mask on another stream, and in one on the 950.

#include <c10/util/accumulate.h>

#include "aclnn/calls/drop_mask.h"

namespace emulator {
namespace {

void CheckMask(const Tensor& mask, int64_t elements, double probability) {
  RequireArgument(probability >= 0 && probability <= 1, "the probability is ", probability);
  RequireArgument(mask.numel() == MaskBytes(elements), "the mask has ", mask.numel(), " bytes for ",
                  elements, " elements");
}

Launch Draw(const Ints& shape, double probability, const Tensor& out,
            std::function<at::Generator()> generator) {
  const int64_t elements = c10::multiply_integers(shape);
  CheckMask(out, elements, probability);
  return [=] { Store(out, DrawMask(elements, probability, generator())); };
}

// A dropped element is 0 even if it was not finite.
Tensor Dropped(const Tensor& self, const Tensor& mask, double probability) {
  if (probability == 0) return self;
  const Tensor dropped = MaskBits(mask, self.numel()).view(self.sizes()).eq(0);
  return Widened(self).div(1 - probability).masked_fill(dropped.bitwise_or(probability == 1), 0);
}

Launch DrawAndDrop(const Tensor& input, double probability, const Tensor& out, const Tensor& mask,
                   std::function<at::Generator()> generator) {
  const Launch draw = Draw(input.sizes().vec(), probability, mask, generator);
  return Produce(out, input.sizes(), [=] {
    if (probability > 0 && probability < 1) draw();
    return Dropped(input, mask, probability);
  });
}

}  // namespace

ACLNN(aclnnDropoutGenMask, "ops-math/random/dsa_gen_bit_mask", Ints shape, double prob,
      int64_t seed, int64_t offset, Out<kU8.Rank(1)> out) {
  return Draw(shape, prob, out, [=] { return GeneratorAt(seed, offset); });
}

ACLNN(aclnnDropoutGenMaskV2, "ops-math/random/dsa_gen_bit_mask", Ints shape, double prob,
      int64_t seed, int64_t offset, ScalarType /*prob_dtype*/, Out<kU8.Rank(1)> out) {
  return Draw(shape, prob, out, [=] { return GeneratorAt(seed, offset); });
}

ACLNN(aclnnDropoutGenMaskV2Tensor, "ops-math/random/dsa_gen_bit_mask", Ints shape, double prob,
      In<kI64> seed, In<kI64> offset, int64_t further, ScalarType /*prob_dtype*/,
      Out<kU8.Rank(1)> out) {
  return Draw(shape, prob, out, [=] { return GeneratorAt(seed, offset, further); });
}

ACLNN(aclnnDropoutDoMask, "ops-math/random/drop_out_do_mask", In<kCoreFloats> self, In<kU8> mask,
      double prob, Out<kCoreFloats> out) {
  CheckMask(mask, self.numel(), prob);
  return Produce(out, self.sizes(), [=] { return Dropped(self, mask, prob); });
}

ACLNN(aclnnDropoutV3, Only950("ops-math/random/drop_out_v3"), In<kCoreFloats> input,
      In<kI64.Optional()> /*noise_shape*/, double p, int64_t seed, int64_t offset,
      Out<kCoreFloats> out, Out<kU8.Rank(1)> mask) {
  RequireArgument(offset % 4 == 0, "the offset ", offset, " is no multiple of 4");
  return DrawAndDrop(input, p, out, mask, [=] { return GeneratorAt(seed, offset); });
}

ACLNN(aclnnDropoutV3Tensor, Only950("ops-math/random/drop_out_v3"), In<kCoreFloats> input,
      In<kI64.Optional()> /*noise_shape*/, double p, In<kI64> seed, In<kI64> offset,
      int64_t further, Out<kCoreFloats> out, Out<kU8.Rank(1)> mask) {
  return DrawAndDrop(input, p, out, mask, [=] { return GeneratorAt(seed, offset, further); });
}

ACLNN(aclnnDropoutV3Grad, Only950("ops-math/random/drop_out_v3_grad"), In<kCoreFloats> grad,
      In<kU8> mask, double scale, Out<kCoreFloats> out) {
  CheckMask(mask, grad.numel(), 0);
  return Produce(out, grad.sizes(), [=] {
    return Widened(grad).mul(MaskBits(mask, grad.numel()).view(grad.sizes())).mul(scale);
  });
}

}  // namespace emulator
