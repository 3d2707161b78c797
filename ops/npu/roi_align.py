"""roi_align on the NPU: CANN's operator for the boxes that it gets right, else stock operators."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from ascend_ops.library import Aclnn
from ascend_ops.library.precision import compute_dtype
from ascend_ops.meta.checks import FLOATS
from ascend_ops.npu import gather_plan as plan
from ascend_ops.npu.chips import ALL_BUT_310B
from ascend_ops.npu.transfers import upload
from ascend_ops.roi_align import ROI_ALIGN, ROI_ALIGN_BACKWARD
from ascend_ops.shared.long_sums import MOST_TERMS_PER_PIXEL, add_at
from ascend_ops.shared.roi_align_reference import axis_taps
from ascend_ops.shared.roi_sampling import corners_in_pixels, extent
from ascend_ops.shared.roi_taps import finite_boxes, image_indices

_SAMPLING = "int64 height, int64 width, float scale, int64 ratio, bool aligned"
_FORWARD = Aclnn(
    "aclnnRoiAlignV2", f"Tensor(NCHW) self, Tensor boxes, {_SAMPLING}, Tensor(NCHW) out"
)
_BACKWARD = Aclnn(
    "aclnnRoiAlignV2Backward",
    f"Tensor(NCHW) grad, Tensor boxes, int[] input_size, {_SAMPLING}, Tensor(NCHW) out",
)
_UP_TO_FLOAT32 = (torch.float16, torch.bfloat16, torch.float32)
_MOST_SAMPLES = 64  # CANN adds a bin's samples one by one, and more would lose accuracy


class _Regions:
    """A call's boxes, on the host and in pixels, and how they are sampled."""

    def __init__(
        self,
        op: str,
        map: Tensor,
        pooled: Tensor,
        boxes: Tensor,
        spatial_scale: Sequence[float],
        sampling_ratio: int,
        aligned: bool,
        **_: Any,
    ) -> None:
        self.plane, self.bins, self.dtype = (
            map.shape[2:],
            pooled.shape[2:],
            compute_dtype(map.dtype),
        )
        self.ratio, self.aligned = max(sampling_ratio, 0), aligned
        boxes = boxes.cpu()
        self.images = image_indices(op, boxes, len(map))
        self.finite = finite_boxes(boxes, self.dtype)
        self.corners = corners_in_pixels(boxes, spatial_scale, self.dtype)

    def suit_aclnn(self) -> Tensor:
        """Returns a mask of the boxes that CANN pools correctly.

        Their corners are in order and inside the feature map. With adaptive sampling, CANN must
        also get their number of samples right, and that number must be small.
        """
        low, high = self.corners[:, :2], self.corners[:, 2:]
        size, bins = (low.new_tensor(list(reversed(sides))) for sides in (self.plane, self.bins))
        suits = ((low >= 0) & (low <= high) & (high <= size)).all(1)
        if self.ratio > 0:
            return suits
        length = torch.cat([extent(self.corners[:, d::2], self.aligned)[1] for d in (0, 1)], 1)
        samples = (length / bins).ceil()
        # CANN multiplies by a reciprocal, which can add a sample. It writes nothing for a box
        # without samples.
        counts_right = ((length * (1 / bins)).ceil() == samples) & (samples > 0)
        return suits & counts_right.all(1) & (samples.prod(1) <= _MOST_SAMPLES)

    def are_crowded(self, chosen: Tensor) -> bool:
        """Returns whether the chosen boxes add too many terms per pixel of their bounding box."""
        low, high = self.corners[chosen].split(2, dim=1)
        samples = self.ratio or ((high - low) / low.new_tensor([*self.bins[::-1]])).ceil().mean()
        pixels = (high.amax(0) - low.amin(0) + 2).prod() * len(self.images[chosen].unique())
        terms = 4 * len(low) * math.prod(self.bins) * samples**2
        return bool(terms > MOST_TERMS_PER_PIXEL * pixels)

    def cropped(self, map: Tensor, chosen: Tensor | None) -> tuple[Tensor, plan.Geometry]:
        """Returns the part of `map` that the chosen boxes touch, and their taps in that part."""
        corners = self.corners
        if map.numel() == 0:  # avoids sampling the other axis for nothing
            corners = torch.full_like(corners, math.nan)
        elif chosen is not None:
            corners = torch.full_like(corners, math.nan).index_copy_(0, chosen, corners[chosen])
        axes = []
        for dim, edges in (0, corners[:, 1::2]), (1, corners[:, ::2]):
            axis = _axis(edges, self.bins[dim], self.plane[dim], self.ratio, self.aligned)
            first, last = axis.pixels.aminmax() if len(axis.pixels) else (0, -1)
            map = map.narrow(2 + dim, int(first), int(last - first + 1))
            axes.append(axis._replace(pixels=axis.pixels - first))
        return map, plan.Geometry(self.images, *axes)


def _declines(sampling_ratio: int) -> str | None:
    return (
        f"it would add over {_MOST_SAMPLES} samples a bin"
        if max(sampling_ratio, 0) ** 2 > _MOST_SAMPLES
        else None
    )


@ROI_ALIGN.route(
    "aclnn",
    chips=("910", "A2", "A3", "310P"),
    dtypes=_UP_TO_FLOAT32,
    uses=_FORWARD,
    declines=_declines,
)
def _by_aclnn(out: Tensor, input: Tensor, **arguments: Any) -> None:
    regions = _Regions("roi_align", input, out, **arguments)
    suited = regions.suit_aclnn() & (input.numel() > 0)
    if suited.any():
        # The unsuited boxes are replaced by a harmless box here, and pooled correctly below.
        corners = regions.corners.where(suited[:, None], regions.corners.new_tensor([0, 0, 1, 1]))
        with _in_float32(out) as result:
            _call_aclnn(_FORWARD, result, input, regions, regions.images, corners)
    if not suited.all():
        _gather(out, input, regions, (~suited).nonzero().view(-1))


