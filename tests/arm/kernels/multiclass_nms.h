#include "../driver.h"
#include "families/boxes.h"

namespace ascend_ops {
namespace {

const bool multiclass_nms_runs = add([](Dtype dtype, const std::string& name) {
  Buffer boxes = random_boxes(2 * 90 * 21, 4), scores(dtype, {2, 90, 21});
  boxes.sizes = {2, 90, 21, 4}, boxes.strides = {90 * 21 * 4, 21 * 4, 4, 1};
  scores.randomize().sizes[2] = boxes.sizes[2] = 19;  // which leaves a gap after each row
  Buffer indices(Dtype::kInt64, {2, 70}), labels = indices, counts(Dtype::kInt64, {2});
  Buffer kept_boxes(Dtype::kFloat32, {2, 70, 4}), kept_scores(dtype, {2, 70});
  BoxKernels::k16.padded_nms({indices, counts, {{kept_boxes, kept_scores, labels}}},
                             {boxes, scores, nullptr, 0.1, 0.3, 500, 20});
  for (const Buffer* result : {&indices, &labels, &kept_boxes, &kept_scores})
    result->print("multiclass_nms" + name);
});

}  // namespace
}  // namespace ascend_ops
