// Loss functions.
#include <ATen/core/Reduction.h>
#include <ATen/ops/_ctc_loss.h>
#include <ATen/ops/_ctc_loss_backward.h>
#include <ATen/ops/kl_div.h>
#include <ATen/ops/mse_loss_backward.h>
#include <ATen/ops/multilabel_margin_loss_forward.h>
#include <ATen/ops/nll_loss2d_backward.h>
#include <ATen/ops/smooth_l1_loss_backward.h>

#include <algorithm>

#include "aclnn/shapes.h"

namespace emulator {
namespace {

constexpr Allowed kClasses = (kIndex | kU8).As(at::kLong), kOptional = kCoreFloats.Optional(),
                  kLabels = kIndex | kBool | kF16 | kF32;
constexpr int64_t kBatchMean = 3;

// Returns the divisor of a reduction. Only the Kullback-Leibler calls support the batch mean.
int64_t Divisor(int64_t reduction, const Tensors& inputs, int64_t last = at::Reduction::Sum) {
  RequireArgument(reduction >= 0 && reduction <= last, "reduction is ", reduction);
  const Ints shape = BroadcastShape(inputs);
  if (reduction == at::Reduction::Mean) return c10::multiply_integers(shape);
  return reduction == kBatchMean && !shape.empty() ? shape[0] : 1;
}

// Checks the labels, since ATen indexes with them unchecked. Padding may hold any value.
Tensor CheckedLabels(const Tensor& targets, const Ints& lengths, int64_t classes) {
  const Tensor labels = targets.to(at::kLong);
  int64_t start = 0;
  for (int64_t i = 0; i < std::ssize(lengths); start += lengths[i++]) {
    const Tensor used = labels.dim() == 1 ? labels.narrow(0, start, lengths[i])
                                          : labels[i].narrow(0, 0, lengths[i]);
    Require(used.ge(0).logical_and(used.lt(classes)).all().item<bool>(), kInternalError,
            "a label of sequence ", i, " is out of range for ", classes, " classes");
  }
  return labels;
}

// An A2 pads the last dimension of logAlpha to a multiple of 8.
Tensor UnpaddedLogAlpha(const Tensor& log_alpha, const Tensor& log_probs, const Ints& lengths) {
  const int64_t states = 2 * (lengths.empty() ? 0 : std::ranges::max(lengths)) + 1;
  const int64_t width = CurrentChip() == Chip::kA2 ? (states + 7) / 8 * 8 : states;
  RequireShape(log_alpha, {std::ssize(lengths), log_probs.size(0), width});
  return log_alpha.narrow(2, 0, states);
}

// A cross entropy is minus the sum of each row's log-probabilities, weighted by these shares.
struct ClassShares {
  ClassShares(const Tensor& scores, const Tensor& target, const Tensor& weight,
              const String& reduction, int64_t ignored, double smoothing)
      : target(target),
        weight(weight),
        reduction(reduction),
        shape(scores.sizes().vec()),
        ignored(ignored),
        smoothing(smoothing) {
    RequireArgument(reduction == "none" || reduction == "mean" || reduction == "sum",
                    "reduction is ", reduction);
    RequireArgument(smoothing >= 0 && smoothing <= 1, "labelSmoothing is ", smoothing);
    RequireShape(target, {shape[0]});
    if (weight.defined()) RequireShape(weight, {shape[1]});
  }

  Tensor Compute() const {
    const Tensor counted = (target != ignored).unsqueeze(1);
    const Tensor weights =
        counted * (weight.defined() ? weight : target.new_ones({shape[1]}, at::kFloat));
    const Tensor labels = target.to(at::kLong).unsqueeze(1) * counted;
    const Tensor of_label = weights.gather(1, labels);
    const Tensor shares =
        (weights * (smoothing / shape[1])).scatter_add(1, labels, of_label * (1 - smoothing));
    return reduction == "mean" ? shares / of_label.sum() : shares;
  }

