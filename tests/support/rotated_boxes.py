"""Boxes on which rotated IoU is known to go wrong, and shapely's answer for them."""

import functools

import numpy as np
import shapely
import torch

import ascend_ops
from ascend_ops.testing.rows.box_iou_rotated import (
    near_pairs,
    pair_slopes,
    rotated_boxes,
    thin_boxes,
)


def exact_ious(boxes1, boxes2, paired=False, mode="iou"):
    """Returns shapely's IoUs. It snaps to 1e-14 of the scene, or it can lose edges that touch."""
    boxes = torch.cat([boxes1.double(), boxes2.double()]).numpy()
    x, y, width, height, degrees = boxes.T[..., None]
    corners = (width * [-1, 1, 1, -1] + 1j * height * [-1, -1, 1, 1]) / 2
    corners = corners * np.exp(-1j * np.radians(np.fmod(degrees, 360)))
    corners += (x - x[0]) + 1j * (y - y[0])
    polygons = shapely.polygons(np.stack([corners.real, corners.imag], -1))
    a, b = polygons[: len(boxes1)], polygons[len(boxes1) :]
    a = a if paired else a[:, None]
    grid = 2.0 ** np.floor(np.log2(abs(corners).max() * 1e-14))
    shared = shapely.area(shapely.intersection(a, b, grid_size=grid))
    beyond_a = shapely.area(b) - shared if mode == "iou" else 0
    return torch.from_numpy(shared / (shapely.area(a) + beyond_a))


def _coincident():
    boxes = rotated_boxes(4, 50)
    turned = [boxes + torch.tensor([0, 0, 0, 0, turn]) for turn in (0, 1e-5, 1e-3, 180, -720)]
    return torch.cat([*turned, boxes[:, [0, 1, 3, 2, 4]] + torch.tensor([0, 0, 0, 0, 90])])


def _tiled(degrees):
    """Returns tiles that share an edge or a corner. Tiles half a step apart share two lines."""
    steps = torch.cartesian_prod(torch.arange(5.0) * 3.5, torch.arange(3.0) * 3).double()
    centres = torch.view_as_complex(steps) * np.exp(-1j * np.radians(degrees))
    rest = torch.tensor([7, 3, degrees]).expand(15, 3)
    return torch.cat([torch.view_as_real(centres).float(), rest], 1)


def _thin(degrees):
    boxes = thin_boxes(8, 1e6, degrees)
    standing = boxes[:3, [0, 1, 3, 2, 4]] + torch.tensor([0, 0, 0, 0, 90])
    specks = boxes[:2] * torch.tensor([1, 1, 1e-4, 100, 1])
    return torch.cat([boxes, standing, specks])


HARD_BOXES = {
    "coincident": _coincident,
    "sharing edges": lambda: torch.cat([_tiled(degrees) for degrees in (0, 30, 45)]),
    "very thin": lambda: torch.cat([_thin(degrees) for degrees in (0, 17.3, 45, 134.99)]),
    "far away": lambda: rotated_boxes(24, 8, (0.5, 9)) + torch.tensor([4e6, -1e7, 0, 0, 0]),
    "of all sizes": lambda: (
        rotated_boxes(30, 1, (1, 2))
        * 10 ** (rotated_boxes(30, 6, (0, 6), seed=1) - 3).mul(torch.tensor([1, 1, 1, 1, 0]))
    ),
    "turned many times": lambda: rotated_boxes(20, 50) * torch.tensor([1, 1, 1, 1, 5e4]),
}


@functools.cache
def _hard(kind):
    boxes = HARD_BOXES[kind]()
    return boxes, exact_ious(boxes, boxes)


def assert_exact_ious(kind, device):
    boxes, expected = _hard(kind)
    ious = ascend_ops.box_iou_rotated(boxes.to(device), boxes.to(device)).cpu()

    assert (expected > 1e-3).sum() > len(boxes)  # not only each with itself
    assert 0 <= ious.min() <= ious.max() <= 1
    tolerance = 1e-4 if kind == "very thin" else 2e-6
    torch.testing.assert_close(ious.double(), expected, rtol=0, atol=tolerance)


def gradients(boxes1, boxes2, device="cpu", weights=None, **options):
    """Returns the gradients of the weighted sum of IoUs, as [2, N, 5] for two lists of N boxes."""
    leaves = [boxes.to(device).detach().requires_grad_() for boxes in (boxes1, boxes2)]
    ious = ascend_ops.box_iou_rotated(*leaves, **options)
    weights = torch.ones_like(ious) if weights is None else weights.to(device)
    return torch.stack(torch.autograd.grad(ious, leaves, weights)).cpu()


