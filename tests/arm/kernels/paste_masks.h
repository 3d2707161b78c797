#include "../driver.h"
#include "families/paste_masks.h"

namespace ascend_ops {
namespace {

const bool paste_masks_runs = add([](Dtype dtype, const std::string& name) {
  Buffer masks = Buffer(dtype, {9, 1, 7, 7}).randomize(), boxes = random_boxes(9, 4);
  Buffer images = Buffer(dtype, {9, 1, 50, 61}), grad = Buffer(images).randomize();
  PasteKernels::k16.paste_masks(images, masks, boxes, 1);
  images.print("paste_masks" + name);
  PasteKernels::k16.paste_masks_backward(masks, grad, boxes, 1);
  masks.print("paste_masks_backward" + name);
});

}  // namespace
}  // namespace ascend_ops
