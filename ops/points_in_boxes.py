"""points_in_boxes: which 3-D boxes hold each point. Every rounding here is part of the contract."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from ascend_ops.library import Operator, as_bool, check_tensor, cpu, fx_node, has_proxy
from ascend_ops.meta import points_in_boxes as rules
from ascend_ops.shared.roi_rotation import cosine_and_sine

_OP = "points_in_boxes"
_PAIRS_AT_ONCE = 10 * 2**20  # each takes at most 18 bytes of scratch in float32
DEGREES_A_RADIAN = 180 / math.pi


def points_in_boxes(points: Tensor, boxes: Tensor, *, first: bool = False) -> Tensor:
    """Finds the 3-D boxes that hold each point.

    A point on a box's side is outside, and a point on its top or bottom is inside. A point on an
    edge gets the same answer on every device. A box with a non-finite value holds nothing, and a
    point with a non-finite coordinate is in no box.

    Args:
        points (Tensor[B, P, 3]): rows of (x, y, z), of any real dtype.
        boxes (Tensor[B, M, 7]): rows of (centre x, y, z, length, width, height, yaw). The yaw
            turns the length from x towards y, in radians.
        first: whether to return only the first box that holds each point.

    Returns:
        Tensor[B, P, M] of bools; or with ``first`` Tensor[B, P] of int64, with -1 for no box.
    """
    if has_proxy(points, boxes, first):
        return fx_node(points_in_boxes, points, boxes, first=first)
    check_tensor(_OP, "points", points)
    check_tensor(_OP, "boxes", boxes)
    return POINTS_IN_BOXES.fast_call(points, boxes, as_bool(_OP, "first", first))


def _common_dtype(points: Tensor, boxes: Tensor) -> torch.dtype:
    return torch.float64 if torch.float64 in (points.dtype, boxes.dtype) else torch.float32


def reference(points: Tensor, boxes: Tensor, first: bool = False) -> Tensor:
    out = rules.points_in_boxes(points, boxes, first)
    fill_in_blocks(out, points, boxes, first)
    return out


def fill_in_blocks(out: Tensor, points: Tensor, boxes: Tensor, first: bool) -> None:
    count, dtype = boxes.shape[1], _common_dtype(points, boxes)
    if out.numel() == 0:
        return
    if count == 0:
        out.fill_(-1)
        return
    frames = _frames(boxes.to(dtype))
    if first:
        countdown = torch.arange(count, 0, -1, dtype=torch.float32, device=out.device)
    for clouds, rows in blocks_of_points(points, max(_PAIRS_AT_ONCE // max(count, 4), 1)):
        inside = _inside(points[clouds, rows].to(dtype), frames[:, clouds])
        if first:
            best = (inside * countdown).amax(2)
            out[clouds, rows].copy_(torch.where(best == 0, -1.0, count - best))
        else:
            out[clouds, rows].copy_(inside)


def _frames(boxes: Tensor) -> Tensor:
    """Returns [8, B, 1, M]: each box's centre, its half sizes, and its yaw's cosine and sine."""
    fields = boxes.permute(2, 0, 1)[:, :, None]
    nan_or_zero = (fields - fields).sum(0)
    turn = cosine_and_sine(fields[6:] * DEGREES_A_RADIAN)
    return torch.cat([fields[:3], fields[3:6] * 0.5 + nan_or_zero, *turn])


def _inside(points: Tensor, frames: Tensor) -> Tensor:
    x, y, z, half_length, half_width, half_height, cosine, sine = frames
    inside = (points[..., 2:] - z).abs_() <= half_height
    dx, dy = points[..., :1] - x, points[..., 1:2] - y
    inside &= (dx * cosine).add_(dy * sine).abs_() < half_length
    inside &= dy.mul_(cosine).sub_(dx.mul_(sine)).abs_() < half_width
    return inside


def blocks_of_points(points: Tensor, at_once: int) -> Iterator[tuple[slice, slice]]:
    """Yields the slices of each block, which is several whole clouds or a part of one cloud."""
    clouds, count, _ = points.shape
    together = max(at_once // count, 1)
    for cloud in range(0, clouds, together):
        for row in range(0, count, at_once):
            yield slice(cloud, cloud + together), slice(row, row + at_once)


POINTS_IN_BOXES = Operator(
    "ascend_ops::points_in_boxes(Tensor points, Tensor boxes, bool first=False) -> Tensor",
    rules.points_in_boxes,
    reference,
    refuses={
        "npu float64": "the chips compute in float32",
        "torchair": "no GE node is known to round a point on an edge as we do",
    },
)
POINTS_IN_BOXES.derivatives(of=[])
POINTS_IN_BOXES.reuses_memory = True


@POINTS_IN_BOXES.cpu_kernel
def _on_cpu(out: Tensor, points: Tensor, boxes: Tensor, first: bool) -> None:
    dtype = _common_dtype(points, boxes)
    cpu.kernels.points_in_boxes(cpu.width, out, points.to(dtype), boxes.to(dtype), first)


@POINTS_IN_BOXES.vmap
def _batched(size: int, batched: set[str], points: Tensor, boxes: Tensor, first: bool) -> Tensor:
    clouds = boxes.shape[-3]
    points, boxes = (each.expand(size, -1, -1, -1).flatten(0, 1) for each in (points, boxes))
    return POINTS_IN_BOXES.fast_call(points, boxes, first).unflatten(0, (size, clouds))
