// Choosing each token's experts.
#include <ATen/ops/_softmax_backward_data.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/sigmoid_backward.h>

#include <cmath>

#include "aclnn/shapes.h"

namespace emulator {
namespace {

enum Norm { kSoftmax, kSigmoid };

// Among equal scores the first wins.
Tensor Best(const Tensor& scores, int64_t count) {
  return scores.argsort(/*stable=*/true, -1, /*descending=*/true).narrow(-1, 0, count);
}

void CheckChoice(const Tensor& x, int64_t k, const Tensors& outs) {
  RequireArgument(k > 0 && k <= std::min<int64_t>(x.size(-1), 1024), "k is ", k, " for ",
                  x.size(-1), " experts");
  Ints shape = x.sizes().vec();
  shape.back() = k;
  for (const Tensor& out : outs) RequireShape(out, shape);
}

// A finished token goes to the expert after the last.
Launch ChooseBySoftmax(const Tensor& x, const Tensor& finished, int64_t k, bool softmax_last,
                       const Tensor& weights, const Tensor& experts) {
  CheckChoice(x, k, {weights, experts});
  if (finished.defined()) RequireShape(finished, x.sizes().slice(0, x.dim() - 1));
  return [=] {
    const Tensor scores = softmax_last ? Widened(x) : Widened(x).softmax(-1);
    const Tensor chosen = Best(scores, k), best = scores.gather(-1, chosen);
    Store(weights, softmax_last ? best.softmax(-1) : best);
    Store(experts,
          finished.defined() ? chosen.masked_fill(finished.unsqueeze(-1), x.size(-1)) : chosen);
  };
}

}  // namespace

ACLNN(aclnnMoeGatingTopKSoftmax, "ops-transformer/moe/moe_gating_top_k_softmax",
      In<kCoreFloats.Rank(2, 3)> x, In<kBool.Optional()> finished, int64_t k, Out<kSame> weights,
      Out<kI32> experts, Out<kI32> rows) {
  RequireShape(rows, experts.sizes());
  return [=, choose = ChooseBySoftmax(x, finished, k, false, weights, experts)] {
    choose();
    Store(rows, at::arange(rows.numel()).view({k, -1}).t().reshape(rows.sizes()));
  };
}

ACLNN(aclnnMoeGatingTopKSoftmaxV2, "ops-transformer/moe/moe_gating_top_k_softmax_v2",
      In<kCoreFloats.Rank(2, 3)> x, In<kBool.Optional()> finished, int64_t k, int64_t renorm,
      bool wants_softmax, Out<kSame> weights, Out<kI32> experts, Out<kF32.Optional()> softmax) {
  RequireArgument(renorm == 0 || renorm == 1, "renorm is ", renorm);
  return [=, choose = ChooseBySoftmax(x, finished, k, renorm, weights, experts)] {
    choose();
    if (wants_softmax && !renorm) Store(softmax, Widened(x).softmax(-1));
  };
}

// The bias affects which experts are chosen, but not their weights.
ACLNN(aclnnMoeGatingTopK, "ops-transformer/moe/moe_gating_top_k", In<kCoreFloats.Rank(2)> x,
      In<kSame.Optional()> bias, int64_t k, int64_t chosen_groups, int64_t groups,
      int64_t by_best_two, int64_t renorm, int64_t norm, bool wants_scores, double factor,
      double epsilon, Out<kSame> weights, Out<kI32> experts, Out<kF32> scores_out) {
  const int64_t count = x.size(1);
  RequireArgument(groups > 0 && count % groups == 0 && count / groups > 2 &&
                      (count / groups + 31) / 32 * 32 * groups <= 2048,
                  count, " experts cannot form ", groups, " groups");
  RequireArgument(
      chosen_groups > 0 && chosen_groups <= groups && k <= count / groups * chosen_groups,
      "kGroup is ", chosen_groups, " for ", groups, " groups and k ", k);
  RequireArgument(by_best_two == 0 || by_best_two == 1, "groupSelectMode is ", by_best_two);
  RequireArgument(norm == kSoftmax || norm == kSigmoid, "normType is ", norm);
  RequireArgument(renorm == 0 || (renorm == 1 && CurrentChip() == Chip::k950), "renorm is ",
                  renorm);
  CheckChoice(x, k, {weights, experts});
  if (bias.defined()) RequireShape(bias, {count});
  RequireShape(scores_out, x.sizes());
  return [=] {
    const Tensor scores = norm == kSigmoid ? Widened(x).sigmoid() : Widened(x).softmax(1);
    const Tensor biased = (bias.defined() ? scores + bias : scores).unflatten(1, {groups, -1});
    const Tensor merits = std::get<0>(biased.topk(by_best_two ? 2 : 1)).sum(2);
    const Tensor excluded =
        merits.new_ones(merits.sizes(), at::kBool).scatter(1, Best(merits, chosen_groups), false);
    const Tensor chosen = Best(biased.masked_fill(excluded.unsqueeze(2), -INFINITY).flatten(1), k);
    const Tensor best = scores.gather(1, chosen);
    Store(weights,
          factor * (norm == kSigmoid || renorm ? best / (best.sum(1, true) + epsilon) : best));
    Store(experts, chosen);
    if (wants_scores) Store(scores_out, scores);
  };
}

ACLNN(aclnnMoeGatingTopKBackward,
      Source("ops-transformer/moe/moe_gating_top_k_backward").Since(9, 1), In<kF32.Rank(2)> scores,
      In<kCoreFloats.Rank(2)> grad, In<kI32> experts, int64_t renorm, int64_t norm, double factor,
      double epsilon, Out<kCoreFloats> out) {
  RequireArgument(norm == kSigmoid || (norm == kSoftmax && CurrentChip() == Chip::k950),
                  "normType is ", norm);
  CheckChoice(scores, grad.size(1), {grad, experts});
  return Produce(out, scores.sizes(), [=] {
    const Tensor chosen = experts.to(at::kLong), best = scores.gather(1, chosen);
    Tensor of_best = Widened(grad) * factor;
    if (norm == kSigmoid || renorm) {
      const Tensor total = best.sum(1, true) + epsilon;
      of_best = (of_best - (of_best * best / total).sum(1, true)) / total;
    }
    const Tensor of_scores = scores.new_zeros(scores.sizes()).scatter_add(1, chosen, of_best);
    return norm == kSigmoid ? at::sigmoid_backward(of_scores, scores)
                            : at::_softmax_backward_data(of_scores, scores, 1, at::kFloat);
  });
}

}  // namespace emulator
