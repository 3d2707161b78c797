"""The stock routes of roi_align_rotated and multi_scale_roi_align.

The host lists which pixels each bin reads, because the chips' division may round differently. All
feature maps form one table, with a row for each pixel and a row of zeros after each image. The
device adds weighted rows: rows of that table in the forward, and of the bins' gradients in the
backward.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ascend_ops.library import Aclnn
from ascend_ops.library.chips import current_chip
from ascend_ops.library.precision import compute_dtype, widened
from ascend_ops.npu.chips import CHIPS_WITH_BAGS
from ascend_ops.npu.gather_plan import GATHER_BYTES, fill_with_nan
from ascend_ops.npu.roi_grid import grid_of
from ascend_ops.npu.transfers import upload
from ascend_ops.shared.long_sums import add_at
from ascend_ops.shared.roi_align_reference import boxes_by_level, reads_on_host
from ascend_ops.shared.roi_taps import Origins, Reads, as_rows, finite_boxes, from_rows

_MOST_READS = 2**22  # the most reads that are uploaded at once
_MOST_IN_GRID = 2**24  # the most reads for which a `Grid` is used
_RUN = 64  # the most terms of one running sum
_SPLIT = Aclnn("aclnnSplitWithSize", "Tensor self, int[] sizes, int64 dim, Tensor[] out")


class _Pyramid:
    """The table rows that a call's bins read. The table holds each image's levels in order."""

    def __init__(
        self,
        op: str,
        sizes: Sequence[Sequence[int]],
        pooled: Tensor,
        boxes: Tensor,
        levels: Tensor,
        scales: Sequence[Sequence[float]],
        **sampling: Any,
    ) -> None:
        """`boxes` and `levels` are on the host."""
        self.dtype, bins = compute_dtype(pooled.dtype), pooled.shape[2:]
        planes = [height * width for *_, height, width in sizes]
        self.image_rows = sum(planes) + 1
        self.finite = finite_boxes(boxes, self.dtype)
        self._per_box = math.prod(bins)
        self._samples = torch.ones(len(boxes), 1, dtype=self.dtype, device="cpu")
        self._reads: list[Iterator[Reads]] = []
        by_level = boxes_by_level(op, sizes[0][0], boxes, levels, len(sizes))
        taps = 4 * max(sampling["sampling_ratio"], 0) ** 2
        fits = len(boxes) * self._per_box * taps <= _MOST_IN_GRID and taps <= _RUN
        fits = fits and sizes[0][0] * self.image_rows < 2**30 and _has_bags(self.dtype)
        self.grid = None
        if fits and 0 not in (taps, len(boxes), *planes):
            self.grid = grid_of(boxes, levels, sizes, bins, scales, **sampling)
            return
        for level, members in enumerate(by_level):
            if len(members) and 0 not in sizes[level]:
                own = boxes[members]
                first_pixels = own[:, 0].long() * self.image_rows + sum(planes[:level])
                origins = Origins(members * self._per_box, first_pixels)
                size = sizes[level][0], 1, *sizes[level][2:]  # the lists serve all channels
                reads, self._samples[members] = reads_on_host(
                    own, origins, size, bins, self.dtype, spatial_scale=scales[level], **sampling
                )
                self._reads.append(reads)

    def reads(self) -> Iterator[Reads]:
        """Yields the reads of all levels in as few chunks as possible, weighted to give means."""
        if self.grid is not None:
            # With the boxes last, the CPU's inner loops are long.
            pixels, weights = self.grid.pairs(lambda each: each.movedim(0, -1).contiguous())
            bins = torch.arange(len(self.finite) * self._per_box, dtype=torch.int32, device="cpu")
            bins = bins.view(-1, *pixels.shape[:2], 1, 1, 1, 1).movedim(0, -1).contiguous()
            yield Reads(bins.expand_as(pixels).flatten(), pixels.flatten(), weights.view(-1, 1))
            return
        waiting: list[Reads] = []
        samples = self._samples.repeat_interleave(self._per_box)
        for bin, pixel, weight in itertools.chain(*self._reads):
            if waiting and sum(len(each.bin) for each in waiting) + len(bin) > _MOST_READS:
                yield Reads(*map(torch.cat, zip(*waiting, strict=True)))
                waiting = []
            if len(bin):
                shares = weight / samples.index_select(0, bin)[:, None]
                waiting.append(Reads(bin, pixel, shares))
        if waiting:
            yield Reads(*map(torch.cat, zip(*waiting, strict=True)))


def gather(op: str, out: Tensor, maps: Sequence[Tensor], **arguments: Any) -> None:
    pyramid, bins = _Pyramid(op, [each.shape for each in maps], out, **arguments), out.shape[2:]
    if out.numel() == 0:
        return
    planes = [each.flatten(2).mT for each in maps if each.numel()]
    zeros = out.new_zeros(len(maps[0]), 1, out.shape[1])
    table = widened(torch.cat([*planes, zeros], dim=1)).flatten(0, 1).contiguous()
    if pyramid.grid is not None:
        pairs = pyramid.grid.pairs(lambda each: upload(each, table))
        rows, weights = (each.flatten(3).flatten(0, 2) for each in pairs)
        sums = F.embedding_bag(rows, table.detach(), mode="sum", per_sample_weights=weights)
    else:
        sums = table.new_zeros(len(out) * math.prod(bins), out.shape[1])
        for reads in pyramid.reads():
            _add_rows(sums, reads.bin, table, reads.pixel, reads.weight)
    out.copy_(from_rows(sums, len(out), bins))
    fill_with_nan(out, pyramid.finite)


def scatter(op: str, outs: Sequence[Tensor], grad: Tensor, **arguments: Any) -> None:
    """The transpose of `gather`."""
    pyramid = _Pyramid(op, [out.shape for out in outs], grad, **arguments)
    sums = grad.new_zeros(len(outs[0]), pyramid.image_rows, grad.shape[1], dtype=pyramid.dtype)
    if sums[:, :-1].numel() == 0:
        return
    shares = widened(as_rows(grad)).contiguous()
    for reads in pyramid.reads():
        _add_rows(sums.flatten(0, 1), reads.pixel, shares, reads.bin, reads.weight)
    _split(sums.to(grad.dtype)[:, :-1], [out.flatten(2) for out in outs if out.numel()])


def _split(table: Tensor, outs: Sequence[Tensor]) -> None:
    """Splits [N, pixels, C] into [N, C, pixels] per level. torch_npu would copy each separately."""
    sizes = [out.shape[2] for out in outs]
    if len(outs) == 1 or table.dtype is torch.float64 or _SPLIT.unavailable():
        torch.split_with_sizes_copy(table.mT, sizes, 2, out=list(outs))
    elif outs[0].is_contiguous():
        _SPLIT(table.mT, sizes, 2, outs)
    else:
        _SPLIT(table, sizes, 1, [out.mT for out in outs])


def _runs(targets: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the start and the target of each short run of equal values in sorted `targets`."""
    counts = targets.bincount()
    ends = counts.cumsum(0)
    begins = torch.zeros_like(targets, dtype=torch.bool)
    begins[(ends - counts)[counts > 0]] = True
    begins[::_RUN] = True
    starts = begins.nonzero().view(-1)
    return starts, torch.searchsorted(ends, starts, right=True)


