#include "bindings/arguments.h"
#include "bindings/errors.h"
#include "families/rotated_iou.h"

namespace ascend_ops {
namespace {

// The two lists of boxes of a call.
struct BoxLists {
  BoxLists(const Argument& first, const Argument& second, bool paired)
      : rows(first.dtype({Dtype::kFloat32, Dtype::kFloat64}).shape({kAnySize, 5})),
        columns(second.dtype({rows.dtype}).shape({paired ? rows.sizes[0] : kAnySize, 5})),
        paired(paired) {}

  const Argument& for_each_pair(const Argument& values) const {
    values.dtype({rows.dtype});
    return paired ? values.shape({rows.sizes[0]}) : values.shape({rows.sizes[0], columns.sizes[0]});
  }

  const Array rows, columns;
  const bool paired;
};

void box_iou_rotated(int64_t width, Tensor out, Tensor boxes1, Tensor boxes2, bool paired,
                     bool is_iof) {
  constexpr const char* op = "box_iou_rotated";
  const BoxLists lists(Argument(op, "boxes1", boxes1), Argument(op, "boxes2", boxes2), paired);
  kernels_of_width<RotatedIouKernels>(width).box_iou_rotated(
      lists.for_each_pair(Argument::output(op, "out", out)).contiguous(), lists.rows, lists.columns,
      is_iof);
}

void box_iou_rotated_backward(int64_t width, Tensor out, Tensor grad, Tensor ious, Tensor boxes,
                              Tensor others, bool paired, int64_t divisor) {
  constexpr const char* op = "box_iou_rotated_backward";
  const BoxLists lists(Argument(op, "boxes", boxes), Argument(op, "others", others), paired);
  if (divisor < 0 || divisor > static_cast<int64_t>(Divisor::kOthers))
    throw std::invalid_argument("box_iou_rotated_backward: divisor must be 0, 1 or 2");
  kernels_of_width<RotatedIouKernels>(width).box_iou_rotated_backward(
      Argument::output(op, "out", out)
          .dtype({lists.rows.dtype})
          .shape(lists.rows.sizes)
          .contiguous(),
      lists.for_each_pair(Argument(op, "grad", grad)),
      lists.for_each_pair(Argument(op, "ious", ious)), lists.rows, lists.columns,
      static_cast<Divisor>(divisor));
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(ascend_ops_cpu, m) {
  m.def(
      "box_iou_rotated(int width, Tensor(a!) out, Tensor boxes1, Tensor boxes2, bool paired, "
      "bool is_iof) -> ()");
  m.def(
      "box_iou_rotated_backward(int width, Tensor(a!) out, Tensor grad, Tensor ious, Tensor boxes, "
      "Tensor others, bool paired, int divisor) -> ()");
}

STABLE_TORCH_LIBRARY_IMPL(ascend_ops_cpu, CPU, m) {
  m.impl("box_iou_rotated", boxed<&box_iou_rotated>);
  m.impl("box_iou_rotated_backward", boxed<&box_iou_rotated_backward>);
}

}  // namespace ascend_ops