def _all_pairs(boxes):
    return boxes.repeat_interleave(len(boxes), 0), boxes.repeat(len(boxes), 1)


def _equal_angles():
    a, b = near_pairs(40, 100)
    return torch.cat([a[:, :4], b[:, 4:]], 1), b


def _nested():
    outer = rotated_boxes(10, 100, (60, 90))
    inner = torch.cat([outer[:, :2] + 3, rotated_boxes(10, 1, (5, 20), seed=1)[:, 2:]], 1)
    return torch.cat([outer, inner]), torch.cat([inner, outer])


def _on_one_centre():
    """Returns pairs in which two or four edges coincide, some of them a quarter turn apart."""
    shapes = [(4, 2, 0), (4, 3, 0), (2, 4, 90), (6, 2, -180)]
    rows = [[7, 9, w, h, turn + degrees] for degrees in (17.25, 45) for w, h, turn in shapes]
    return _all_pairs(torch.tensor(rows))


def _sharing_edges():
    """Returns pairs that share an edge from inside or from outside, upright or diagonal."""
    upright = [
        [x, y, w, 2, 0] for x, y, w in ((0, 0, 2), (1, 0, 2), (2, 1, 2), (1, 0, 4), (2, 2, 2))
    ]
    slanted = [
        [0, 0, 6, 2, 45],
        [1, -1, 5, 2, 45],
        [2, -2, 2, 7, -45],
        [0, 0, 4, 2, 30],
        [0, 2, 6, 9, 30],
    ]
    return _all_pairs(torch.tensor(upright + slanted).float())


# Boxes whose edges either coincide exactly or are far from it, so that differences give slopes.
PAIRS = {
    "any": lambda: near_pairs(40, 100),
    "equal angles": _equal_angles,
    "nested": _nested,
    "on one centre": _on_one_centre,
    "sharing edges": _sharing_edges,
    "far away": lambda: [
        boxes + torch.tensor([3e5, -1e5, 0, 0, 3600]) for boxes in near_pairs(9, 99)
    ],
}


@functools.cache
def _differences(kind, mode):
    """Returns central differences. At a kink, they give the mean of the slopes on both sides."""
    pairs = torch.stack(list(PAIRS[kind]()))
    origin = pairs[:1].double() * torch.tensor([1, 1, 0, 0, 0])

    def central(step):
        moves = step * torch.eye(10).view(10, 2, 1, 5).double()
        ious = [exact_ious(*(pairs - origin + move), True, mode) for move in (*moves, *-moves)]
        return torch.sub(*torch.stack(ious).view(2, 2, 5, -1)).mT / (2 * step)

    return pairs, 2 * central(2.0**-13) - central(2.0**-12)  # a kink's error is linear in the step


def assert_exact_slopes(kind, mode, device, dtype=torch.float32):
    pairs, expected = _differences(kind, mode)
    found = gradients(*pairs.to(dtype), device, paired=True, mode=mode)

    assert expected.abs().max() > 1e-3
    torch.testing.assert_close(found.double(), expected, rtol=1e-5, atol=2e-6)


def _aligned(count=400):
    """Returns pairs in which one edge coincides up to rounding, from inside or from outside."""
    a, b = (rotated_boxes(count, 100, seed=seed).double() for seed in (2, 3))
    a[: count // 2, 4] = (a[: count // 2, 4] / 45).round() * 45
    signs = torch.tensor([1, -1]).repeat(count // 2)
    offset = torch.complex((a[:, 2] + signs * b[:, 2]) / 2, b[:, 0] / 20)
    offset = offset * torch.exp(-1j * a[:, 4].deg2rad())
    return a, torch.cat([a[:, :2] + torch.view_as_real(offset), b[:, 2:4], a[:, 4:]], 1)


def assert_ties_as_in_float64(device):
    """Rounding to float32 leaves each such edge just inside, on or just outside the other box."""
    a, b = (boxes.float() for boxes in _aligned())
    a, b = (torch.cat(lists) for lists in zip((a, b), _all_pairs(_coincident()), strict=True))
    slopes = [
        pair_slopes(*map(tuple, pair), "iou") for pair in zip(a.tolist(), b.tolist(), strict=True)
    ]
    expected, sizes = torch.from_numpy(np.stack(slopes, 2))
    found = gradients(a, b, device, paired=True)

    assert ((found - expected).abs() <= 1e-5 * sizes).all()
