"""roi_align on the NPU: CANN's own call within its published contract, else stock operators."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ascend_ops.library import Aclnn
from ascend_ops.library.precision import compute_dtype, widened
from ascend_ops.meta.checks import FLOATS
from ascend_ops.npu import gather_plan as plan
from ascend_ops.npu.chips import ALL_BUT_310B
from ascend_ops.roi_align import ROI_ALIGN, ROI_ALIGN_BACKWARD, axis_taps
from ascend_ops.roi_shared.taps import finite_boxes, image_indices

_SAMPLING = "int64 height, int64 width, float scale, int64 ratio, bool aligned"
_FORWARD = Aclnn(
    "aclnnRoiAlignV2", f"Tensor(NCHW) self, Tensor boxes, {_SAMPLING}, Tensor(NCHW) out"
)
_BACKWARD = Aclnn(
    "aclnnRoiAlignV2Backward",
    f"Tensor(NCHW) grad, Tensor boxes, int[] input_size, {_SAMPLING}, Tensor(NCHW) out",
)
_UP_TO_FLOAT32 = (torch.float16, torch.bfloat16, torch.float32)


@ROI_ALIGN.route("aclnn", chips=("910", "A2", "A3", "310P"), dtypes=_UP_TO_FLOAT32, uses=_FORWARD)
def _by_aclnn(
    out: Tensor,
    input: Tensor,
    boxes: Tensor,
    output_size: Sequence[int],
    spatial_scale: Sequence[float],
    sampling_ratio: int,
    aligned: bool,
) -> None:
    boxes = boxes.cpu()
    scaled, _ = _on_the_map("roi_align", boxes, len(input), spatial_scale, torch.float32)
    if _within_contract(scaled, input):
        _call_aclnn(
            _FORWARD, out, input, scaled, *output_size, 1.0, max(sampling_ratio, 0), aligned
        )
    else:
        _by_gathers(out, input, boxes, spatial_scale, sampling_ratio, aligned)


@ROI_ALIGN.route("stock", chips=ALL_BUT_310B, dtypes=FLOATS)
def _by_gathers(
    out: Tensor,
    input: Tensor,
    boxes: Tensor,
    spatial_scale: Sequence[float],
    sampling_ratio: int,
    aligned: bool,
) -> None:
    dtype, bins = compute_dtype(input.dtype), out.shape[2:]
    scaled, finite = _on_the_map("roi_align", boxes, len(input), spatial_scale, dtype)
    geometry = _geometry(scaled, input.shape[2:], bins, sampling_ratio, aligned)
    for block in plan.blocks(geometry, input.shape, dtype.itemsize):
        table = plan.table_of(input, block, dtype)
        for tile in plan.tiles(geometry, block, input.shape[2:], table):
            means = plan.in_bin_order(tile, _weighted_sums(table, tile), bins)
            out[tile.boxes, block.channels] = means.to(out.dtype).permute(0, 3, 1, 2)
    plan.fill_with_nan(out, finite)


@ROI_ALIGN_BACKWARD.route("aclnn", chips=("910", "A2", "A3"), dtypes=_UP_TO_FLOAT32, uses=_BACKWARD)
def _backward_by_aclnn(
    out: Tensor,
    grad: Tensor,
    boxes: Tensor,
    spatial_scale: Sequence[float],
    sampling_ratio: int,
    aligned: bool,
) -> None:
    boxes = boxes.cpu()
    scaled, _ = _on_the_map("roi_align_backward", boxes, len(out), spatial_scale, torch.float32)
    if _within_contract(scaled, out):
        sampling = *grad.shape[2:], 1.0, max(sampling_ratio, 0), aligned
        _call_aclnn(_BACKWARD, out, grad, scaled, out.shape, *sampling)
    else:
        _backward_by_scatters(out, grad, boxes, spatial_scale, sampling_ratio, aligned)


@ROI_ALIGN_BACKWARD.route("stock", chips=ALL_BUT_310B, dtypes=FLOATS)
def _backward_by_scatters(
    out: Tensor,
    grad: Tensor,
    boxes: Tensor,
    spatial_scale: Sequence[float],
    sampling_ratio: int,
    aligned: bool,
) -> None:
    dtype = compute_dtype(grad.dtype)
    scaled, _ = _on_the_map("roi_align_backward", boxes, len(out), spatial_scale, dtype)
    out.zero_()
    geometry = _geometry(scaled, out.shape[2:], grad.shape[2:], sampling_ratio, aligned)
    for block in plan.blocks(geometry, out.shape, dtype.itemsize):
        sums, cells = plan.new_table(out, block, dtype)
        sums.zero_()
        for tile in plan.tiles(geometry, block, out.shape[2:], sums):
            _spread(sums, tile, grad[tile.boxes, block.channels])
        out[block.images, block.channels] = cells


def _on_the_map(
    op: str, boxes: Tensor, images: int, scale: Sequence[float], dtype: torch.dtype
) -> tuple[Tensor, Tensor]:
    """On the host: the boxes in cells, and which are finite. The others are NaN all through."""
    boxes = boxes.cpu()
    index = image_indices(op, boxes, images)
    finite = finite_boxes(boxes, dtype)
    corners = widened(boxes[:, 1:]).to(dtype)
    corners = corners * corners.new_tensor([scale[1], scale[0]] * 2)
    corners = torch.where(finite.view(-1, 1), corners, math.nan)
    return torch.cat([index[:, None].to(dtype), corners], dim=1), finite


def _within_contract(scaled: Tensor, map: Tensor) -> bool:
    """aclnnRoiAlignV2 is defined only for ordered boxes inside the image."""
    if map.numel() == 0 or len(scaled) == 0:
        return False
    low, high = scaled[:, 1:3], scaled[:, 3:]
    size = scaled.new_tensor([map.shape[3], map.shape[2]])
    return bool(((low >= 0) & (low <= high) & (high <= size)).all())


def _call_aclnn(call: Aclnn, out: Tensor, values: Tensor, scaled: Tensor, *settings: Any) -> None:
    # Always in float32: the float16 form wants float16 boxes, which would move the samples.
    result = out if out.dtype is torch.float32 else out.new_empty(out.shape, dtype=torch.float32)
    call(values.float(), scaled.to(out.device), *settings, result)
    if result is not out:
        out.copy_(result)


def _geometry(
    scaled: Tensor, plane: Sequence[int], bins: Sequence[int], ratio: int, aligned: bool
) -> plan.Geometry:
    return plan.Geometry(
        scaled[:, 0].long(),
        _axis(scaled[:, 2::2], bins[0], plane[0], ratio, aligned),
        _axis(scaled[:, 1::2], bins[1], plane[1], ratio, aligned),
    )


def _axis(edges: Tensor, bins: int, size: int, ratio: int, aligned: bool) -> plan.Axis:
    taps, samples = axis_taps(edges, bins, size, ratio, aligned)
    count = (taps.box * bins + taps.bin).bincount(minlength=len(edges) * bins)
    first = count.cumsum(0) - count
    weights = taps.weight / samples[taps.box, 0]
    return plan.Axis(first.view(-1, bins), count.view(-1, bins), taps.cell, weights)


def _weighted_sums(table: Tensor, tile: plan.Tile) -> Tensor:
    """[bins by length, C]."""
    sums = table.new_empty(len(tile.order), table.shape[1])
    for bins, rows, weights in tile.gathers:
        cells = table.index_select(0, rows.view(-1)).view(*rows.shape, -1)
        torch.sum(cells.mul_(weights), 1, out=sums[bins])
        del cells  # or two gathers would live at once
    return sums


def _spread(sums: Tensor, tile: plan.Tile, grad: Tensor) -> None:
    """The transpose of `_weighted_sums`, added to `sums`."""
    channels = sums.shape[1]
    by_bin = grad.permute(0, 2, 3, 1).reshape(-1, channels)
    by_length = by_bin.index_select(0, tile.order.int().to(sums.device))[:, None]
    for bins, rows, weights in tile.gathers:
        sums.index_add_(0, rows.view(-1), (by_length[bins] * weights).view(-1, channels))