@ROI_ALIGN.route("stock", chips=ALL_BUT_310B, dtypes=FLOATS)
def _by_gathers(out: Tensor, input: Tensor, **arguments: Any) -> None:
    _gather(out, input, _Regions("roi_align", input, out, **arguments))


@ROI_ALIGN_BACKWARD.route(
    "aclnn", chips=("910", "A2", "A3"), dtypes=_UP_TO_FLOAT32, uses=_BACKWARD, declines=_declines
)
def _backward_by_aclnn(out: Tensor, grad: Tensor, **arguments: Any) -> None:
    regions = _Regions("roi_align_backward", out, grad, **arguments)
    suited = regions.suit_aclnn() & (out.numel() > 0)
    if not suited.any() or regions.are_crowded(suited):
        return _scatter(out.zero_(), grad, regions)
    corners = regions.corners[suited]
    shares = grad if suited.all() else grad.index_select(0, upload(suited.nonzero().view(-1), grad))
    with _in_float32(out) as sums:
        _call_aclnn(_BACKWARD, sums, shares, regions, regions.images[suited], corners, out.shape)
        del shares  # frees its memory before the scatter below
        if not suited.all():
            _scatter(sums, grad, regions, (~suited).nonzero().view(-1))


@ROI_ALIGN_BACKWARD.route("stock", chips=ALL_BUT_310B, dtypes=FLOATS)
def _backward_by_scatters(out: Tensor, grad: Tensor, **arguments: Any) -> None:
    _scatter(out.zero_(), grad, _Regions("roi_align_backward", out, grad, **arguments))


def _call_aclnn(
    call: Aclnn,
    out: Tensor,
    values: Tensor,
    regions: _Regions,
    images: Tensor,
    corners: Tensor,
    *shape: Any,
) -> None:
    boxes = upload(torch.cat([images[:, None].float(), corners], dim=1), out)
    call(values.float(), boxes, *shape, *regions.bins, 1.0, regions.ratio, regions.aligned, out)


@contextlib.contextmanager
def _in_float32(out: Tensor) -> Iterator[Tensor]:
    """Yields a float32 buffer for `out`.

    CANN's float16 form needs float16 boxes, which would move the samples.
    """
    result = out if out.dtype is torch.float32 else out.new_empty(out.shape, dtype=torch.float32)
    yield result
    if result is not out:
        out.copy_(result)


def _gather(out: Tensor, input: Tensor, regions: _Regions, chosen: Tensor | None = None) -> None:
    if out.numel() == 0:
        return
    input, geometry = regions.cropped(input, chosen)
    for block in plan.blocks(geometry, input.shape, regions.dtype.itemsize, chosen):
        table = plan.table_of(input, block, regions.dtype)
        for tile in plan.tiles(geometry, block, input.shape[2:], table):
            means = plan.in_bin_order(tile, _weighted_sums(table, tile), regions.bins)
            out[tile.boxes, block.channels] = means.to(out.dtype).permute(0, 3, 1, 2)
    plan.fill_with_nan(out, regions.finite)


def _scatter(out: Tensor, grad: Tensor, regions: _Regions, chosen: Tensor | None = None) -> None:
    """Adds the boxes' gradients to `out`."""
    if out.numel() == 0:
        return
    out, geometry = regions.cropped(out, chosen)
    for block in plan.blocks(geometry, out.shape, regions.dtype.itemsize, chosen):
        sums = plan.table_of(out, block, regions.dtype)
        for tile in plan.tiles(geometry, block, out.shape[2:], sums):
            _scatter_tile(sums, tile, grad[tile.boxes, block.channels])
        part = out[block.images, block.channels]
        part.copy_(plan.pixels_of(sums, part.shape))


def _axis(edges: Tensor, bins: int, size: int, ratio: int, aligned: bool) -> plan.Axis:
    taps, samples = axis_taps(edges, bins, size, ratio, aligned)
    count = (taps.box * bins + taps.bin).bincount(minlength=len(edges) * bins)
    first = count.cumsum(0) - count
    weights = taps.weight / samples[taps.box, 0]
    return plan.Axis(first.view(-1, bins), count.view(-1, bins), taps.pixel, weights)


def _weighted_sums(table: Tensor, tile: plan.Tile) -> Tensor:
    """Returns each bin's weighted sum, as [bins sorted by length, C]."""
    sums = table.new_empty(len(tile.order), table.shape[1])
    for bins, rows, weights, continues in tile.gathers:
        pixels = table.index_select(0, rows.view(-1)).view(*rows.shape, -1)
        if continues:
            sums[bins].add_(pixels.mul_(weights).sum(1))
        else:
            torch.sum(pixels.mul_(weights), 1, out=sums[bins])
        del pixels  # frees its memory before the next gather
    return sums


def _scatter_tile(sums: Tensor, tile: plan.Tile, grad: Tensor) -> None:
    """Adds the transpose of `_weighted_sums`, applied to `grad`, to `sums`."""
    channels = sums.shape[1]
    by_bin = grad.permute(0, 2, 3, 1).reshape(-1, channels)
    by_length = by_bin.index_select(0, upload(tile.order.int(), sums))[:, None]
    for bins, rows, weights, _ in tile.gathers:
        add_at(sums, rows.view(-1), (by_length[bins] * weights).view(-1, channels))
