#include "families/paste_masks.h"

// clang-format off: each file builds on those above it.
#include "simd/begin.h"
namespace ascend_ops {
namespace {
#include "simd/paste_masks.h"
}  // namespace
}  // namespace ascend_ops
#include "simd/end.h"
// clang-format on

namespace ascend_ops {

const PasteKernels PasteKernels::THIS_WIDTH = {
    .paste_masks = ascend_ops::paste_masks,
    .paste_masks_backward = ascend_ops::paste_masks_backward,
};

}  // namespace ascend_ops
