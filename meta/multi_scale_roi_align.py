"""The shape rules of multi_scale_roi_align, of its gradient, and of its choice of levels."""

from collections.abc import Sequence
from typing import TypeVar

import torch
from torch import Tensor

from ascend_ops.meta import roi
from ascend_ops.meta.checks import FLOATS, REALS, check_device, check_dtype, check_shape, require

_OP = "multi_scale_roi_align"
_Item = TypeVar("_Item")


def per_level(flat: Sequence[_Item], count: int) -> list[Sequence[_Item]]:
    """Splits a schema's flat list into groups of `count` items, one for each feature map."""
    return [flat[start : start + count] for start in range(0, len(flat), count)]


def multi_scale_roi_align(
    features: Sequence[Tensor],
    boxes: Tensor,
    levels: Tensor,
    output_size: Sequence[int],
    spatial_scales: Sequence[float],
    sampling_ratio: int,
    aligned: bool,
) -> Tensor:
    """Returns [K, C, PH, PW], in the dtype and memory format of the first feature map."""
    require(len(features) > 0, lambda: f"{_OP}: features must hold a feature map, got none")
    first = features[0]
    check_dtype(_OP, "features[0]", first, FLOATS)
    check_shape(_OP, "features[0]", first, ("N", "C", "H", "W"))
    for level, each in enumerate(features):
        name = f"features[{level}]"
        if each.dtype != first.dtype:
            raise TypeError(
                f"{_OP}: {name} must have the dtype of features[0], {first.dtype}, got {each.dtype}"
            )
        check_dtype(_OP, name, each, FLOATS)
        check_device(_OP, name, each, "features[0]", first)
        check_shape(_OP, name, each, (*first.shape[:2], "H", "W"))
        roi.check_plane(_OP, name, each.shape)
    roi.check_grid(_OP, first, boxes, output_size, _columns(_OP, boxes))
    _check_levels(_OP, first, boxes, levels, len(features), spatial_scales)
    roi.check_sampling_ratio(_OP, sampling_ratio)
    return roi.empty_bins(first, boxes, output_size)


def multi_scale_roi_align_backward(
    grad: Tensor,
    boxes: Tensor,
    levels: Tensor,
    input_sizes: Sequence[int],
    channels_last: bool,
    spatial_scales: Sequence[float],
    sampling_ratio: int,
    aligned: bool,
) -> list[Tensor]:
    op, sizes = f"{_OP}_backward", per_level(input_sizes, 4)

    def bad_sizes() -> str:
        return (
            f"{op}: input_sizes must be N, C, H and W for each feature map, all with one N, "
            f"got {list(input_sizes)}"
        )

    require(len(sizes) > 0 and len(input_sizes) % 4 == 0, bad_sizes)
    for size in sizes:
        require(size[0] == sizes[0][0], bad_sizes)
    columns = _columns(op, boxes)
    grads = [roi.empty_grad_input(op, grad, boxes, size, channels_last, columns) for size in sizes]
    _check_levels(op, grad, boxes, levels, len(sizes), spatial_scales)
    roi.check_sampling_ratio(op, sampling_ratio)
    return grads


def roi_levels(boxes: Tensor) -> Tensor:
    """Returns int64 [K]: a level for each box."""
    check_dtype(_OP, "boxes", boxes, REALS)
    _columns(_OP, boxes)
    return boxes.new_empty(boxes.shape[0], dtype=torch.int64)


def check_scales(op: str, scales: Sequence[float], count: int, columns: int = roi.UPRIGHT) -> None:
    if len(scales) != 2 * count:
        raise ValueError(
            f"{op}: spatial_scales must hold a scale for each of {count} feature maps, "
            f"got {len(scales) / 2:g}"
        )
    for level, scale in enumerate(per_level(scales, 2)):
        roi.check_scale(op, scale, columns, f"spatial_scales[{level}]")


def _columns(op: str, boxes: Tensor) -> int:
    columns = roi.ROTATED if roi.is_rotated(boxes) else roi.UPRIGHT
    require(
        boxes.dim() == 2 and boxes.shape[1] == columns,
        lambda: f"{op}: boxes must have shape [K, 5] or [K, 6], got {list(boxes.shape)}",
    )
    return columns


def _check_levels(
    op: str, values: Tensor, boxes: Tensor, levels: Tensor, count: int, scales: Sequence[float]
) -> None:
    check_dtype(op, "levels", levels, (torch.int64,))
    check_shape(op, "levels", levels, (boxes.shape[0],))
    roi.check_on_host_or_with(op, "levels", levels, values)
    check_scales(op, scales, count, _columns(op, boxes))
