"""Converts the arguments of RoI pooling to the form that the schemas and kernels take."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor

from ascend_ops import meta
from ascend_ops.library.arguments import (
    Integers,
    Numbers,
    as_float,
    as_ints,
    check_tensor,
    is_sequence,
)
from ascend_ops.library.precision import widened
from ascend_ops.meta.checks import REALS
from ascend_ops.meta.roi import UPRIGHT

Boxes: TypeAlias = Tensor | Sequence[Tensor]


def as_bins(op: str, output_size: Integers) -> list[int]:
    bins = as_ints(op, "output_size", output_size, symbolic=True)
    return bins * 2 if len(bins) == 1 else bins


def as_scale(op: str, spatial_scale: Any, name: str = "spatial_scale") -> list[float]:
    if is_sequence(spatial_scale):
        return [as_float(op, name, value) for value in spatial_scale]
    return [as_float(op, name, spatial_scale)] * 2


def schema_arguments(
    op: str,
    input: Tensor,
    boxes: Boxes,
    output_size: Integers,
    spatial_scale: Numbers,
    columns: int = UPRIGHT,
) -> tuple[Tensor, Tensor, list[int], list[float]]:
    """Returns the input, [K, columns] boxes, and the bins and scales as (height, width)."""
    check_tensor(op, "input", input)
    boxes = as_boxes(op, input, boxes, columns)
    return input, boxes, as_bins(op, output_size), as_scale(op, spatial_scale)


def as_boxes(op: str, input: Tensor, boxes: Boxes, columns: int) -> Tensor:
    """Returns the boxes as one tensor, in which each row begins with its image index."""
    if isinstance(boxes, Tensor):
        check_tensor(op, "boxes", boxes)
        return boxes
    if not isinstance(boxes, (list, tuple)):
        raise TypeError(
            f"{op}: boxes must be a tensor or a list of them, got {type(boxes).__name__}"
        )
    if input.dim() == 4 and len(boxes) != input.shape[0]:
        raise ValueError(
            f"{op}: boxes must hold one tensor per image, {input.shape[0]}, got {len(boxes)}"
        )
    for image, corners in enumerate(boxes):
        name = f"boxes[{image}]"
        check_tensor(op, name, corners)
        if corners.dtype not in REALS:
            raise TypeError(f"{op}: {name} must have a real dtype, got {corners.dtype}")
        if corners.dim() != 2 or corners.shape[1] != columns - 1:
            raise ValueError(
                f"{op}: {name} must have shape [L, {columns - 1}], got {list(corners.shape)}"
            )
        if corners.device != boxes[0].device:
            raise ValueError(
                f"{op}: {name} must be on the device of boxes[0], {boxes[0].device}, "
                f"got {corners.device}"
            )
    if not boxes:
        return torch.empty(0, columns, device="cpu")
    # Widen first, because bfloat16 cannot hold every image index above 256.
    if boxes[0].is_cpu:
        pad = torch.nn.functional.pad
        return torch.cat([pad(widened(own), (1, 0), value=i) for i, own in enumerate(boxes)])
    is_uniform = all(own.dtype == boxes[0].dtype for own in boxes)
    values = widened(torch.cat(list(boxes if is_uniform else map(widened, boxes))))
    return torch.cat([image_column(boxes, values.dtype), values], dim=1)


def image_column(boxes: Sequence[Tensor], dtype: torch.dtype) -> Tensor:
    """Returns the [K, 1] image index of each box, in two launches for any number of images."""
    images = torch.arange(len(boxes), dtype=dtype, device=boxes[0].device)
    return torch.cat([images[i].expand(own.shape[0], 1) for i, own in enumerate(boxes)])


def layout_of(maps: Tensor | Sequence[Tensor]) -> dict[str, Any]:
    """Returns the sizes and layout that a backward takes, so that it need not save `maps`."""
    if isinstance(maps, Tensor):
        return {"input_size": maps.shape, "channels_last": meta.is_channels_last(maps)}
    sizes = [size for each in maps for size in each.shape]
    return {"input_sizes": sizes, "channels_last": meta.is_channels_last(maps[0])}


def with_flat_planes(tensor: Tensor) -> Tensor:
    """Returns `tensor`, or a copy if its last two dimensions cannot be flattened as a view."""
    return tensor if tensor.stride(2) == tensor.shape[3] * tensor.stride(3) else tensor.contiguous()
