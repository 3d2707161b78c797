"""The shape rule of unsqueeze."""

from collections.abc import Sequence

from ascend_ops.meta.checks import wrap_dims


def unsqueeze_axes(rank: int, axes: Sequence[int]) -> list[int]:
    """Returns the positions of the output's new dimensions, in ascending order."""
    return wrap_dims("unsqueeze", "axes", axes, rank + len(axes))
