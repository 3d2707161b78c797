// Fused optimizer steps, and loss scaling.

#include <cmath>

#include "aclnn/calls/lists.h"

namespace emulator {
namespace {

void RequireOneValue(const Tensor& tensor, const char* name) {
  RequireArgument(!tensor.defined() || tensor.numel() == 1, name, " must hold one value");
}

// Returns the gradient for the step. `grad` is unscaled in place, as torch's fused optimizers do.
Tensor Descent(const Tensor& grad, const Tensor& scale, bool maximize) {
  Tensor wide = Widened(grad);
  if (scale.defined()) Store(grad, wide = wide / scale.item());
  return maximize ? -wide : wide;
}

struct Adam {
  double lr, beta1, beta2, epsilon;

  // Updates the moments and returns the amount to subtract. `largest` is defined only for AMSGrad.
  Tensor Step(const Tensor& grad, const Tensor& mean, const Tensor& square, const Tensor& largest,
              double step) const {
    const Tensor first = Widened(mean) * beta1 + grad * (1 - beta1);
    Tensor second = Widened(square) * beta2 + grad.square() * (1 - beta2);
    Store(mean, first);
    Store(square, second);
    if (largest.defined()) Store(largest, second = second.maximum(largest));
    const Tensor deviation = (second / (1 - std::pow(beta2, step))).sqrt();
    return first * (lr / (1 - std::pow(beta1, step))) / (deviation + epsilon);
  }
};

}  // namespace

ACLNN(aclnnApplyAdamWV2, "ops-nn/optim/apply_adam_w_v2", InOut<kCoreFloats> var, InOut<kSame> m,
      InOut<kSame> v, InOut<kCoreFloats.Optional()> max_grad_norm, In<kCoreFloats> grad,
      In<kF32 | kI64> steps_taken, float lr, float beta1, float beta2, float weight_decay,
      float eps, bool amsgrad, bool maximize) {
  Require(!amsgrad || max_grad_norm.defined(), kNullArgument, "amsgrad needs maxGradNorm");
  const Tensor largest = amsgrad ? Tensor(max_grad_norm) : Tensor();
  RequireAlike({{var}, {m}, {v}, {grad}, {amsgrad ? largest : var}});
  RequireOneValue(steps_taken, "step");
  return [=] {
    const Tensor change = Adam{lr, beta1, beta2, eps}.Step(Descent(grad, {}, maximize), m, v,
                                                           largest, steps_taken.item<double>() + 1);
    Store(var, Widened(var) * (1 - lr * weight_decay) - change);
  };
}

ACLNN(aclnnFusedAdam, Only950("ops-nn/optim/fused_adam").Since(9, 1), InOutList<kCoreFloats> params,
      InOutList<kSame> grads, InOutList<kSame> exp_avgs, InOutList<kSame> exp_avg_sqs,
      InOutList<kSame.Optional()> max_exp_avg_sqs, InList<kF32 | kI64> steps_taken,
      In<kF32.Optional()> grad_scale, In<kF32.Optional()> found_inf, double lr, double beta1,
      double beta2, double weight_decay, double eps, bool amsgrad, bool maximize) {
  RequireOneDtype(params);
  RequireAlike({params, grads, exp_avgs, exp_avg_sqs});
  if (amsgrad) RequireAlike({params, max_exp_avg_sqs});
  RequireArgument(steps_taken.size() == params.size(), "the lists differ in length");
  return [=] {
    if (found_inf.defined() && found_inf.item<float>() == 1) return;
    for (size_t i = 0; i < params.size(); ++i) {
      const Tensor param = Widened(params[i]);
      const Tensor grad = Descent(grads[i], grad_scale, maximize) + param * weight_decay;
      const Tensor change = Adam{lr, beta1, beta2, eps}.Step(
          grad, exp_avgs[i], exp_avg_sqs[i], amsgrad ? max_exp_avg_sqs[i] : Tensor(),
          steps_taken[i].item<double>() + 1);
      Store(params[i], param - change);
    }
  };
}

ACLNN(aclnnFusedSgd, Source("ops-nn/optim/fused_sgd").Since(9, 1), InOutList<kCoreFloats> params,
      InOutList<kSame> grads, InOutList<kSame.Optional()> buffers,
      In<kCoreFloats.Optional()> grad_scale, float weight_decay, float momentum, float lr,
      float dampening, bool nesterov, bool maximize, bool is_first_step) {
  RequireOneDtype(params);
  RequireAlike({params, grads});
  if (!buffers.empty()) RequireAlike({params, buffers});
  RequireOneValue(grad_scale, "gradScale");
  RequireArgument(std::min({weight_decay, momentum, lr, dampening}) >= 0,
                  "weightDecay, momentum, lr and dampening cannot be negative");
  return [=] {
    for (size_t i = 0; i < params.size(); ++i) {
      const Tensor param = Widened(params[i]);
      Tensor grad = Descent(grads[i], grad_scale, maximize) + param * weight_decay;
      if (!buffers.empty()) {
        const Tensor velocity =
            is_first_step ? grad : Widened(buffers[i]) * momentum + grad * (1 - dampening);
        Store(buffers[i], velocity);
        grad = nesterov ? grad + velocity * momentum : velocity;
      }
      Store(params[i], param - grad * lr);
    }
  };
}

ACLNN(aclnnForeachNonFiniteCheckAndUnscale, "ops-nn/foreach/foreach_non_finite_check_and_unscale",
      InOutList<kCoreFloats> scaled_grads, InOut<kF32> found_inf, In<kF32> inv_scale) {
  RequireOneDtype(scaled_grads);
  RequireArgument(scaled_grads.size() <= 256, "the list holds more than 256 tensors");
  RequireOneValue(found_inf, "foundInf");
  RequireOneValue(inv_scale, "invScale");
  return [=] {
    for (const Tensor& grad : scaled_grads) {
      if (!grad.isfinite().all().item<bool>()) found_inf.fill_(1);
      Store(grad, Widened(grad) * inv_scale.item());
    }
  };
}

ACLNN(aclnnAmpUpdateScale, "ops-math/math/amp_update_scale", In<kCoreFloats.Rank(0, 1)> scale,
      In<kI32.Rank(0, 1)> growth_tracker, In<kSame.Rank(0, 1)> found_inf, double growth_factor,
      double backoff_factor, int64_t growth_interval, Out<kSame> updated_scale,
      Out<kI32> updated_growth_tracker) {
  RequireOneValue(scale, "currentScale");
  RequireOneValue(growth_tracker, "growthTracker");
  RequireOneValue(found_inf, "foundInf");
  RequireArgument(growth_interval >= 1 && growth_interval <= INT32_MAX, "growthInterval is ",
                  growth_interval);
  return [=] {
    const bool overflowed = found_inf.item<float>() != 0;
    const int64_t good_steps = overflowed ? 0 : growth_tracker.item<int64_t>() + 1;
    const bool grows = good_steps == growth_interval;
    const Tensor next = scale * (overflowed ? backoff_factor : grows ? growth_factor : 1);
    Store(updated_scale, next.where(next.isfinite(), scale));
    updated_growth_tracker.fill_(grows ? 0 : good_steps);
  };
}

}  // namespace emulator
