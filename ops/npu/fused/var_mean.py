"""The fused route of var_mean. It picks a tile for the input's layout and divides the work."""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ascend_ops import meta
from ascend_ops.npu.fused.launch import core_count, fused_route, launch, unspecialized
from ascend_ops.var_mean import VAR_MEAN, VAR_MEAN_BACKWARD, Moments

# Tiles as (kept, reduced). Each is compiled on first use, so a tie goes to the earliest.
_TILES_BY_REDUCED_AXIS = {
    1: [(16, 256), (1, 4096), (4, 1024), (64, 64), (256, 16)],
    0: [(64, 64), (16, 256)],
}
# Where no dimension has stride 1, each element fills a 32-byte block of the chip's buffer.
_STRIDED_TILES_BY_REDUCED_AXIS = {1: [(8, 64), (1, 512)], 0: [(64, 8)]}
_NOT_WORTH_A_LAUNCH = 16  # up to this many tiles, splitting is not worth a second launch


class Dim(NamedTuple):
    size: int
    stride: int
    output_stride: int  # 0 if reduced


_NO_DIM = Dim(1, 1, 1)


class Plan(NamedTuple):
    """How the input is tiled. A tile spans the first `kept` and the first `reduced` dimension."""

    kept: list[Dim]
    reduced: list[Dim]
    tile: tuple[int, int]
    reduced_axis: int
    is_dense: bool

    @property
    def items(self) -> int:
        return _tile_count(self.kept, self.tile[0])

    @property
    def steps(self) -> int:
        return _tile_count(self.reduced, self.tile[1])

    @property
    def arguments(self) -> tuple[object, ...]:
        return _flattened(self.kept), _flattened(self.reduced), self.items, self.steps

    @property
    def constants(self) -> dict[str, int]:
        return {"KEPT": self.tile[0], "REDUCED": self.tile[1], "AXIS": self.reduced_axis}