  Tensor target, weight;
  String reduction;
  Ints shape;
  int64_t ignored;
  double smoothing;
};

}  // namespace

ROW(aclnnNLLLoss, "ops-nn/loss/nll_loss", "nll_loss_forward", In<kCoreFloats.Rank(1, 2)> self,
    In<kClasses> target, In<kCoreFloats> weight, int64_t reduction, int64_t ignore_index,
    Out<kCoreFloats> out, Out<kCoreFloats> total_weight)
ROW(aclnnNLLLossBackward, "ops-nn/loss/nll_loss_grad", "nll_loss_backward",
    In<kCoreFloats> grad_output, In<kCoreFloats> self, In<kClasses> target, In<kCoreFloats> weight,
    int64_t reduction, int64_t ignore_index, In<kCoreFloats> total_weight, Out<kCoreFloats> out)
ROW(aclnnNLLLoss2d, "ops-nn/loss/nll_loss", "nll_loss2d_forward", In<kCoreFloats.Rank(4)> self,
    In<kClasses.Rank(3)> target, In<kSame.Rank(1)> weight, int64_t reduction, int64_t ignore_index,
    Out<kInexact> out, Out<kInexact> total_weight)

ACLNN(aclnnNLLLoss2dBackward, "ops-nn/loss/nll_loss_grad", In<kCoreFloats> grad,
      In<kSame.Rank(4)> self, In<kClasses.Rank(3)> target, In<kSame> weight, int64_t reduction,
      int64_t ignored, In<kSame> total_weight, Out<kSame> out) {
  return Produce(out, self.sizes(), [=] {
    return at::nll_loss2d_backward(Widened(grad), Widened(self).contiguous(), target.to(at::kLong),
                                   Widened(weight), reduction, ignored, Widened(total_weight));
  });
}

ROW(aclnnMseLoss, "ops-nn/loss/mse_loss", "mse_loss", In<kCoreFloats> self, In<kCoreFloats> target,
    int64_t reduction, Out<kCoreFloats> out)

ACLNN(aclnnMseLossBackward, "ops-nn/loss/mse_loss_grad_v2", In<kCoreFloats> grad, In<kSame> self,
      In<kSame> target, int64_t reduction, Out<kCoreFloats> out) {
  return Elementwise(out, {grad, self, target}, [=] {
    return at::mse_loss_backward(Widened(grad), Widened(self), Widened(target), reduction);
  });
}

ROW(aclnnL1Loss, "ops-nn/loss/lp_loss", "l1_loss", In<kCoreFloats | kI64> self,
    In<kCoreFloats | kI64> target, int64_t reduction, Out<kAny> out)

ACLNN(aclnnL1LossBackward, "ops-nn/loss/l1_loss_grad", In<kCoreFloats> grad,
      In<kCoreFloats | kI64> self, In<kCoreFloats | kI64> target, int64_t reduction,
      Out<kInexact> out) {
  const int64_t divisor = Divisor(reduction, {self, target});
  return Elementwise(out, {grad, self, target},
                     [=] { return Widened(self).sub(target).sign().mul(grad).div(divisor); });
}

ROW(aclnnSmoothL1Loss, "ops-nn/loss/smooth_l1_loss_v2", "smooth_l1_loss", In<kCoreFloats> self,
    In<kCoreFloats> target, int64_t reduction, float beta, Out<kCoreFloats> out)

ACLNN(aclnnSmoothL1LossBackward, "ops-nn/loss/smooth_l1_loss_grad_v2", In<kCoreFloats> grad,
      In<kCoreFloats> self, In<kCoreFloats> target, int64_t reduction, float beta,
      Out<kCoreFloats> out) {
  return Elementwise(out, {grad, self, target}, [=] {
    return at::smooth_l1_loss_backward(Widened(grad), Widened(self), Widened(target), reduction,
                                       beta);
  });
}

ROW(aclnnBinaryCrossEntropy, "ops-nn/loss/binary_cross_entropy", "binary_cross_entropy",
    In<kCoreFloats> self, In<kSame> target, In<kSame.Optional()> weight, int64_t reduction,
    Out<kSame> out)
ROW(aclnnBinaryCrossEntropyBackward, "ops-nn/loss/binary_cross_entropy_grad",
    "binary_cross_entropy_backward", In<kCoreFloats> grad_output, In<kCoreFloats> self,
    In<kCoreFloats> target, In<kOptional> weight, int64_t reduction, Out<kCoreFloats> out)
ROW(aclnnBinaryCrossEntropyWithLogits, "ops-nn/loss/sigmoid_cross_entropy_with_logits_v2",
    "binary_cross_entropy_with_logits", In<kCoreFloats> self, In<kCoreFloats> target,
    In<kReals.Optional()> weight, In<kReals.Optional()> pos_weight, int64_t reduction,
    Out<kCoreFloats> out)

ACLNN(aclnnBinaryCrossEntropyWithLogitsBackward,
      "ops-nn/loss/sigmoid_cross_entropy_with_logits_grad_v2", In<kCoreFloats> grad,
      In<kCoreFloats> self, In<kCoreFloats> target, In<kOptional> weight,
      In<kOptional> positive_weight, int64_t reduction, Out<kCoreFloats> out) {
  RequireShape(target, self.sizes());
  const int64_t divisor = Divisor(reduction, {self});
  return Produce(out, self.sizes(), [=] {
    const Tensor wide = Widened(target);
    const Tensor positive = positive_weight.defined() ? wide.mul(positive_weight) : wide;
    const Tensor slope = positive.add(1).sub(wide).mul(Widened(self).sigmoid()).sub(positive);
    return (weight.defined() ? slope.mul(weight) : slope).mul(grad).div(divisor);
  });
}

ACLNN(aclnnKlDiv, "ops-math/math/kl_div_v2", In<kCoreFloats> self, In<kCoreFloats> target,
      int64_t reduction, bool log_target, Out<kCoreFloats> out) {
  const int64_t divisor = Divisor(reduction, {self, target}, kBatchMean);
  return [=] {
    const Tensor terms =
        at::kl_div(Widened(self), Widened(target), at::Reduction::None, log_target);
    Store(out, reduction == at::Reduction::None ? terms : terms.sum().div(divisor));
  };
}

ACLNN(aclnnKlDivBackward, "ops-nn/loss/kl_div_loss_grad", In<kCoreFloats> grad,
      In<kCoreFloats> self, In<kCoreFloats> target, int64_t reduction, bool log_target,
      Out<kCoreFloats> out) {
  const int64_t divisor = Divisor(reduction, {self, target}, kBatchMean);
  return Produce(out, self.sizes(), [=] {
    const Tensor wide = Widened(target).expand(BroadcastShape({self, target}));
    return (log_target ? wide.exp() : wide).mul(grad).div(-divisor).sum_to_size(self.sizes());
  });
}

ACLNN(aclnnKlDivTargetBackward, Source("ops-nn/loss/kl_div_target_loss_grad").Since(9, 0),
      In<kCoreFloats> grad, In<kCoreFloats> self, In<kCoreFloats> target, int64_t reduction,
      bool log_target, Out<kCoreFloats> out) {
  const int64_t divisor = Divisor(reduction, {self, target}, kBatchMean);
  return Produce(out, target.sizes(), [=] {
    const Tensor wide = Widened(target);
    // CANN divides the target by itself, so a target of zero gives NaN.
    const Tensor slope = log_target ? wide.sub(self).add(1).mul(wide.exp())
                                    : wide.log().sub(self).add(wide.div(wide));
    return slope.mul(grad).div(divisor).sum_to_size(target.sizes());
  });
}

ROW(aclnnSoftMarginLoss, "ops-nn/loss/soft_margin_loss", "soft_margin_loss", In<kCoreFloats> self,
    In<kCoreFloats> target, int64_t reduction, Out<kCoreFloats> out)
ROW(aclnnSoftMarginLossBackward, "ops-nn/loss/soft_margin_loss_grad", "soft_margin_loss_backward",
    In<kCoreFloats> grad_output, In<kCoreFloats> self, In<kCoreFloats> target, int64_t reduction,
    Out<kCoreFloats> out)

ACLNN(aclnnMultilabelMarginLoss, "ops-nn/loss/multilabel_margin_loss",
      In<kCoreFloats.Rank(0, 2)> self, In<kIndex.Rank(0, 2)> target, int64_t reduction,
      Out<kSame.Rank(0, 1)> out, Out<kSame> is_target) {
  // An empty batch leaves even a reduced loss unwritten.
  if (self.dim() == 2 && self.size(0) == 0) return [] {};
  return [=] {
    const auto [loss, marks] =
        at::multilabel_margin_loss_forward(Widened(self), target.to(at::kLong), reduction);
    Store(out, loss);
    Store(is_target, marks);
  };
}

ACLNN(aclnnCtcLoss, "ops-nn/loss/ctc_loss_v2", In<kFloats.Rank(2, 3)> log_probs,
      In<kLabels.Rank(1, 2)> targets, Ints input_lengths, Ints target_lengths, int64_t blank,
      bool zero_infinity, Out<kSame> out, Out<kSame> log_alpha) {
  const Tensor unpadded = UnpaddedLogAlpha(log_alpha, log_probs, target_lengths);
  const Tensor batched = log_probs.dim() == 2 ? log_probs.unsqueeze(1) : Tensor(log_probs);
  return [=] {
    const auto [loss, alpha] =
        at::_ctc_loss(Widened(batched), CheckedLabels(targets, target_lengths, batched.size(2)),
                      input_lengths, target_lengths, blank, zero_infinity);
    Store(out, loss);
    Store(unpadded, alpha);
  };
}

ACLNN(aclnnCtcLossBackward, "ops-nn/loss/ctc_loss_v2_grad", In<kFloats.Rank(1)> grad,
      In<kSame.Rank(3)> log_probs, In<kLabels.Rank(1, 2)> targets, Ints input_lengths,
      Ints target_lengths, In<kSame.Rank(1)> loss, In<kSame.Rank(3)> log_alpha, int64_t blank,
      bool zero_infinity, Out<kSame> out) {
  const Tensor unpadded = UnpaddedLogAlpha(log_alpha, log_probs, target_lengths);
  return Produce(out, log_probs.sizes(), [=] {
    return at::_ctc_loss_backward(Widened(grad), Widened(log_probs),
                                  CheckedLabels(targets, target_lengths, log_probs.size(2)),
                                  input_lengths, target_lengths, Widened(loss),
                                  Widened(unpadded).contiguous(), blank, zero_infinity);
  });
}

// As in CANN, the arguments and outputs for the z-loss have no effect.
ACLNN(aclnnCrossEntropyLoss, "ops-nn/loss/cross_entropy_loss", In<kCoreFloats.Rank(2)> scores,
      In<kIndex> target, In<kF32.Optional()> weight, String reduction, int64_t ignored,
      double smoothing, double, bool, Out<kSame> loss, Out<kSame> log_probs, Out<kSame>,
      Out<kSame>) {
  const ClassShares classes(scores, target, weight, reduction, ignored, smoothing);
  RequireShape(loss, {reduction == "none" ? scores.size(0) : 1});
  RequireShape(log_probs, scores.sizes());
  return [=] {
    const Tensor logs = Widened(scores).log_softmax(1), shares = classes.Compute();
    const Tensor losses = -(logs.masked_fill(shares == 0, 0) * shares).sum(1);
    Store(log_probs, logs);
    Store(loss, reduction == "none" ? losses : losses.sum());
  };
}

ACLNN(aclnnCrossEntropyLossGrad, "ops-nn/loss/cross_entropy_loss_grad",
      In<kCoreFloats.Rank(0, 1)> grad, In<kSame.Rank(2)> log_probs, In<kI64> target,
      In<kF32.Optional()> weight, In<kSame.Optional()>, In<kSame.Optional()>, String reduction,
      int64_t ignored, double smoothing, double, Out<kSame> out) {
  const ClassShares classes(log_probs, target, weight, reduction, ignored, smoothing);
  return Produce(out, log_probs.sizes(), [=] {
    const Tensor shares = classes.Compute() * grad.reshape({-1, 1});
    return Widened(log_probs).exp() * shares.sum(1, true) - shares;
  });
}

}  // namespace emulator
