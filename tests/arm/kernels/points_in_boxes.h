#include "../driver.h"
#include "families/points_in_boxes.h"

namespace ascend_ops {
namespace {

const bool points_in_boxes_runs = add([](Dtype dtype, const std::string& name) {
  if (item_size(dtype) == 2) return;
  Buffer points = Buffer(dtype, {2, 300, 3}).randomize();
  Buffer boxes = Buffer(dtype, {2, 70, 7}).randomize();
  Buffer inside(Dtype::kInt32, {2 * 300 * 70 / 4}), firsts(Dtype::kInt64, {2, 300});
  PointsInBoxesKernels::k16.all_boxes(Array(inside).as<uint8_t>(), points, boxes);
  inside.print("all_boxes" + name);
  PointsInBoxesKernels::k16.first_boxes(Array(firsts).as<int64_t>(), points, boxes);
  firsts.print("first_boxes" + name);
});

}  // namespace
}  // namespace ascend_ops
