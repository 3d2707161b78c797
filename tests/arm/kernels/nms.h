#include "../driver.h"
#include "families/boxes.h"

namespace ascend_ops {
namespace {

const bool nms_runs = add([](Dtype dtype, const std::string& name) {
  Buffer kept(Dtype::kInt64, {1500}), boxes = random_boxes(1500, 4);  // several leaves
  BoxKernels::k16.nms(kept, boxes, Buffer(dtype, {1500}).randomize(), nullptr, 0.5);
  kept.print("nms" + name);
});

}  // namespace
}  // namespace ascend_ops
