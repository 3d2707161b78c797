"""The derivatives of the overlap of rotated boxes. docs/rotated.md has the method."""

import math

import torch
from torch import Tensor

from ascend_ops.shared.rotated_overlap import Boxes, difference, high_bits, within

# Edges coincide if they are this close, in radians and as a fraction of the boxes' sizes and
# offset. The value is far below the rounding error of the boxes, and well above the rounding error
# of the gaps between their edges.
TIE = {torch.float32: 2.0**-30, torch.float64: 2.0**-40}

Pair = tuple[Tensor, Tensor]  # a number stored as the sum of two, which gives 34 bits in float32


def slopes(a: Boxes, b: Boxes, ious: Tensor, grad: Tensor, divisor: str) -> Tensor:
    """Returns `grad` times the derivatives of `ious` by `a`, in five rows along the axes of `a`."""
    zero = torch.zeros_like(ious)
    sizes = (a.half_width + a.half_height) + (b.half_width + b.half_height)
    is_near = (b.x - a.x).abs().maximum((b.y - a.y).abs()) < 2 * sizes  # false for NaN
    dx, dy = (
        (torch.where(is_near, offset, zero), torch.where(is_near, error, zero))
        for offset, error in (difference(b.x, a.x), difference(b.y, a.y))
    )
    lengths, middles = _edges_inside(a, b, dx, dy)
    meet = is_near & ((ious > 0) | (lengths.sum(0) > 0))

    # The ratio's derivative is (gain * d(shared area) - loss * d(area of a)) / whole.
    area_a, area_b = (4 * (box.half_width * box.half_height) for box in (a, b))
    if divisor == "union":
        gain = 1 + ious
        lengths, loss, whole = lengths * gain, ious, (area_a + area_b) / gain
    else:
        loss, whole = (ious, area_a) if divisor == "boxes" else (zero, area_b)
    right, bottom, left, top = lengths
    by_shape = [
        right - left,
        bottom - top,
        (right + left) / 2 - loss * (2 * a.half_height),
        (bottom + top) / 2 - loss * (2 * a.half_width),
    ]
    by_angle = (lengths / whole * middles).sum(0, keepdim=True)
    found = torch.cat([torch.stack(by_shape) / whole, by_angle])
    grad = torch.where(meet, grad, zero)
    grad = grad + 0 * grad  # makes infinity NaN, so the order of later steps does not matter
    return torch.where(meet, found * grad, zero)


def as_rows(a: Boxes, totals: Tensor) -> Tensor:
    """Converts sums of `slopes` to gradients of (x, y, width, height, degrees)."""
    along, across, width, height, radians = totals
    tangent, is_swapped = a.head + a.tail, a.swapped > 0
    columns = [
        (along + across * tangent) * a.cosine,
        (across - along * tangent) * a.cosine,
        torch.where(is_swapped, height, width),
        torch.where(is_swapped, width, height),
        radians * math.radians(1),
    ]
    return torch.stack(columns, 1)


def _edges_inside(a: Boxes, b: Boxes, dx: Pair, dy: Pair) -> tuple[Tensor, Tensor]:
    """Returns the length and middle of the part inside b of a's right, bottom, left, top edge."""
    # Turn b by 90 degrees if that brings its angle closer to a's. Then only corresponding edges can
    # be parallel.
    shift = 45 * ((a.degrees - b.degrees).detach() / 90).round()
    turn = ((a.degrees - shift) - (b.degrees + shift)) * math.radians(1)
    sine, versine = turn.sin(), 2 * (turn / 2).sin().square()
    own = torch.stack([a.half_width, a.half_height])
    other = torch.stack([b.half_width, b.half_height])
    other = torch.where(shift == 0, other, other.flip(0))

    # From here on, dimension 0 selects between opposite edges, and dimension 1 between adjacent
    # ones.
    high, low = (torch.stack([part, -part]) for part in _along_axes(a, dx, dy))
    offset = high + low
    sideways = torch.stack([offset[:, 1], -offset[:, 0]], 1)
    depth = own - offset

    # Compute how far each edge is inside b's corresponding edge, and inside the opposite edge.
    less, more = difference(other, own), difference(other, -own)
    like = (less[0] + high) + (less[1] + low) + depth * versine
    opposite = (more[0] - high) + (more[1] - low) - depth * versine
    tie = TIE[turn.dtype]
    is_parallel = turn.abs() <= tie
    band = (dx[0].abs() + dy[0].abs() + more[0]) * tie
    share = ((like - within(like, band)).sign() + (opposite - within(opposite, band)).sign()) / 2
    share = torch.where(is_parallel, share, torch.ones_like(share))

    # b's other two edges always cut the edge's line. The corresponding and the opposite edge cut it
    # too, unless they are parallel to it.
    ends = [(depth * sine + side) / (1 - versine) for side in (-other.flip(0), other.flip(0))]
    sine = torch.where(is_parallel, torch.ones_like(sine), sine)
    cuts = like / sine, -opposite / sine
    start = torch.where(is_parallel, ends[0], ends[0].maximum(torch.minimum(*cuts)))
    end = torch.where(is_parallel, ends[1], ends[1].minimum(torch.maximum(*cuts)))
    start, end = (within(place + sideways, own.flip(0)) for place in (start, end))
    lengths = (end - start).clamp(min=0) * share
    return lengths.flatten(0, 1), ((start + end) / 2).flatten(0, 1)


def _along_axes(a: Boxes, dx: Pair, dy: Pair) -> Pair:
    """Returns (dx - dy * tangent, dy + dx * tangent) / secant. Products of two heads are exact."""
    secant = 1 / a.cosine
    secant_head = (secant.detach() * 2**11).round() / 2**11
    missing = (1 - secant_head * secant_head + a.head * a.head) + a.tail * (2 * a.head + a.tail)
    secant_tail = missing / (secant_head + secant)

    base, base_error = (torch.stack(parts) for parts in zip(dx, dy, strict=True))
    factor, factor_error = (torch.stack([-y, x]) for x, y in zip(dx, dy, strict=True))
    factor_head = high_bits(factor)
    turned, lost = difference(base, -factor_head * a.head)
    small = (base_error + factor_error * a.head + lost) + factor * a.tail
    small = small + (factor - factor_head) * a.head
    high = high_bits((turned + small) * a.cosine)
    return high, ((turned - high * secant_head) + (small - high * secant_tail)) * a.cosine
