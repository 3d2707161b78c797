"""roi_pool on the NPU. No aclnn call has ONNX's geometry, so stock operators do the work.

The host turns the boxes into lists of pixels, and the device finds each list's first maximum.
It compares integer keys, because CANN does not document how its maximum treats NaN or a tie.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ascend_ops.library.chips import current_chip
from ascend_ops.library.precision import compute_dtype
from ascend_ops.meta.checks import FLOATS
from ascend_ops.npu import gather_plan as plan
from ascend_ops.npu.chips import ALL_BUT_310B
from ascend_ops.npu.transfers import upload
from ascend_ops.roi_pool import ROI_POOL, ROI_POOL_BACKWARD, ROI_POOL_WITH_ARGMAX, bin_spans
from ascend_ops.shared.long_sums import add_at
from ascend_ops.shared.roi_taps import finite_boxes, image_indices

_BITS = {torch.float32: torch.int32, torch.float64: torch.int64}


def _rounds_pixels(input: Tensor) -> str | None:
    if current_chip().name in ("910", "310P") and math.prod(input.shape[2:]) >= 2**24:
        return "this chip selects integers as float32, so a plane must have under 2^24 pixels"
    return None


@ROI_POOL.route("stock", chips=ALL_BUT_310B, dtypes=FLOATS, declines=_rounds_pixels)
def _by_gathers(out: Tensor, **arguments: Any) -> None:
    _with_argmax_by_gathers((out, None), **arguments)


@ROI_POOL_WITH_ARGMAX.route("stock", chips=ALL_BUT_310B, dtypes=FLOATS, declines=_rounds_pixels)
def _with_argmax_by_gathers(
    outs: tuple[Tensor, Tensor | None],
    input: Tensor,
    boxes: Tensor,
    output_size: Sequence[int],
    spatial_scale: Sequence[float],
) -> None:
    boxes = boxes.cpu()
    images = image_indices("roi_pool", boxes, len(input))
    if outs[0].numel() == 0:
        return
    geometry = plan.Geometry(
        images,
        *map(_axis, bin_spans(boxes, input.shape, output_size, spatial_scale), input.shape[2:]),
    )
    for block in plan.blocks(geometry, input.shape, compute_dtype(input.dtype).itemsize):
        _pool_block(*outs, input, geometry, block)
    plan.fill_with_nan(outs[0], finite_boxes(boxes, torch.float32))


def _axis(spans: Tensor, size: int) -> plan.Axis:
    first, end = spans.long().unbind(2)
    return plan.Axis(first, (end - first).clamp(min=0), torch.arange(size, device="cpu"))


def _pool_block(
    out: Tensor, argmax: Tensor | None, input: Tensor, geometry: plan.Geometry, block: plan.Block
) -> None:
    table = plan.table_of(input, block, compute_dtype(input.dtype))
    keys = _keys(table)
    columns = torch.arange(table.shape[1], dtype=torch.int32, device=table.device)
    for tile in plan.tiles(geometry, block, input.shape[2:], table):
        rows = plan.in_bin_order(tile, _first_maxima(keys, tile), out.shape[2:])
        if argmax is not None:
            first_rows = upload(tile.first_rows.int().view(-1, 1, 1, 1), rows)
            # The padding row comes before every image, so an empty bin gets -1.
            argmax[tile.boxes, block.channels] = (
                (rows - first_rows).clamp(min=-1).permute(0, 3, 1, 2)
            )
        elements = rows.mul_(table.shape[1]).add_(columns)
        maxima = table.view(-1).index_select(0, elements.view(-1)).view(elements.shape)
        out[tile.boxes, block.channels] = maxima.to(out.dtype).permute(0, 3, 1, 2)
        del rows, elements, maxima  # frees their memory before the next tile


def _keys(table: Tensor) -> Tensor:
    """Returns integers that sort like the values. -0 equals 0, and NaNs are equal and highest."""
    bits = table.view(_BITS[table.dtype])
    integers = torch.iinfo(bits.dtype)
    infinity = int(torch.tensor(math.inf, dtype=table.dtype, device="cpu").view(bits.dtype))
    # Use only arithmetic, because the 910 and 310P convert integers to float32 in a selection. The
    # constants are tensors, because a Python integer would widen int32 to int64 before the 950.
    magnitude = (bits & bits.new_full((), integers.max)).clamp_(max=infinity + 1)
    keys = (table < 0).to(bits.dtype).mul_(-2).add_(1).mul_(magnitude)
    keys[plan.PADDING_ROW].fill_(-infinity - 1)
    return keys


def _first_maxima(keys: Tensor, tile: plan.Tile) -> Tensor:
    """Returns the first row with the highest key, as [bins sorted by length, C]."""
    winners = keys.new_empty(len(tile.order), keys.shape[1], dtype=torch.int32)
    no_row = winners.new_full((), 2**31 - 128)  # also exact in float32

    def reaches_maximum(rows: Tensor) -> Tensor:
        candidates = keys.index_select(0, rows.view(-1)).view(*rows.shape, -1)
        return candidates == candidates.amax(1, keepdim=True)

    for bins, rows, *_ in tile.gathers:
        if rows.shape[1] == 1:
            winners[bins] = rows
        else:
            torch.amin(
                torch.where(reaches_maximum(rows), rows[..., None], no_row), 1, out=winners[bins]
            )
    return winners


@ROI_POOL_BACKWARD.route("stock", chips=ALL_BUT_310B, dtypes=FLOATS)
def _backward_by_scatter(
    out: Tensor, grad: Tensor, boxes: Tensor, argmax: Tensor, **_: Any
) -> None:
    """Copies nothing to the host, because the forward has checked the boxes and made the argmax.

    If an image or pixel index is still out of range, it adds nothing.
    """
    images, channels, height, width = out.shape
    if out.numel() == 0 or grad.numel() == 0:
        out.zero_()
        return
    pixels, bins = images * height * width, math.prod(grad.shape[2:])
    dtype = compute_dtype(grad.dtype)
    # Rows are masked by multiplying, in int32 where they fit: an int64 fill runs on the AI CPU.
    image = upload(boxes[:, 0], out).to(torch.int32 if pixels < 2**31 - 1 else torch.int64)
    image = image.view(-1, 1, 1, 1)
    has_image = image.clamp(0, images - 1) == image
    first_rows = image * (height * width) + 1  # row 0 of the sums collects the bins without a pixel

    # The widest tensors here are the int64 rows.
    channel_step = max(min(plan.TABLE_BYTES // pixels, plan.TILE_BYTES // bins) // 8, 1)
    for first in range(0, channels, channel_step):
        block = slice(first, min(first + channel_step, channels))
        sums = grad.new_zeros(block.stop - first, pixels + 1, dtype=dtype)
        box_step = max(plan.TILE_BYTES // (8 * len(sums) * bins), 1)
        for tile in (slice(start, start + box_step) for start in range(0, len(grad), box_step)):
            pixel = argmax[tile, block]
            has_pixel = (pixel.clamp(0, height * width - 1) == pixel) & has_image[tile]
            rows = _by_channel((pixel + first_rows[tile]).mul_(has_pixel)).long()
            add_at(sums, rows, _by_channel(grad[tile, block]).to(dtype))
        out[:, block] = sums[:, 1:].view(-1, images, height, width).transpose(0, 1)


def _by_channel(pooled: Tensor) -> Tensor:
    return pooled.transpose(0, 1).reshape(pooled.shape[1], -1)
