"""The shape rules of paste_masks and its gradient."""

from collections.abc import Sequence

from torch import Tensor

from ascend_ops.meta.checks import (
    FLOATS,
    REALS,
    check_device,
    check_dtype,
    check_shape,
    exceeds,
    require,
)

MAX_IMAGE_SIDE = 2**22  # so that every pixel centre is exact in float32
MAX_MASK_SIDE = MAX_PADDING = 2**14


def paste_masks(masks: Tensor, boxes: Tensor, image_size: Sequence[int], padding: int) -> Tensor:
    """Returns [N, 1, H, W], contiguous, in the dtype of `masks`."""
    op = "paste_masks"
    _check_tensors(op, "masks", masks, boxes, padding)
    _check_size(op, "the size of masks", masks.shape[2:], 1, MAX_MASK_SIDE)
    _check_size(op, "image_size", image_size, 0, MAX_IMAGE_SIDE)
    return masks.new_empty(masks.shape[0], 1, *image_size)


def paste_masks_backward(
    grad: Tensor, boxes: Tensor, mask_size: Sequence[int], padding: int
) -> Tensor:
    """Returns [N, 1, *mask_size], contiguous, in the dtype of `grad`."""
    op = "paste_masks_backward"
    _check_tensors(op, "grad", grad, boxes, padding)
    _check_size(op, "the size of grad", grad.shape[2:], 0, MAX_IMAGE_SIDE)
    _check_size(op, "mask_size", mask_size, 1, MAX_MASK_SIDE)
    return grad.new_empty(grad.shape[0], 1, *mask_size)


def _check_tensors(op: str, name: str, maps: Tensor, boxes: Tensor, padding: int) -> None:
    check_dtype(op, name, maps, FLOATS)
    check_shape(op, name, maps, ("N", 1, "height", "width"))
    check_dtype(op, "boxes", boxes, REALS)
    check_device(op, "boxes", boxes, name, maps)
    check_shape(op, "boxes", boxes, (maps.shape[0], 4))
    if not 0 <= padding <= MAX_PADDING:
        raise ValueError(f"{op}: padding must be from 0 to {MAX_PADDING}, got {padding}")


def _check_size(op: str, name: str, size: Sequence[int], least: int, most: int) -> None:
    def message() -> str:
        return f"{op}: {name} must be (height, width), from {least} to {most}, got {list(size)}"

    require(len(size) == 2, message)
    for side in size:
        require(side >= least, message)
        require(not exceeds(side, most), message)
