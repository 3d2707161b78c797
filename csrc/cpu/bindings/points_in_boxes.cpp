// points_in_boxes.
#include "families/points_in_boxes.h"

#include "bindings/arguments.h"
#include "bindings/errors.h"

namespace ascend_ops {
namespace {

void points_in_boxes(int64_t width, Tensor out, Tensor points, Tensor boxes, bool first) {
  constexpr const char* op = "points_in_boxes";
  const Array xyz = Argument(op, "points", points)
                        .dtype({Dtype::kFloat32, Dtype::kFloat64})
                        .shape({kAnySize, kAnySize, 3});
  const int64_t clouds = xyz.sizes[0], count = xyz.sizes[1];
  const Array rows = Argument(op, "boxes", boxes).dtype({xyz.dtype}).shape({clouds, kAnySize, 7});
  const Argument result = Argument::output(op, "out", out).contiguous();
  const auto& kernels = kernels_of_width<PointsInBoxesKernels>(width);
  if (first) {
    const Array firsts = result.dtype({Dtype::kInt64}).shape({clouds, count});
    kernels.first_boxes(firsts.as<int64_t>(), xyz, rows);
  } else {
    const Array inside = result.dtype({Dtype::kBool}).shape({clouds, count, rows.sizes[1]});
    kernels.all_boxes(inside.as<uint8_t>(), xyz, rows);
  }
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(ascend_ops_cpu, m) {
  m.def(
      "points_in_boxes(int width, Tensor(a!) out, Tensor points, Tensor boxes, bool first) -> ()");
}

STABLE_TORCH_LIBRARY_IMPL(ascend_ops_cpu, CPU, m) {
  m.impl("points_in_boxes", boxed<&points_in_boxes>);
}

}  // namespace ascend_ops
