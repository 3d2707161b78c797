#include "families/sigmoid_focal_loss.h"

// clang-format off: each file builds on those above it.
#include "simd/begin.h"
namespace ascend_ops {
namespace {
#include "simd/long_sums.h"
#include "simd/exponentials.h"
#include "simd/sigmoid_focal_loss.h"
}  // namespace
}  // namespace ascend_ops
#include "simd/end.h"
// clang-format on

namespace ascend_ops {

const FocalLossKernels FocalLossKernels::THIS_WIDTH = {
    .sigmoid_focal_loss = ascend_ops::sigmoid_focal_loss,
    .sigmoid_focal_loss_backward = ascend_ops::sigmoid_focal_loss_backward,
};

}  // namespace ascend_ops
