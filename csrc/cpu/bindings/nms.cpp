#include <optional>

#include "bindings/arguments.h"
#include "bindings/errors.h"
#include "families/boxes.h"

namespace ascend_ops {
namespace {

// `kColumns` is 4 for upright boxes, and 5 for rotated boxes.
template <int kColumns>
int64_t nms(int64_t width, Tensor kept, Tensor boxes, Tensor scores, std::optional<Tensor> idxs,
            double threshold) {
  constexpr const char* op = kColumns == 4 ? "nms" : "nms_rotated";
  const Array rows = Argument(op, "boxes", boxes)
                         .dtype({Dtype::kFloat32, Dtype::kFloat64})
                         .shape({kAnySize, kColumns});
  const int64_t count = rows.sizes[0];
  std::optional<Array> categories;
  if (idxs) categories = Argument(op, "idxs", *idxs).dtype({Dtype::kInt64}).shape({count});
  const auto& kernels = kernels_of_width<BoxKernels>(width);
  return (kColumns == 4 ? kernels.nms : kernels.nms_rotated)(
      Argument::output(op, "kept", kept).dtype({Dtype::kInt64}).shape({kAnySize}).contiguous(),
      rows, Argument(op, "scores", scores).floating().shape({count}),
      categories ? &*categories : nullptr, threshold);
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(ascend_ops_cpu, m) {
  m.def(
      "nms(int width, Tensor(a!) kept, Tensor boxes, Tensor scores, Tensor? idxs, float threshold) "
      "-> int");
  m.def(
      "nms_rotated(int width, Tensor(a!) kept, Tensor boxes, Tensor scores, Tensor? idxs, "
      "float threshold) -> int");
}

STABLE_TORCH_LIBRARY_IMPL(ascend_ops_cpu, CPU, m) {
  m.impl("nms", boxed<&nms<4>>);
  m.impl("nms_rotated", boxed<&nms<5>>);
}

}  // namespace ascend_ops
