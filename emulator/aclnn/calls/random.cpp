// Calls that draw random numbers. The forms that take their state in tensors serve captured graphs.
#include <ATen/ops/empty.h>
#include <ATen/ops/randperm.h>

#include "aclnn/calls/generator.h"

namespace emulator {
namespace {

// Seeding happens in phase two, since each replay of a graph has a different state.
using Seeder = std::function<at::Generator()>;

template <typename... State>
Seeder From(State... state) {
  return [=] { return GeneratorAt(state...); };
}

Launch Normal(const Tensor& out, float mean, float deviation, Seeder seeder) {
  RequireArgument(deviation >= 0, "std is ", deviation);
  return [=] { Store(out, at::empty(out.sizes(), at::kFloat).normal_(mean, deviation, seeder())); };
}

template <typename Mean, typename Deviation>
Launch ScaledNormal(const Tensor& out, Mean mean, Deviation deviation, Seeder seeder) {
  return [=] { out.normal_(0, 1, seeder()).mul_(deviation).add_(mean); };
}

Launch Uniform(const Tensor& out, double from, double to, Seeder seeder) {
  RequireArgument(from <= to, "from is ", from, " and to is ", to);
  const ScalarType dtype = out.is_floating_point() ? out.scalar_type() : at::kFloat;
  return [=] { Store(out, at::empty(out.sizes(), dtype).uniform_(from, to, seeder())); };
}

Launch Integers(const Tensor& out, int64_t from, int64_t to, Seeder seeder) {
  RequireArgument(from < to, "from is ", from, " and to is ", to);
  return [=] { Store(out, at::empty(out.sizes(), at::kLong).random_(from, to, seeder())); };
}

Launch Multinomial(const Tensor& weights, int64_t samples, bool replacement, const Tensor& out,
                   Seeder seeder) {
  RequireArgument(samples > 0 && (replacement || samples <= weights.size(-1)), "numsamples is ",
                  samples);
  RequireArgument(weights.size(-1) <= 1 << 24, "there are more than 2^24 categories");
  return [=] { Store(out, Widened(weights).multinomial(samples, replacement, seeder())); };
}

constexpr Allowed kWhole = kReals.OnA2(kComplex), kDraws = kReals.On950(kWideUnsigned);

}  // namespace

ACLNN(aclnnInplaceNormal, "ops-math/random/dsa_random_normal", InOut<kReals> self, float mean,
      float deviation, int64_t seed, int64_t offset) {
  return Normal(self, mean, deviation, From(seed, offset));
}

ACLNN(aclnnInplaceNormalTensor, "ops-math/random/dsa_random_normal", InOut<kReals> self, float mean,
      float deviation, In<kI64> seed, In<kI64> offset, int64_t further) {
  return Normal(self, mean, deviation, From(seed, offset, further));
}

ACLNN(aclnnNormalFloatFloat, "ops-math/random/stateless_random_normal_v2", float mean,
      float deviation, int64_t seed, int64_t offset, Out<kFloats> out) {
  return ScaledNormal(out, mean, deviation, From(seed, offset));
}

ACLNN(aclnnNormalFloatTensor, "ops-math/random/stateless_random_normal_v2", float mean,
      In<kFloats> deviation, int64_t seed, int64_t offset, Out<kFloats> out) {
  return ScaledNormal(out, mean, deviation, From(seed, offset));
}

ACLNN(aclnnNormalTensorFloat, "ops-math/random/stateless_random_normal_v2", In<kFloats> mean,
      float deviation, int64_t seed, int64_t offset, Out<kFloats> out) {
  return ScaledNormal(out, mean, deviation, From(seed, offset));
}

ACLNN(aclnnNormalTensorTensor, "ops-math/random/stateless_random_normal_v2", In<kFloats> mean,
      In<kFloats> deviation, int64_t seed, int64_t offset, Out<kFloats> out) {
  return ScaledNormal(out, mean, deviation, From(seed, offset));
}

ACLNN(aclnnInplaceUniform, "ops-math/random/dsa_random_uniform", InOut<kNumbers> self, double from,
      double to, uint64_t seed, uint64_t offset) {
  return Uniform(self, from, to, From(seed, offset));
}

ACLNN(aclnnInplaceUniformTensor, "ops-math/random/dsa_random_uniform", InOut<kNumbers> self,
      double from, double to, In<kI64 | kU64> seed, In<kI64 | kU64> offset, uint64_t further) {
  return Uniform(self, from, to, From(seed, offset, further));
}

ACLNN(aclnnInplaceRandom, "ops-math/random/dsa_random_uniform", InOut<kWhole> self, int64_t from,
      int64_t to, int64_t seed, int64_t offset) {
  return Integers(self, from, to, From(seed, offset));
}

ACLNN(aclnnInplaceRandomTensor, "ops-math/random/dsa_random_uniform", InOut<kWhole> self,
      int64_t from, int64_t to, In<kI64> seed, In<kI64> offset, int64_t further) {
  return Integers(self, from, to, From(seed, offset, further));
}

ACLNN(aclnnInplaceRandomWithoutFromTo, Only950("ops-math/random/dsa_random_uniform").Since(9, 1),
      InOut<kWhole> self, int64_t seed, int64_t offset) {
  return [=] { self.random_(GeneratorAt(seed, offset)); };
}

ACLNN(aclnnInplaceRandomWithoutFromToTensor,
      Only950("ops-math/random/dsa_random_uniform").Since(9, 1), InOut<kWhole> self, In<kI64> seed,
      In<kI64> offset, int64_t further) {
  return [=] { self.random_(GeneratorAt(seed, offset, further)); };
}

ACLNN(aclnnInplaceBernoulli, "ops-math/random/dsa_gen_bit_mask", InOut<kDraws> self, Scalar chance,
      int64_t seed, int64_t offset) {
  RequireArgument(chance.toDouble() >= 0 && chance.toDouble() <= 1, "prob is ", chance);
  return [=] { self.bernoulli_(chance.toDouble(), GeneratorAt(seed, offset)); };
}

ACLNN(aclnnInplaceBernoulliTensor, "ops-math/random/dsa_gen_bit_mask", InOut<kDraws> self,
      In<kFloats> chances, int64_t seed, int64_t offset) {
  return [=] { self.bernoulli_(chances.clone(), GeneratorAt(seed, offset)); };
}

ACLNN(aclnnSimThreadExponential, "ops-math/random/sim_thread_exponential", InOut<kCoreFloats> self,
      int64_t /*count*/, double rate, int64_t seed, int64_t offset) {
  return [=] { self.exponential_(rate, GeneratorAt(seed, offset)); };
}

ACLNN(aclnnStatelessExponentialTensor, Only950("ops-math/random/stateless_exponential"),
      InOut<kCoreFloats> self, In<kI64> seed, In<kI64> offset, int64_t further, double rate) {
  RequireArgument(rate > 0, "lambd is ", rate);
  return [=] { self.exponential_(rate, GeneratorAt(seed, offset, further)); };
}

ACLNN(aclnnMultinomial, "ops-math/random/stateless_sample_multinomial", In<kFloats.Rank(1, 2)> self,
      int64_t samples, bool replacement, int64_t seed, int64_t offset, Out<kI64> out) {
  return Multinomial(self, samples, replacement, out, From(seed, offset));
}

ACLNN(aclnnMultinomialTensor, "ops-math/random/stateless_sample_multinomial",
      In<kFloats.Rank(1, 2)> self, int64_t samples, bool replacement, In<kI64> seed,
      In<kI64> offset, int64_t further, Out<kI64> out) {
  return Multinomial(self, samples, replacement, out, From(seed, offset, further));
}

ACLNN(aclnnRandperm, "ops-math/random/stateless_randperm", int64_t count, int64_t seed,
      int64_t offset, Out<kNumbers.AiCpuOnA2(kAny).AiCpu(kF64)> out) {
  return Produce(out, {count},
                 [=] { return at::randperm(count, GeneratorAt(seed, offset), at::kLong); });
}

}  // namespace emulator
