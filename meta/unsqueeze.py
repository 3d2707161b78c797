"""The shape rule of unsqueeze."""

from collections.abc import Sequence

from ascend_ops.meta.checks import wrap_dims


def unsqueeze_axes(rank: int, axes: Sequence[int]) -> list[int]:
    """Where the output's new dimensions are, in rising order."""
    return wrap_dims("unsqueeze", "axes", axes, rank + len(axes))
