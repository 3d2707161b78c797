"""roi_align on the NPU: CANN's own call within its published contract, else stock operators."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from ascend_ops._precision import compute_dtype, widened
from ascend_ops._roi_reference import finite_boxes, image_indices
from ascend_ops.npu import _gather_plan as plan
from ascend_ops.npu import chips
from ascend_ops.npu._kernel import npu_kernel
from ascend_ops.npu._launcher import aclnn
from ascend_ops.roi_align import ROI_ALIGN, ROI_ALIGN_BACKWARD, axis_taps


@npu_kernel(ROI_ALIGN, "roi_align", "input")
def _on_npu(
    out: Tensor,
    input: Tensor,
    boxes: Tensor,
    bins: Sequence[int],
    scale: Sequence[float],
    *sampling: Any,
) -> None:
    dtype = compute_dtype(input.dtype)
    scaled, finite = _on_the_map("roi_align", boxes, len(input), scale, dtype)
    if chips.current_chip().roi_align and _within_contract(scaled, input):
        _call_aclnn(aclnn().roi_align, out, input, scaled, *sampling)
        return
    geometry = _geometry(scaled, input.shape[2:], bins, *sampling)
    for block in plan.blocks(geometry, input.shape, dtype.itemsize):
        table = plan.table_of(input, block, dtype)
        for tile in plan.tiles(geometry, block, input.shape[2:], table):
            means = plan.in_bin_order(tile, _weighted_sums(table, tile), bins)
            out[tile.boxes, block.channels] = means.to(out.dtype).permute(0, 3, 1, 2)
    plan.fill_with_nan(out, finite)


@npu_kernel(ROI_ALIGN_BACKWARD, "roi_align_backward", "grad")
def _backward_on_npu(out: Tensor, grad: Tensor, boxes: Tensor, *args: Any) -> None:
    *_, scale, ratio, aligned = args
    dtype = compute_dtype(grad.dtype)
    scaled, _ = _on_the_map("roi_align_backward", boxes, len(out), scale, dtype)
    if chips.current_chip().roi_align_backward and _within_contract(scaled, out):
        _call_aclnn(aclnn().roi_align_backward, out, grad, scaled, ratio, aligned)
        return
    out.zero_()
    geometry = _geometry(scaled, out.shape[2:], grad.shape[2:], ratio, aligned)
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
    """aclnnRoiAlignV2 takes no float64, and is defined only for ordered boxes inside the image."""
    if map.dtype is torch.float64 or map.numel() == 0 or len(scaled) == 0:
        return False
    low, high = scaled[:, 1:3], scaled[:, 3:]
    size = scaled.new_tensor([map.shape[3], map.shape[2]])
    return bool(((low >= 0) & (low <= high) & (high <= size)).all())


def _call_aclnn(
    call: Callable[..., None],
    out: Tensor,
    values: Tensor,
    scaled: Tensor,
    ratio: int,
    aligned: bool,
) -> None:
    # Always in float32: the float16 form wants float16 boxes, which would move the samples.
    result = out if out.dtype is torch.float32 else out.new_empty(out.shape, dtype=torch.float32)
    call(result, values.float(), scaled.to(out.device), 1.0, max(ratio, 0), aligned)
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
    """Samples that share a cell share its tap, so that the map bounds the work."""
    taps, samples = axis_taps(edges, bins, size, ratio, aligned)
    # A weight of 0 keeps a tap of its own: 0 * inf is NaN, as when each sample is taken alone.
    keys = ((taps.box * bins + taps.bin) * size + taps.cell) * 2 + (taps.weight == 0)
    keys, merged = keys.unique(return_inverse=True)
    owner, cells = keys // 2 // size, keys // 2 % size
    weights = taps.weight.new_zeros(len(keys)).index_add_(0, merged, taps.weight)
    count = owner.bincount(minlength=len(edges) * bins)
    first = count.cumsum(0) - count
    return plan.Axis(
        first.view(-1, bins), count.view(-1, bins), cells, weights / samples[owner // bins, 0]
    )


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
