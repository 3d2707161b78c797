// sigmoid_focal_loss and its gradients. Each returns false, and does nothing, if a label is bad.
#include "families/sigmoid_focal_loss.h"

#include <algorithm>

#include "bindings/arguments.h"
#include "bindings/errors.h"

namespace ascend_ops {
namespace {

// Checks that `argument` has the Compute type and shape of `inputs`, or is 0-d if that is allowed.
Array like(const Array& inputs, const Argument& argument, bool may_be_scalar = false) {
  const Array array = inputs.dtype == Dtype::kFloat64
                          ? argument.dtype({Dtype::kFloat64})
                          : argument.dtype({Dtype::kFloat16, Dtype::kBFloat16, Dtype::kFloat32});
  return may_be_scalar && array.sizes.empty() ? array : argument.shape(inputs.sizes).contiguous();
}

FocalLoss checked(const char* op, const Tensor& input_tensor, const Tensor& target_tensor,
                  double negative_weight, double positive_weight, double gamma) {
  const Argument logits(op, "inputs", input_tensor), truth(op, "targets", target_tensor);
  const Array inputs = logits.floating().contiguous(), targets = truth.contiguous();
  if (targets.dtype == Dtype::kInt64) {
    logits.require(!inputs.sizes.empty(), "have classes");
    truth.shape(inputs.sizes.first(inputs.sizes.size() - 1));
  } else {
    like(inputs, truth);
  }
  return {inputs, targets, negative_weight, positive_weight, gamma};
}

bool has_bad_label(const FocalLoss& loss) {
  if (loss.targets.dtype != Dtype::kInt64) return false;
  const std::span labels(loss.targets.as<uint64_t>(), loss.targets.numel());
  const uint64_t background = loss.inputs.sizes.back();
  return std::ranges::any_of(labels, [&](uint64_t label) { return label > background; });
}

bool sigmoid_focal_loss(int64_t width, Tensor out, Tensor inputs, Tensor targets,
                        double negative_weight, double positive_weight, double gamma, bool mean) {
  constexpr const char* op = "sigmoid_focal_loss";
  const FocalLoss loss = checked(op, inputs, targets, negative_weight, positive_weight, gamma);
  const Array result = like(loss.inputs, Argument::output(op, "out", out), true);
  if (has_bad_label(loss)) return false;
  kernels_of_width<FocalLossKernels>(width).sigmoid_focal_loss(result, loss,
                                                               mean ? loss.inputs.numel() : 1);
  return true;
}

bool sigmoid_focal_loss_backward(int64_t width, Tensor out, Tensor grad, Tensor inputs,
                                 Tensor targets, double negative_weight, double positive_weight,
                                 double gamma, bool of_targets) {
  constexpr const char* op = "sigmoid_focal_loss_backward";
  const FocalLoss loss = checked(op, inputs, targets, negative_weight, positive_weight, gamma);
  const Array result = like(loss.inputs, Argument::output(op, "out", out));
  const Array scale = like(loss.inputs, {op, "grad", grad}, true);
  if (has_bad_label(loss)) return false;
  kernels_of_width<FocalLossKernels>(width).sigmoid_focal_loss_backward(result, scale, loss,
                                                                        of_targets);
  return true;
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(ascend_ops_cpu, m) {
  m.def(
      "sigmoid_focal_loss(int width, Tensor(a!) out, Tensor inputs, Tensor targets, float "
      "negative_weight, float positive_weight, float gamma, bool mean) -> bool");
  m.def(
      "sigmoid_focal_loss_backward(int width, Tensor(a!) out, Tensor grad, Tensor inputs, Tensor "
      "targets, float negative_weight, float positive_weight, float gamma, bool of_targets) -> "
      "bool");
}

STABLE_TORCH_LIBRARY_IMPL(ascend_ops_cpu, CPU, m) {
  m.impl("sigmoid_focal_loss", boxed<&sigmoid_focal_loss>);
  m.impl("sigmoid_focal_loss_backward", boxed<&sigmoid_focal_loss_backward>);
}

}  // namespace ascend_ops
