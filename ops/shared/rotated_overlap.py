"""The overlap of rotated boxes, in stock operators. docs/rotated.md has the method."""

import functools
import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

STEPS_PER_DEGREE = 64  # in the table of tangents


class Boxes(NamedTuple):
    """Boxes whose angles are reduced to at most 45 degrees by quarter turns.

    The tangent of the angle is `head + tail`.
    """

    x: Tensor  # NaN for a box without area, whose other fields are finite
    y: Tensor
    half_width: Tensor
    half_height: Tensor
    head: Tensor  # has 12 bits, so that its products can be exact
    tail: Tensor
    cosine: Tensor
    degrees: Tensor
    swapped: Tensor  # 1 if the turn exchanged width and height, and else 0


def new_tangents(device: torch.device, dtype: torch.dtype) -> Tensor:
    """Returns the table of tangents from -45 to 45 degrees: a row of heads and a row of tails."""
    steps = np.arange(-45 * STEPS_PER_DEGREE, 45 * STEPS_PER_DEGREE + 1)
    exact = np.tan(np.radians(steps / STEPS_PER_DEGREE))
    heads = np.round(exact * 2**12) / 2**12
    return torch.tensor(np.stack([heads, exact - heads]), dtype=dtype).to(device)


tangents = functools.cache(new_tangents)  # only for use inside kernels, which are never traced


def read_boxes(boxes: Tensor, table: Tensor) -> Tensor:
    """Returns the fields of `Boxes` as rows, in the dtype of the tangent table `table`."""
    fields = boxes.to(table.dtype).t().contiguous()
    x, _, width, height, degrees = fields
    area, limits = width * height, torch.finfo(table.dtype)
    has_area = (width > 0) & (area >= limits.tiny) & (area <= limits.max / 16) & (degrees * 0 == 0)
    y, width, height, degrees = torch.where(has_area, fields[1:], torch.ones_like(x))
    degrees = degrees.fmod(180)
    quarters = (degrees.detach() / 90).round()
    degrees = degrees - 90 * quarters
    steps = degrees * STEPS_PER_DEGREE
    nearest = steps.detach().round().clamp(-45 * STEPS_PER_DEGREE, 45 * STEPS_PER_DEGREE)
    places = (nearest + 45 * STEPS_PER_DEGREE).int()
    head, tail = table.index_select(1, places)

    # Use the formula for the tangent of a sum. The second angle is so small that two Taylor terms
    # give its tangent.
    rest = (steps - nearest) * math.radians(1 / STEPS_PER_DEGREE)
    rest, tangent = rest + rest * rest * rest / 3, head + tail
    tail = tail + rest * (1 + tangent * tangent) / (1 - tangent * rest)
    tangent, is_swapped = head + tail, quarters.abs() == 1
    read = Boxes(
        torch.where(has_area, x, torch.full_like(x, math.nan)),
        y,
        torch.where(is_swapped, height, width) / 2,
        torch.where(is_swapped, width, height) / 2,
        head,
        tail,
        (1 + tangent * tangent).rsqrt(),
        degrees,
        is_swapped.to(table.dtype),
    )
    return torch.stack(read)


def overlap(a: Boxes, b: Boxes, mode: str) -> Tensor:
    # Compute the offset of b's centre from a's along b's axes, and the rotation from b's axes to
    # a's.
    dx, dy = difference(b.x, a.x), difference(b.y, a.y)
    u = _plus_product(dx, dy, -b.head, -b.tail) * b.cosine
    v = _plus_product(dy, dx, b.head, b.tail) * b.cosine
    cosine = (1 + a.head * b.head) + (a.head * b.tail + a.tail * (b.head + b.tail))
    sine = (a.head - b.head) + (a.tail - b.tail)
    length = (cosine * cosine + sine * sine).sqrt()
    cosine, sine = cosine / length, sine / length

    # b's edges are the lines nx * x + ny * y = distance, in a's frame.
    left, right = u - b.half_width, u + b.half_width
    top, bottom = v - b.half_height, v + b.half_height
    distance = torch.stack([right, bottom, left, top]).unflatten(0, (2, 2))
    nx, ny = torch.stack([cosine, -sine]), torch.stack([sine, cosine])
    over_nx, over_ny = (n / (n * n + torch.finfo(n.dtype).tiny) for n in (nx, ny))
    corners = (right, top), (right, bottom), (left, bottom), (left, top)
    ys = [along * sine + across * cosine for along, across in corners]
    closed = within(torch.stack([*ys, ys[0]]), a.half_height)
    y0, y1 = closed[:4].view_as(distance), closed[1:].view_as(distance)

    # Integrate x dy along each edge of b, with x and y clamped to a.
    x0, x1 = (within((distance - ny * y) * over_nx, a.half_width) for y in (y0, y1))
    enters, leaves = (within((distance - nx * x) * over_ny, a.half_height) for x in (x0, x1))
    shared = (x1 * y1 - x0 * y0 - (x1 - x0) * (enters + leaves) * 0.5).sum((0, 1))

    # Boxes get exactly 0 if an axis of either box separates them.
    c, s = cosine.abs(), sine.abs()
    meet = (
        (u.abs() < b.half_width + a.half_width * c + a.half_height * s)
        & (v.abs() < b.half_height + a.half_width * s + a.half_height * c)
        & ((u * cosine - v * sine).abs() < a.half_width + b.half_width * c + b.half_height * s)
        & ((u * sine + v * cosine).abs() < a.half_height + b.half_width * s + b.half_height * c)
    )
    area_a, area_b = (4 * (box.half_width * box.half_height) for box in (a, b))
    shared = shared.clamp(min=0).minimum(area_a).minimum(area_b)
    whole = area_a if mode == "iof" else area_a + area_b - shared
    return torch.where(meet, shared / whole, torch.zeros_like(shared))


def within(value: Tensor, limit: Tensor) -> Tensor:
    return value.maximum(-limit).minimum(limit)


def difference(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the rounded `a - b` and its rounding error."""
    rounded = a - b
    part_of_b = a - rounded
    return rounded, ((a - (rounded + part_of_b)) + (part_of_b - b)).detach()


def high_bits(value: Tensor) -> Tensor:
    """Returns the leading 12 bits of a float32, detached: the remainder carries the derivative."""
    scaled = value.detach() * 4097
    return scaled - (scaled - value.detach())


def _plus_product(
    base: tuple[Tensor, Tensor], factor: tuple[Tensor, Tensor], head: Tensor, tail: Tensor
) -> Tensor:
    """Computes `base + factor * (head + tail)` with extra precision.

    The terms may cancel down to the thickness of a long, thin box.
    """
    high = high_bits(factor[0])
    small = base[1] + factor[1] * head + factor[0] * tail
    return base[0] + high * head + (factor[0] - high) * head + small