def _has_bags(dtype: torch.dtype) -> bool:
    return dtype is torch.float32 and current_chip().name in CHIPS_WITH_BAGS


def _add_rows(sums: Tensor, targets: Tensor, table: Tensor, rows: Tensor, weights: Tensor) -> None:
    """Does `sums[targets] += table[rows] * weights`. The three lists are on the host."""
    narrow = torch.int32 if max(len(sums), len(table)) < 2**31 else torch.int64

    def indices(values: Tensor) -> Tensor:
        return upload(values.to(narrow), table)

    if _has_bags(table.dtype):
        # An embedding bag does not store the products, so one launch can handle any number.
        keys = targets.float() if len(sums) <= 2**24 else targets  # integers sort on the AI CPU
        order = upload(keys, table).sort(stable=True).indices
        starts, owners = _runs(targets)
        runs = F.embedding_bag(
            indices(rows).index_select(0, order),
            table.detach(),
            indices(starts),
            mode="sum",
            per_sample_weights=upload(weights.view(-1), table).index_select(0, order),
        )
        add_at(sums, indices(owners), runs)
        return
    most = max(GATHER_BYTES // (table.shape[1] * table.itemsize), 1)
    lists = indices(targets), indices(rows), upload(weights, table)
    for own_targets, own_rows, shares in zip(*(each.split(most) for each in lists), strict=True):
        add_at(sums, own_targets, table.index_select(0, own_rows).mul_(shares))
