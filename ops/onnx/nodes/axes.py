"""ONNX's rules for axes and slices, which tensors and host values share."""

from collections.abc import Sequence
from typing import Any

from torch.fx.experimental.symbolic_shapes import guard_or_false


def normalize_axis(node: str, axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise IndexError(f"{node}: axis must be in [{-rank}, {rank - 1}], got {axis}")
    return axis % rank


def squeezed_axes(shape: Sequence[Any], axes: Sequence[int] | None) -> list[int]:
    """Returns the axes that Squeeze removes."""
    if not axes:
        return [axis for axis, size in enumerate(shape) if size == 1]
    wrapped = sorted({normalize_axis("Squeeze", axis, len(shape)) for axis in axes})
    if any(guard_or_false(shape[axis] != 1) for axis in wrapped):
        raise ValueError(f"Squeeze: axes {list(axes)} must have size 1, got shape {list(shape)}")
    return wrapped


def slices(
    rank: int,
    starts: Sequence[int],
    ends: Sequence[int],
    axes: Sequence[int] | None,
    steps: Sequence[int] | None,
) -> list[tuple[int, int, int, int]]:
    """Returns (axis, start, end, step) for each axis that Slice cuts."""
    axes = (
        list(range(len(starts)))
        if axes is None
        else [normalize_axis("Slice", a, rank) for a in axes]
    )
    steps = [1] * len(starts) if steps is None else steps
    if not len(starts) == len(ends) == len(steps) == len(axes) == len(set(axes)) or 0 in steps:
        raise ValueError(
            "Slice: needs one start, end and non-zero step for each distinct axis, "
            f"got starts {list(starts)}, ends {list(ends)}, axes {axes}, steps {list(steps)}"
        )
    return list(zip(axes, starts, ends, steps, strict=True))
