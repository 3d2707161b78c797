"""paste_masks: resize each mask to its box, and paste it into an image of zeros."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple, SupportsIndex

import torch
import torch.nn.functional as F
from torch import Tensor

from ascend_ops.library import (
    Operator,
    as_int,
    as_ints,
    check_tensor,
    cpu,
    fx_node,
    has_proxy,
    widened,
)
from ascend_ops.library.precision import compute_dtype
from ascend_ops.meta import paste_masks as rules
from ascend_ops.shared.long_sums import add_at, sum_dtype

FARTHEST = 2.0**60  # coordinates are clamped to this, so that no box's size overflows


def paste_masks(
    masks: Tensor, boxes: Tensor, image_size: Sequence[SupportsIndex], padding: SupportsIndex = 1
) -> Tensor:
    """Resizes each mask to its box and pastes it into an image, as Mask R-CNN does.

    The values are those of torchvision's ``paste_masks_in_image``. A box that is inverted or off
    the image gives zeros, and one that is not finite gives NaN. Only ``masks`` gets a gradient.

    Args:
        masks (Tensor[N, 1, M, M]): one mask for each box, of a float dtype.
        boxes (Tensor[N, 4]): (x1, y1, x2, y2) in pixels, of any real dtype.
        image_size: the ``(H, W)`` of the image.
        padding: the width of a border of zeros around each mask. The box grows in proportion.

    Returns:
        Tensor[N, 1, H, W]: contiguous, in the dtype of ``masks``.
    """
    if has_proxy(masks, boxes, image_size, padding):
        return fx_node(paste_masks, masks, boxes, image_size, padding)
    op = "paste_masks"
    check_tensor(op, "masks", masks)
    check_tensor(op, "boxes", boxes)
    size = as_ints(op, "image_size", image_size, symbolic=True)
    return PASTE_MASKS.fast_call(masks, boxes, size, as_int(op, "padding", padding))


def growth(mask_width: int, padding: int) -> float:
    """Returns the factor by which the padding enlarges a box, along both axes."""
    return (mask_width + 2 * padding) / mask_width


class _Taps(NamedTuple):
    """The two mask pixels between which each image pixel lies along one axis, as [N, pixels].

    Indices run through all the padded masks. Each mask has one extra pixel at its end, which the
    image pixels outside the box read.
    """

    low: Tensor
    high: Tensor
    share: Tensor  # the weight of `high`


def _taps(
    boxes: Tensor,
    mask_size: Sequence[int],
    image_size: Sequence[int],
    padding: int,
    dtype: torch.dtype,
) -> tuple[_Taps, _Taps, Tensor]:
    """Returns the taps along y, the taps along x, and a marker of finite boxes.

    The marker is [N, 1]: 0 for a finite box, and otherwise NaN.
    """
    boxes = widened(boxes)
    nan_or_zero = (boxes - boxes).sum(1, keepdim=True)
    boxes = torch.where(nan_or_zero == 0, boxes.clamp(-FARTHEST, FARTHEST), -FARTHEST)
    start, end = boxes[:, :2], boxes[:, 2:]
    centre, half = (end + start) * 0.5, (end - start) * 0.5 * growth(mask_size[1], padding)
    first, last = (centre - half).trunc().to(dtype), (centre + half).trunc().to(dtype)
    lengths = (last - first + 1).clamp_(min=1)
    mask = torch.arange(boxes.shape[0], dtype=torch.int32, device=boxes.device)[:, None]

    def along(axis: int, cells: int, pixels: int) -> _Taps:
        pixel = torch.arange(pixels, dtype=dtype, device=boxes.device)
        offset, length = pixel - first[:, axis, None], lengths[:, axis, None]
        outside = (offset < 0) | (pixel > last[:, axis, None])
        step = torch.full_like(length, cells) / length
        position = (step * (offset + 0.5) - 0.5).clamp(0, cells - 1)
        low = position.floor()
        neighbours = low, (low + 1).clamp(max=cells - 1)
        low_cell, high_cell = (
            cell.masked_fill(outside, cells).int() + mask * (cells + 1) for cell in neighbours
        )
        return _Taps(low_cell, high_cell, position - low)

    (height, width), (rows, columns) = image_size, (side + 2 * padding for side in mask_size)
    return along(1, rows, height), along(0, columns, width), nan_or_zero.to(dtype)


def blend_rows(
    table: Tensor, low: Tensor, high: Tensor, share: Tensor, out: Tensor | None = None
) -> Tensor:
    """Returns one interpolated row for each tap. Gathering whole rows is fast on every device."""
    share = share.reshape(-1, 1)
    values = torch.index_select(table, 0, low.flatten(), out=out).mul_(1 - share)
    return values.addcmul_(table.index_select(0, high.flatten()), share)


def resized_across(
    masks: Tensor, boxes: Tensor, image_size: Sequence[int], padding: int
) -> tuple[Tensor, _Taps]:
    """Returns the rows of all padded masks, resized to the image's width, and the taps along y."""
    dtype = compute_dtype(masks.dtype)
    down, across, nan_or_zero = _taps(boxes, masks.shape[2:], image_size, padding, dtype)
    padded = F.pad(masks[:, 0].to(dtype), (padding, padding + 1) * 2) + nan_or_zero[..., None]
    columns = blend_rows(padded.mT.flatten(0, 1), *across)
    return columns.unflatten(0, across.low.shape).mT.flatten(0, 1), down


