#include "families/soft_nms.h"

#include <cmath>
#include <limits>

#include "bindings/arguments.h"
#include "bindings/errors.h"

namespace ascend_ops {
namespace {

int64_t soft_nms(int64_t width, Tensor taken, Tensor final_scores, Tensor boxes, Tensor scores,
                 bool is_gaussian, double iou_threshold, double sigma, double min_score) {
  constexpr const char* op = "soft_nms";
  const Array rows =
      Argument(op, "boxes", boxes).dtype({Dtype::kFloat32, Dtype::kFloat64}).shape({kAnySize, 4});
  const int64_t count = rows.sizes[0];
  // The kernel counts the remaining boxes by comparing scores, so scores must stay finite.
  using Limits = std::numeric_limits<float>;
  if (!(std::abs(min_score) <= Limits::max()) || (is_gaussian && !(sigma >= Limits::min())))
    throw std::invalid_argument("soft_nms: min_score must be finite and sigma positive in float32");
  return kernels_of_width<SoftNmsKernels>(width).soft_nms(
      Argument::output(op, "taken", taken).dtype({Dtype::kInt64}).shape({count}).contiguous(),
      Argument::output(op, "final_scores", final_scores)
          .dtype({rows.dtype})
          .shape({count})
          .contiguous(),
      rows, Argument(op, "scores", scores).dtype({rows.dtype}).shape({count}),
      {is_gaussian, iou_threshold, sigma, min_score});
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(ascend_ops_cpu, m) {
  m.def(
      "soft_nms(int width, Tensor(a!) taken, Tensor(b!) final_scores, Tensor boxes, Tensor scores, "
      "bool is_gaussian, float iou_threshold, float sigma, float min_score) -> int");
}

STABLE_TORCH_LIBRARY_IMPL(ascend_ops_cpu, CPU, m) { m.impl("soft_nms", boxed<&soft_nms>); }

}  // namespace ascend_ops
