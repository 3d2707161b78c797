#pragma once

#include "../driver.h"
#include "families/rotated_iou.h"

namespace ascend_ops {
namespace {

Buffer random_rotated_boxes(int64_t count) {
  Buffer boxes(Dtype::kFloat32, {count, 5});
  for (int64_t i = 0; i < boxes.count; ++i)
    Array(boxes).as<float>()[i] = random_bits() % 600 / (i % 5 == 4 ? 1.0f : 10.0f) - 1;
  return boxes;
}

const bool box_iou_rotated_runs = add([](Dtype, const std::string& name) {
  for (const bool paired : {false, true}) {
    Buffer rows = random_rotated_boxes(70), columns = random_rotated_boxes(paired ? 70 : 37);
    Buffer ious = paired ? Buffer(Dtype::kFloat32, {70}) : Buffer(Dtype::kFloat32, {70, 37});
    Buffer gradient(Dtype::kFloat32, {70, 5});
    const std::string kind = (paired ? "_paired" : "") + name;
    RotatedIouKernels::k16.box_iou_rotated(ious, rows, columns, paired);
    ious.print("box_iou_rotated" + kind);
    RotatedIouKernels::k16.box_iou_rotated_backward(gradient, ious, ious, rows, columns,
                                                    paired ? Divisor::kBoxes : Divisor::kUnion);
    gradient.print("box_iou_rotated_backward" + kind);
  }
});

}  // namespace
}  // namespace ascend_ops
