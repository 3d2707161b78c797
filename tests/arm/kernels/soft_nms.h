#include "../driver.h"
#include "families/soft_nms.h"

namespace ascend_ops {
namespace {

const bool soft_nms_runs = add([](Dtype dtype, const std::string& name) {
  if (item_size(dtype) == 2) return;
  Buffer corners = random_boxes(1500, 4), boxes(dtype, corners.sizes);
  if (dtype == Dtype::kFloat32) boxes = corners;
  if (dtype == Dtype::kFloat64)
    std::copy_n(Array(corners).as<float>(), corners.count, Array(boxes).as<double>());
  for (const bool is_gaussian : {false, true}) {
    Buffer taken(Dtype::kInt64, {1500}), final_scores(dtype, {1500});
    SoftNmsKernels::k16.soft_nms(taken, final_scores, boxes, Buffer(dtype, {1500}).randomize(),
                                 {is_gaussian, 0.3, 0.5, 1e-3});
    taken.print("soft_nms" + name);
    final_scores.print("soft_nms_scores" + name);
  }
});

}  // namespace
}  // namespace ascend_ops
