"""The points that a ring of cameras lifts into a bird's-eye view, as in BEVFusion."""

import math

import torch
from torch import Tensor

_FIELD_OF_VIEW = math.radians(70)
_NEAREST, _FARTHEST, _REACH = 1.0, 60.0, 54.0  # metres


def lifted(
    cameras: int = 6,
    bins: int = 118,
    size: tuple[int, int] = (32, 88),
    side: int = 360,
    channels: int = 80,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor, int]:
    """Returns `bev_pool`'s arguments for the points in the grid, by camera, depth and pixel."""
    height, width = size
    slope = math.tan(_FIELD_OF_VIEW / 2)
    yaw = (torch.arange(cameras) * 2 * math.pi / cameras).view(-1, 1, 1, 1)
    distance = torch.linspace(_NEAREST, _FARTHEST, bins).view(-1, 1, 1)
    up = distance * torch.linspace(slope, -slope, height)[:, None] * height / width
    left = distance * torch.linspace(slope, -slope, width)
    ahead = distance + 0.02 * up  # the cameras look slightly down
    x, y = ahead * yaw.cos() - left * yaw.sin(), ahead * yaw.sin() + left * yaw.cos()
    column, row = (((at + _REACH) * side / (2 * _REACH)).floor().int() for at in (x, y))
    is_inside = (x.abs() < _REACH - 1e-3) & (y.abs() < _REACH - 1e-3) & (up.abs() < 10)
    pixels = torch.arange(cameras * height * width, dtype=torch.int32).view(cameras, 1, *size)
    return (
        torch.randn(x.shape).softmax(1).flatten(),
        torch.randn(pixels.numel(), channels),
        is_inside.flatten().nonzero().view(-1).int(),
        pixels.expand_as(x)[is_inside],
        (row * side + column)[is_inside],
        side * side,
    )
