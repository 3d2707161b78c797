#include <optional>

#include "bindings/arguments.h"

namespace ascend_ops {
namespace {

int64_t nms(int64_t width, Tensor kept, Tensor boxes, Tensor scores, std::optional<Tensor> idxs,
            double threshold) {
  constexpr const char* op = "nms";
  const Array corners =
      Argument(op, "boxes", boxes).dtype({Dtype::kFloat32, Dtype::kFloat64}).shape({kAnySize, 4});
  const int64_t count = corners.sizes[0];
  std::optional<Array> categories;
  if (idxs) categories = Argument(op, "idxs", *idxs).dtype({Dtype::kInt64}).shape({count});
  return kernels_of_width(width).nms(
      Argument::output(op, "kept", kept).dtype({Dtype::kInt64}).shape({kAnySize}).contiguous(),
      corners, Argument(op, "scores", scores).floating().shape({count}),
      categories ? &*categories : nullptr, threshold);
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(ascend_ops_cpu, m) {
  m.def(
      "nms(int width, Tensor(a!) kept, Tensor boxes, Tensor scores, Tensor? idxs, float threshold) "
      "-> int");
}

STABLE_TORCH_LIBRARY_IMPL(ascend_ops_cpu, CPU, m) { m.impl("nms", TORCH_BOX(&nms)); }

}  // namespace ascend_ops
