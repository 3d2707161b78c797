// The steps of batch normalization across devices. ATen has no CPU kernels for them.
#include "aclnn/shapes.h"

namespace emulator {
namespace {

constexpr Allowed kBatch = kCoreFloats.Rank(2, 8), kVector = kCoreFloats.Rank(1),
                  kOptional = kVector.Optional(), kGathered = (kF16 | kF32).On950(kBf16);

// Returns a matrix with one column per channel, so that a per-channel vector broadcasts to it.
Tensor Columns(const Tensor& batch) { return Widened(batch).movedim(1, -1).flatten(0, -2); }

void StoreColumns(const Tensor& out, const Tensor& columns) {
  const Tensor channels_last = out.movedim(1, -1);
  Store(channels_last, columns.reshape(channels_last.sizes()));
}

void RequireChannels(int64_t channels, const Tensors& vectors) {
  for (const Tensor& vector : vectors) {
    if (vector.defined()) RequireShape(vector, {channels});
  }
}

Tensor Scaled(const Tensor& values, const Tensor& weight) {
  return weight.defined() ? values.mul(weight) : values;
}

// Computes the statistics from each device's sums of values and of squares. The running variance is
// unbiased.
void Gather(const Tensor& sums, const Tensor& squares, const Tensor& counts,
            const Tensor& running_mean, const Tensor& running_var, double momentum, double eps,
            const Tensor& mean_out, const Tensor& invstd_out) {
  const double count = counts.sum(at::kDouble).item<double>();
  const Tensor mean = sums.to(at::kDouble).sum(0).div(count);
  const Tensor variance = squares.to(at::kDouble).sum(0).div(count).sub(mean.square());
  Store(mean_out, mean);
  Store(invstd_out, variance.add(eps).rsqrt());
  const auto update = [=](const Tensor& running, const Tensor& value) {
    if (running.defined()) Store(running, running.to(at::kDouble).lerp(value, momentum));
  };
  update(running_mean, mean);
  update(running_var, variance.mul(count / (count - 1)));
}

}  // namespace

ACLNN(aclnnBatchNormStats, "ops-math/math/reduce_std_with_mean", In<kGathered.Rank(2, 8)> input,
      double eps, Out<kF32> mean, Out<kF32> invstd) {
  RequireChannels(input.size(1), {mean, invstd});
  return [=] {
    const Tensor columns = Columns(input);
    Store(mean, columns.mean(0));
    Store(invstd, columns.var(at::IntArrayRef{0}, /*unbiased=*/false).add(eps).rsqrt());
  };
}

ACLNN(aclnnBatchNormReduce, "ops-nn/norm/bn_training_reduce",
      In<kCoreFloats.Rank(4).Format(kNchw)> input, Out<kF32> sums, Out<kF32> squares) {
  RequireChannels(input.size(1), {sums, squares});
  return [=] {
    const Tensor columns = Columns(input);
    Store(sums, columns.sum(0));
    Store(squares, columns.square().sum(0));
  };
}

ACLNN(aclnnSyncBatchNormGatherStats, "ops-nn/norm/sync_batch_norm_gather_stats",
      In<kGathered.Rank(2)> sums, In<kSame> squares, In<kGathered | kI32> counts,
      InOut<kSame> running_mean, InOut<kSame> running_var, float momentum, float eps,
      Out<kGathered> mean, Out<kGathered> invstd) {
  RequireShape(squares, sums.sizes());
  RequireShape(counts, {sums.size(0)});
  RequireChannels(sums.size(1), {running_mean, running_var, mean, invstd});
  return [=] {
    Gather(sums, squares, counts, running_mean, running_var, momentum, eps, mean, invstd);
  };
}

ACLNN(aclnnBatchNormGatherStatsWithCounts, "ops-nn/norm/sync_batch_norm_gather_stats_with_counts",
      In<kBatch> input, In<kCoreFloats> means, In<kCoreFloats> invstds,
      InOut<kOptional> running_mean, InOut<kOptional> running_var, double momentum, double eps,
      In<kVector> counts, Out<kVector> mean, Out<kVector> invstd) {
  RequireShape(means, {counts.size(0), input.size(1)});
  RequireShape(invstds, means.sizes());
  RequireChannels(input.size(1), {running_mean, running_var, mean, invstd});
  return [=] {
    const Tensor weights = counts.unsqueeze(1), wide = means.to(at::kDouble);
    const Tensor squares = invstds.to(at::kDouble).pow(-2).sub(eps).add(wide.square());
    Gather(wide.mul(weights), squares.mul(weights), counts, running_mean, running_var, momentum,
           eps, mean, invstd);
  };
}

ACLNN(aclnnBatchNormElemt, "ops-nn/norm/batch_norm_elemt", In<kBatch> input, In<kOptional> weight,
      In<kOptional> bias, In<kVector> mean, In<kVector> invstd, double /*eps*/, Out<kBatch> out) {
  RequireShape(out, input.sizes());
  RequireChannels(input.size(1), {weight, bias, mean, invstd});
  return [=] {
    const Tensor scaled = Scaled(Columns(input).sub(mean).mul(invstd), weight);
    StoreColumns(out, bias.defined() ? scaled.add(bias) : scaled);
  };
}

ACLNN(aclnnBatchNormReduceBackward, "ops-nn/norm/sync_batch_norm_backward_reduce", In<kBatch> grad,
      In<kSame> input, In<kVector> mean, In<kVector> invstd, In<kOptional> weight, bool for_input,
      bool for_weight, bool for_bias, Out<kOptional> grad_sums, Out<kOptional> product_sums,
      Out<kOptional> grad_weight, Out<kOptional> grad_bias) {
  RequireShape(grad, input.sizes());
  RequireChannels(input.size(1),
                  {mean, invstd, weight, grad_sums, product_sums, grad_weight, grad_bias});
  return [=] {
    const Tensor columns = Columns(grad), sums = columns.sum(0);
    const Tensor products = Columns(input).sub(mean).mul(columns).sum(0);
    if (for_input) Store(grad_sums, sums);
    if (for_input) Store(product_sums, products);
    if (for_weight) Store(grad_weight, products.mul(invstd));
    if (for_bias) Store(grad_bias, sums);
  };
}

ACLNN(aclnnBatchNormElemtBackward, "ops-nn/norm/sync_batch_norm_backward_elemt", In<kBatch> grad,
      In<kBatch> input, In<kVector> mean, In<kVector> invstd, In<kOptional> weight,
      In<kVector> grad_sums, In<kVector> product_sums, In<kF16 | kF32 | kI32> counts,
      Out<kBatch> out) {
  RequireShape(grad, input.sizes());
  RequireShape(out, input.sizes());
  RequireChannels(input.size(1), {mean, invstd, weight, grad_sums, product_sums});
  return [=] {
    const Tensor spread = Columns(input).sub(mean).mul(Widened(invstd).square()).mul(product_sums);
    const Tensor shared = spread.add(grad_sums).div(counts.sum(at::kFloat));
    StoreColumns(out, Scaled(Columns(grad).sub(shared).mul(invstd), weight));
  };
}

}  // namespace emulator
