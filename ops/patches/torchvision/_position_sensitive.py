"""torchvision's ps_roi_align and ps_roi_pool, in plain torch, for devices that have no kernel.

Each bin has channels of its own. So the feature map is read as a table with a row for each image,
bin and pixel, and a bin is a weighted sum of rows.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ascend_ops.library.precision import compute_dtype, widened
from ascend_ops.library.private import scoped_library
from ascend_ops.meta.checks import FLOATS, REALS, check_dtype, check_shape
from ascend_ops.patches.torchvision._patch import PATCH, failing_as_theirs, has_derivative
from ascend_ops.patches.torchvision._pooling import autocast_on_npu
from ascend_ops.patches.torchvision._uncompiled import lacks_compiled_part
from ascend_ops.shared.long_sums import add_at, sum_dtype
from ascend_ops.shared.roi_align_reference import axis_taps, where_finite
from ascend_ops.shared.roi_sampling import corners_in_pixels, divide_into_bins
from ascend_ops.shared.roi_taps import (
    Origins,
    Reads,
    Taps,
    as_rows,
    enumerate_counts,
    from_rows,
    image_indices,
    pair_taps,
)

# Takes the boxes' edges [K, 2] and the numbers of bins and pixels along one axis. Returns the taps
# and the divisor of each bin.
Axis = Callable[[Tensor, int, int], tuple[Taps, Tensor]]


def ps_roi_align(input: Tensor, rois: Tensor, scale: float, *args: int) -> tuple[Tensor, Tensor]:
    *bins, ratio = args
    return _pool("ps_roi_align", input, rois, scale, bins, partial(_sampled, ratio=ratio))


def ps_roi_align_backward(
    grad: Tensor, rois: Tensor, _: Tensor, scale: float, *args: int
) -> Tensor:
    _height, _width, ratio, *size = args
    return _spread("ps_roi_align", grad, rois, scale, size, partial(_sampled, ratio=ratio))


def ps_roi_pool(input: Tensor, rois: Tensor, scale: float, *bins: int) -> tuple[Tensor, Tensor]:
    """Skips the last row and column as torchvision does, although the backward includes them."""
    return _pool("ps_roi_pool", input, rois, scale, bins, partial(_spanned, unread=1))


def ps_roi_pool_backward(grad: Tensor, rois: Tensor, _: Tensor, scale: float, *args: int) -> Tensor:
    return _spread("ps_roi_pool", grad, rois, scale, args[2:], partial(_spanned, unread=0))


def _sampled(edges: Tensor, bins: int, size: int, ratio: int) -> tuple[Taps, Tensor]:
    """The `Axis` of ps_roi_align. A bin without samples gives 0 / 0, as in torchvision."""
    taps, _ = axis_taps(edges, bins, size, ratio, aligned=True)
    return taps, divide_into_bins(edges, bins, ratio, aligned=True).samples


def _spanned(edges: Tensor, bins: int, size: int, unread: int) -> tuple[Taps, Tensor]:
    finite = edges.isfinite().all(1, keepdim=True)
    exact = edges.nan_to_num().clamp(-(2**29), 2**29).double()
    first, last = (exact + 0.5 * exact.sign()).long().split(1, dim=1)  # ties round away from 0
    step = (last - first).clamp(min=1).to(edges.dtype) / bins
    bounds = torch.arange(bins + 1, device="cpu") * step
    start, end = (
        (edge.long() + first).clamp(0, max(size - unread, 0))
        for edge in (bounds[:, :-1].floor(), bounds[:, 1:].ceil())
    )
    box, bin, offset = enumerate_counts((end - start) * finite)
    taps = Taps(box, bin, start[box, bin] + offset, edges.new_ones(len(box)))
    return taps, (end - start).clamp(min=1)


def _reads(
    op: str, like: Tensor, rois: Tensor, scale: float, size: Any, bins: Sequence[int], axis: Axis
) -> tuple[Iterator[Reads], Tensor]:
    """Returns the table rows that each bin sums, and the divisors of the sums."""
    check_dtype(op, "rois", rois, REALS)
    check_shape(op, "rois", rois, ("K", 5))
    images, channels, height, width = size
    per_box, plane = math.prod(bins), height * width
    if min(bins) < 1 or channels % per_box:
        raise ValueError(
            f"{op}: output_size must be positive, and its bins must divide the {channels} "
            f"channels, got {list(bins)}"
        )
    rois = rois.detach().cpu()
    # torchvision truncates a fractional image index.
    first_planes = image_indices(op, widened(rois).trunc(), images) * per_box
    corners = corners_in_pixels(rois, (scale, scale), compute_dtype(like.dtype))
    rows, down = axis(corners[:, 1::2], bins[0], height)
    columns, across = axis(corners[:, ::2], bins[1], width)
    table_size = images * per_box, channels // per_box, height, width
    origins = Origins.of(first_planes, table_size, bins)
    reads = (
        Reads(bin, pixel + bin % per_box * plane, weight).to(like.device)
        for bin, pixel, weight in pair_taps(rows, columns, origins, table_size, bins)
    )
    return reads, (down[:, None, :, None] * across[:, None, None]).to(like.device, corners.dtype)


def _pool(
    op: str, input: Tensor, rois: Tensor, scale: float, bins: Sequence[int], axis: Axis
) -> tuple[Tensor, Tensor]:
    check_dtype(op, "input", input, FLOATS)
    check_shape(op, "input", input, ("N", "C", "H", "W"))
    reads, divisors = _reads(op, input, rois, scale, input.shape, bins, axis)
    images, channels, height, width = input.shape
    per_box = math.prod(bins)
    table = widened(as_rows(input.reshape(images, channels // per_box, per_box, height * width)))
    sums = table.new_zeros(len(rois) * per_box, table.shape[1], dtype=sum_dtype(table))
    for read in reads if sums.numel() else ():
        add_at(sums, read.bin, table.index_select(0, read.pixel) * read.weight)
    means = (from_rows(sums, len(rois), bins) / divisors).to(input.dtype)
    sources = torch.arange(channels, dtype=torch.int32, device=input.device)
    sources = sources.view(means.shape[1:]).expand_as(means)
    return where_finite(rois, means, math.nan).contiguous(), sources.contiguous()


def _spread(
    op: str, grad: Tensor, rois: Tensor, scale: float, size: Sequence[int], axis: Axis
) -> Tensor:
    bins = grad.shape[2:]
    reads, divisors = _reads(f"{op}_backward", grad, rois, scale, size, bins, axis)
    shares, planes = as_rows(widened(grad) / divisors), (math.prod(bins), size[2] * size[3])
    sums = shares.new_zeros(size[0] * math.prod(planes), shares.shape[1], dtype=sum_dtype(shares))
    for read in reads if sums.numel() else ():
        add_at(sums, read.pixel, shares.index_select(0, read.bin) * read.weight)
    return from_rows(sums, size[0], planes).to(grad.dtype).reshape(size).contiguous()


_KERNELS: dict[str, tuple[Callable[..., Any], Callable[..., Any]]] = {
    "ps_roi_align": (ps_roi_align, ps_roi_align_backward),
    "ps_roi_pool": (ps_roi_pool, ps_roi_pool_backward),
}


@PATCH.step
def _supply_kernels(undo: ExitStack) -> None:
    """Registers our kernels. torchvision's own CPU kernels stay, since they are faster."""
    library = undo.enter_context(scoped_library("torchvision", "IMPL"))
    for name, (forward, backward) in _KERNELS.items():
        for key in ("PrivateUse1", "CPU") if lacks_compiled_part() else ("PrivateUse1",):
            library.impl(name, failing_as_theirs(forward), key, allow_override=True)
            library.impl(f"_{name}_backward", failing_as_theirs(backward), key, allow_override=True)
        if not has_derivative(name):
            torch.library.register_autograd(
                f"torchvision::{name}", partial(_backward, name), setup_context=_save, lib=library
            )


def _save(ctx: Any, inputs: Sequence[Any], output: Sequence[Tensor]) -> None:
    input, rois, *settings = inputs
    ctx.save_for_backward(rois, output[1])
    ctx.settings, ctx.size = settings, input.shape


def _backward(name: str, ctx: Any, grad: Tensor, _: Any) -> tuple[Tensor | None, ...]:
    op = getattr(torch.ops.torchvision, f"_{name}_backward")
    return op(grad, *ctx.saved_tensors, *ctx.settings, *ctx.size), None, *[None] * len(ctx.settings)


for _name in _KERNELS:
    autocast_on_npu(_name)
