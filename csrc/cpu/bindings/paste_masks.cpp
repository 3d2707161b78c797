// paste_masks and its gradient.
#include "families/paste_masks.h"

#include <algorithm>

#include "bindings/arguments.h"
#include "bindings/errors.h"

namespace ascend_ops {
namespace {

constexpr int64_t kMaxImageSide = 1 << 22, kMaxMaskSide = 1 << 14;

Array with_sides(const Argument& argument, int64_t count, int64_t least, int64_t most) {
  const Array maps = argument.floating().shape({count, 1, kAnySize, kAnySize});
  const auto [shorter, longer] = std::minmax(maps.sizes[2], maps.sizes[3]);
  return argument.require(shorter >= least && longer <= most, "have sides within the limits");
}

// The tensors of either kernel, checked against each other.
struct Pasting {
  Array images, masks, boxes;

  Pasting(const Argument& image_argument, const Argument& mask_argument,
          const Argument& box_argument, int64_t padding) {
    boxes = box_argument.dtype({Dtype::kFloat32, Dtype::kFloat64}).shape({kAnySize, 4});
    masks = with_sides(mask_argument, boxes.sizes[0], 1, kMaxMaskSide);
    images = with_sides(image_argument.dtype({masks.dtype}), boxes.sizes[0], 0, kMaxImageSide);
    mask_argument.require(padding >= 0 && padding <= kMaxMaskSide, "have a padding of 0 to 2^14");
  }
};

void paste_masks(int64_t width, Tensor out, Tensor masks, Tensor boxes, int64_t padding) {
  constexpr const char* op = "paste_masks";
  const Pasting in(Argument::output(op, "out", out).contiguous(), {op, "masks", masks},
                   {op, "boxes", boxes}, padding);
  kernels_of_width<PasteKernels>(width).paste_masks(in.images, in.masks, in.boxes, padding);
}

void paste_masks_backward(int64_t width, Tensor out, Tensor grad, Tensor boxes, int64_t padding) {
  constexpr const char* op = "paste_masks_backward";
  const Pasting in({op, "grad", grad}, Argument::output(op, "out", out).contiguous(),
                   {op, "boxes", boxes}, padding);
  kernels_of_width<PasteKernels>(width).paste_masks_backward(in.masks, in.images, in.boxes,
                                                             padding);
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(ascend_ops_cpu, m) {
  m.def("paste_masks(int width, Tensor(a!) out, Tensor masks, Tensor boxes, int padding) -> ()");
  m.def(
      "paste_masks_backward(int width, Tensor(a!) out, Tensor grad, Tensor boxes, int padding) -> "
      "()");
}

STABLE_TORCH_LIBRARY_IMPL(ascend_ops_cpu, CPU, m) {
  m.impl("paste_masks", boxed<&paste_masks>);
  m.impl("paste_masks_backward", boxed<&paste_masks_backward>);
}

}  // namespace ascend_ops
