#include "../driver.h"
#include "families/sigmoid_focal_loss.h"

namespace ascend_ops {
namespace {

// NEON fuses multiply-adds and SSE2 cannot, so only the upper half of a wide result is compared.
void print_upper_half(Buffer values, const std::string& name) {
  const int size = item_size(values.dtype);
  for (int64_t i = 0; size > 2 && i < values.count; ++i)
    std::memset(&values.bytes[i * size], 0, size / 2);
  values.print(name);
}

const bool focal_loss_runs = add([](Dtype dtype, const std::string& name) {
  Buffer inputs = Buffer(dtype, {5, 7}).randomize(), grad = Buffer(inputs).randomize();
  Buffer labels(Dtype::kInt64, {5}), out = inputs;
  for (int row = 0; row < 5; ++row) labels.set_bits(row, random_bits() % 8);
  for (const double gamma : {2.0, 1.5}) {
    const FocalLoss loss{inputs, labels, 0.75, 0.25, gamma};
    FocalLossKernels::k16.sigmoid_focal_loss(out, loss, 1);
    print_upper_half(out, "sigmoid_focal_loss" + name);
    FocalLossKernels::k16.sigmoid_focal_loss_backward(out, grad, loss, false);
    print_upper_half(out, "sigmoid_focal_loss_backward" + name);
  }
});

}  // namespace
}  // namespace ascend_ops