@fused_route(VAR_MEAN)
def _fused(out: Moments, input: Tensor, dim: Sequence[int], correction: float) -> None:
    from ascend_ops.npu.fused.kernels import var_mean as kernels

    if input.numel() == 0:
        for moment in out:
            moment.view(-1).fill_(math.nan)
        return
    plan = _plan_for(input, dim)
    items, parts, lanes = plan.items, _parts(plan, input), plan.tile[0]
    size = (items, kernels.FIELDS.value, parts, lanes) if parts > 1 else 1
    partials = input.new_empty(size, dtype=torch.float32)
    counts = partials.new_empty(items * parts if parts > 1 else 1)
    per_degree = _per_degree(input.numel() // out[0].numel(), correction)

    arguments = input, *out, partials, counts, *plan.arguments, parts, per_degree
    constants = plan.constants | {"IS_DENSE": plan.is_dense}
    launch(kernels.reduce_tiles, items * parts, *arguments, **constants)
    if parts > 1:
        tasks = items * math.ceil(lanes / kernels.MERGED_LANES.value)
        arguments = partials, counts, *out, _flattened(plan.kept), items, parts, lanes, per_degree
        launch(kernels.merge_parts, tasks, *arguments)


def _declines_backward(input: Tensor) -> str | None:
    by_stride = input.permute(sorted(range(input.dim()), key=input.stride, reverse=True))
    return None if by_stride.is_contiguous() else "the input has gaps or repeats in its memory"


@fused_route(VAR_MEAN_BACKWARD, declines=_declines_backward)
def _fused_backward(
    out: Tensor,
    input: Tensor,
    mean: Tensor,
    grad_variance: Tensor,
    grad_mean: Tensor | None,
    dim: Sequence[int],
    correction: float,
) -> None:
    from ascend_ops.npu.fused.kernels.var_mean import backward

    if input.numel() == 0:
        return
    plan, count = _plan_for(input, dim, only_dense=True), input.numel() // mean.numel()
    parts = _parts(plan, input)
    size = (plan.items, parts, plan.tile[0]) if parts > 1 else 1
    partials = input.new_empty(size, dtype=torch.float32)
    # The gradient of a sum is one value, expanded.
    grads = [grad_variance, grad_variance if grad_mean is None else grad_mean]
    steps = [int(any(grad.stride())) for grad in grads]
    grads = [grad.contiguous() if step else grad for grad, step in zip(grads, steps, strict=True)]
    factors = _per_degree(count, correction), 1 / count, 0.0 if grad_mean is None else 1 / count

    for has_partials in range(1 + (parts > 1)):
        launch(
            backward,
            plan.items * parts,
            *(out, input, mean.contiguous(), *grads, unspecialized(steps), partials),
            *(*plan.arguments, parts, has_partials, *factors),
            **plan.constants,
        )


def _plan_for(input: Tensor, dim: Sequence[int], only_dense: bool = False) -> Plan:
    dims = tuple(meta.reduced_dims(input.dim(), dim))
    return _plan(input.shape, input.stride(), dims, core_count(input.device), only_dense)


def _parts(plan: Plan, input: Tensor) -> int:
    """Returns how many programs share an item: enough to load the cores, with two tiles each."""
    from ascend_ops.npu.fused.kernels.var_mean import MOST_PARTS

    cores = core_count(input.device)
    if plan.items >= cores or plan.items * plan.steps <= _NOT_WORTH_A_LAUNCH:
        return 1
    return max(min(cores // math.gcd(cores, plan.items), plan.steps // 2, MOST_PARTS.value), 1)


def _per_degree(count: int, correction: float) -> float:
    return 1 / (count - correction) if correction < count else math.inf


@functools.lru_cache(maxsize=1024)
def _plan(
    shape: Sequence[int], strides: Sequence[int], dims: Sequence[int], cores: int, only_dense: bool
) -> Plan:
    """Returns the plan with the fewest tiles, because a partly filled tile costs the full time."""
    kept, reduced, outputs = [], [], 1
    for index, (size, stride) in reversed(list(enumerate(zip(shape, strides, strict=True)))):
        if index in dims:
            reduced.append(Dim(size, stride, 0))
        else:
            kept.append(Dim(size, stride, outputs))
            outputs *= size
    plans = list(_all_plans(_joined(kept), _joined(reduced)))
    plans = [plan for plan in plans if plan.is_dense or not only_dense]
    return min(plans, key=lambda plan: (max(plan.items * plan.steps, cores), not plan.is_dense))


def _joined(dims: list[Dim]) -> list[Dim]:
    """Merges `dims` into as few as possible, at least one, sorted by increasing stride."""
    joined: list[Dim] = []
    for dim in sorted((dim for dim in dims if dim.size > 1), key=lambda dim: dim.stride):
        inner = joined[-1] if joined else None
        if inner and dim[1:] == (inner.size * inner.stride, inner.size * inner.output_stride):
            joined[-1] = inner._replace(size=inner.size * dim.size)
        else:
            joined.append(dim)
    return joined or [_NO_DIM]


def _all_plans(all_kept: list[Dim], all_reduced: list[Dim]) -> Iterator[Plan]:
    for kept, reduced in itertools.product(_rotations(all_kept), _rotations(all_reduced)):
        axis = int(_distance(reduced[0]) <= _distance(kept[0]))  # smaller stride goes last
        is_dense = (kept, reduced)[axis][0].stride == 1
        for tile in (_TILES_BY_REDUCED_AXIS if is_dense else _STRIDED_TILES_BY_REDUCED_AXIS)[axis]:
            yield Plan(kept, reduced, tile, axis, is_dense)


def _distance(dim: Dim) -> float:
    """Returns the stride between neighbouring elements, or infinity if there are none."""
    return dim.stride if dim.size > 1 and dim.stride > 0 else math.inf


def _rotations(dims: list[Dim]) -> list[list[Dim]]:
    """Returns a copy of `dims` for each dimension, with that dimension moved to the front."""
    return [[dim, *dims[:index], *dims[index + 1 :]] for index, dim in enumerate(dims)]


def _tile_count(dims: list[Dim], tile_size: int) -> int:
    return -(-dims[0].size // tile_size) * math.prod(dim.size for dim in dims[1:])


def _flattened(dims: list[Dim]) -> tuple[int, ...]:
    """Packs `dims`, padded to a multiple of three so that one compiled kernel serves most ranks."""
    return unspecialized(itertools.chain(*dims, *[_NO_DIM] * (-len(dims) % 3)))