def _collected(pixels: Tensor, taps: _Taps, cells: int) -> Tensor:
    """Sums [N, pixels, K] into [N, cells, K]. This is the transpose of `blend_rows`."""
    count, _, depth = pixels.shape
    sums = pixels.new_zeros(count * cells, depth, dtype=sum_dtype(pixels))
    for cell, share in (taps.low, 1 - taps.share), (taps.high, taps.share):
        add_at(sums, cell.flatten(), (pixels * share[..., None]).flatten(0, 1))
    return sums.view(count, cells, depth).to(pixels.dtype)


def reference(masks: Tensor, boxes: Tensor, image_size: Sequence[int], padding: int) -> Tensor:
    if masks.shape[0] == 0 or 0 in image_size:
        return masks.new_zeros(masks.shape[0], 1, *image_size)
    table, down = resized_across(masks, boxes, image_size, padding)
    return blend_rows(table, *down).unflatten(0, down.low.shape)[:, None]


def backward_reference(
    grad: Tensor, boxes: Tensor, mask_size: Sequence[int], padding: int
) -> Tensor:
    if grad.numel() == 0:
        return grad.new_zeros(grad.shape[0], 1, *mask_size)
    dtype, (height, width) = compute_dtype(grad.dtype), mask_size
    down, across, _ = _taps(boxes, mask_size, grad.shape[2:], padding, dtype)
    rows = _collected(grad[:, 0].to(dtype), down, height + 2 * padding + 1)
    cells = _collected(rows.narrow(1, padding, height).mT, across, width + 2 * padding + 1)
    return cells.narrow(1, padding, width).mT[:, None]


_REFUSES = {
    "npu float64": "the chips compute in float32",
    "torchair": "no GE node is known to paste masks",
}
PASTE_MASKS = Operator(
    "ascend_ops::paste_masks(Tensor masks, Tensor boxes, SymInt[] image_size, int padding)"
    " -> Tensor",
    rules.paste_masks,
    reference,
    refuses=_REFUSES,
)
PASTE_MASKS_BACKWARD = Operator(
    "ascend_ops::paste_masks_backward(Tensor grad, Tensor boxes, SymInt[] mask_size, int padding)"
    " -> Tensor",
    rules.paste_masks_backward,
    backward_reference,
    refuses=_REFUSES,
)

PASTE_MASKS.reuses_memory = True


@PASTE_MASKS.cpu_kernel
def _on_cpu(out: Tensor, masks: Tensor, boxes: Tensor, padding: int) -> None:
    cpu.kernels.paste_masks(cpu.width, out, masks, widened(boxes), padding)


@PASTE_MASKS_BACKWARD.cpu_kernel
def _backward_on_cpu(out: Tensor, grad: Tensor, boxes: Tensor, padding: int) -> None:
    cpu.kernels.paste_masks_backward(cpu.width, out, grad, widened(boxes), padding)


# The forward and the backward are linear, and each is the transpose of the other.
PASTE_MASKS.derivatives(
    ["masks"],
    save=lambda _, masks: {"mask_size": masks.shape[2:]},
    backward=lambda grad, boxes, mask_size, padding: PASTE_MASKS_BACKWARD.fast_call(
        grad, boxes, mask_size, padding
    ),
    # A box that is not finite gives a constant NaN, so its tangent is 0.
    jvp=lambda tangent, _, boxes, image_size, padding: _paste_finite(
        tangent, boxes, image_size, padding
    ),
)
PASTE_MASKS_BACKWARD.derivatives(
    ["grad"],
    save=lambda _, grad: {"image_size": grad.shape[2:]},
    backward=lambda masks, boxes, image_size, padding: _paste_finite(
        masks, boxes, image_size, padding
    ),
    jvp=lambda tangent, _, boxes, mask_size, padding: PASTE_MASKS_BACKWARD.op(
        tangent, boxes, mask_size, padding
    ),
)


def _paste_finite(masks: Tensor, boxes: Tensor, image_size: Sequence[int], padding: int) -> Tensor:
    """Pastes the masks, but gives zeros instead of NaN for a box that is not finite."""
    boxes = widened(boxes.detach())
    boxes = torch.where((boxes - boxes).sum(1, keepdim=True) == 0, boxes, -FARTHEST)
    return PASTE_MASKS.op(masks, boxes, image_size, padding)


def _batch_as_masks(operator: Operator) -> None:
    @operator.vmap
    def rule(size: int, batched: Collection[str], **arguments: Any) -> Tensor:
        count = arguments["boxes"].shape[-2]
        for name in operator.signature.tensors:
            tensor = arguments[name]
            tensor = tensor if name in batched else tensor.expand(size, *tensor.shape)
            arguments[name] = tensor.flatten(0, 1)
        return operator.fast_call(**arguments).unflatten(0, (size, count))


_batch_as_masks(PASTE_MASKS)
_batch_as_masks(PASTE_MASKS_BACKWARD)
