"""The stock routes of roi_align_rotated and multi_scale_roi_align.

The host lists which pixels each bin reads, since the chips' division may round otherwise. All
feature maps make one table with a row for each pixel, and the device adds weighted rows: of that
table for the bins, or of the bins' gradients for the pixels.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ascend_ops.library.chips import current_chip
from ascend_ops.library.precision import compute_dtype, widened
from ascend_ops.npu.gather_plan import GATHER_BYTES, fill_with_nan
from ascend_ops.npu.transfers import upload
from ascend_ops.shared.long_sums import add_at
from ascend_ops.shared.roi_align_reference import boxes_by_level, reads_on_host
from ascend_ops.shared.roi_taps import Reads, as_rows, finite_boxes, from_rows

_MOST_READS = 2**22  # that go to the device at once
_RUN = 64  # terms of one running sum
_CHIPS_WITH_BAGS = ("A2", "A3", "950")


def gather(op: str, out: Tensor, maps: Sequence[Tensor], boxes: Tensor, **sampling: Any) -> None:
    """`boxes` are on the host. `sampling` has their levels and scales."""
    dtype, bins = compute_dtype(out.dtype), out.shape[2:]
    sums = out.new_zeros(len(out) * math.prod(bins), out.shape[1], dtype=dtype)
    table = None
    for reads in _reads(op, [each.shape for each in maps], bins, dtype, boxes, **sampling):
        if table is None:
            planes = [each.flatten(2).mT for each in maps if each.numel()]
            table = widened(torch.cat(planes, dim=1)).flatten(0, 1).contiguous()
        _add_rows(sums, reads.bin, table, reads.pixel, reads.weight)
    if out.numel():
        out.copy_(from_rows(sums, len(out), bins))
        fill_with_nan(out, finite_boxes(boxes, dtype))


def scatter(op: str, outs: Sequence[Tensor], grad: Tensor, boxes: Tensor, **sampling: Any) -> None:
    """The transpose of `gather`."""
    sizes, dtype = [out.shape for out in outs], compute_dtype(grad.dtype)
    outs = [out.flatten(2) for out in outs if out.numel()]
    (images, channels, *_), pixels = sizes[0], [out.shape[2] for out in outs]
    sums = grad.new_zeros(images, sum(pixels), channels, dtype=dtype)
    shares = widened(as_rows(grad)).contiguous()
    for reads in _reads(op, sizes, grad.shape[2:], dtype, boxes, **sampling):
        _add_rows(sums.flatten(0, 1), reads.pixel, shares, reads.bin, reads.weight)
    if outs:
        torch.split_with_sizes_copy(sums.to(grad.dtype).mT, pixels, 2, out=outs)


def _reads(
    op: str,
    sizes: Sequence[Sequence[int]],
    bins: Sequence[int],
    dtype: torch.dtype,
    boxes: Tensor,
    levels: Tensor,
    scales: Sequence[Sequence[float]],
    **sampling: Any,
) -> Iterator[Reads]:
    """Of all levels, in as few pieces as can be. The table holds each image's levels in turn."""
    planes, per_box = [height * width for *_, height, width in sizes], math.prod(bins)
    waiting: list[Reads] = []
    for level, members in enumerate(boxes_by_level(op, sizes[0][0], boxes, levels, len(sizes))):
        if 0 in sizes[level] or len(members) == 0:
            continue
        size = sizes[level][0], 1, *sizes[level][2:]  # the host's lists do not grow with channels
        reads, samples = reads_on_host(
            op, boxes[members], size, bins, dtype, spatial_scale=scales[level], **sampling
        )
        for bin, pixel, weight in reads:
            box, image = bin // per_box, pixel // planes[level]
            if sum(len(each.bin) for each in waiting) + len(bin) > _MOST_READS:
                yield Reads(*map(torch.cat, zip(*waiting, strict=True)))
                waiting = []
            if len(bin):
                bin = bin + (members[box] - box) * per_box
                pixel = pixel + image * (sum(planes) - planes[level]) + sum(planes[:level])
                waiting.append(Reads(bin, pixel, weight / samples[box]))
    if waiting:
        yield Reads(*map(torch.cat, zip(*waiting, strict=True)))


def _add_rows(sums: Tensor, targets: Tensor, table: Tensor, rows: Tensor, weights: Tensor) -> None:
    """`sums[targets] += table[rows] * weights`, with the three lists on the host."""
    narrow = torch.int32 if max(len(sums), len(table)) < 2**31 else torch.int64

    def indices(values: Tensor) -> Tensor:
        return upload(values.to(narrow), table)

    if table.dtype is torch.float32 and current_chip().name in _CHIPS_WITH_BAGS:
        # An embedding bag stores no product, so one launch serves any number of them.
        targets, order = targets.sort(stable=True)
        place = torch.arange(len(targets), device="cpu") - torch.searchsorted(targets, targets)
        starts = (place % _RUN == 0).nonzero().view(-1)
        runs = F.embedding_bag(
            indices(rows[order]),
            table.detach(),
            indices(starts),
            mode="sum",
            per_sample_weights=upload(weights.view(-1)[order], table),
        )
        add_at(sums, indices(targets[starts]), runs)
        return
    most = max(GATHER_BYTES // (table.shape[1] * table.itemsize), 1)
    lists = indices(targets), indices(rows), upload(weights, table)
    for own_targets, own_rows, shares in zip(*(each.split(most) for each in lists), strict=True):
        add_at(sums, own_targets, table.index_select(0, own_rows).mul_(shares))
