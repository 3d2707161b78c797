"""bev_pool: sums of camera features, weighted by depth, in the cells of a bird's-eye view."""

from collections.abc import Collection, Iterator
from typing import Any, SupportsIndex

import torch
from torch import Tensor

from ascend_ops.library import Operator, as_int, check_tensor, cpu, fx_node, has_proxy, widened
from ascend_ops.library.batching import sample_by_sample
from ascend_ops.library.precision import compute_dtype
from ascend_ops.meta import bev_pool as rules
from ascend_ops.scatter_rows import REFUSES
from ascend_ops.shared.long_sums import PairwiseSum, add_at, sum_dtype
from ascend_ops.shared.row_indices import (
    batch_as_channels,
    check_in_range,
    in_range,
    or_spare,
    with_adjacent_channels,
    with_spare,
)

_OP = "bev_pool"
_PRODUCTS_AT_ONCE = 2**22


def bev_pool(
    depth: Tensor | None,
    features: Tensor,
    depth_index: Tensor | None,
    feature_index: Tensor,
    cell_index: Tensor,
    cells: SupportsIndex,
) -> Tensor:
    """Add ``depth[d] * features[f]`` to ``out[c]`` for each listed point ``(d, f, c)``.

    This is the view transform of Lift-Splat-Shoot, BEVDet and BEVFusion. The products are never
    stored, and sums are float32, or float64 if either tensor is. Both tensors get gradients.

    The indices are int32 or int64, and the points come in any order. Any other index out of range
    than a negative cell is an ``IndexError`` on the CPU, and skips its point elsewhere.

    Args:
        depth (Tensor[D] or None): the weights. None stands for ones.
        features (Tensor[F, C]): a row for each pixel of each camera.
        depth_index (Tensor[P] or None): each point's weight. None if ``depth`` is.
        feature_index (Tensor[P]): each point's row of ``features``.
        cell_index (Tensor[P]): each point's cell. A negative one skips the point, whatever its
            other indices are.
        cells: the number of cells.

    Returns:
        Tensor[cells, C]: contiguous, in the wider dtype of ``depth`` and ``features``.
    """
    tensors = depth, features, depth_index, feature_index, cell_index
    if has_proxy(*tensors, cells):
        return fx_node(bev_pool, *tensors, cells)
    if depth is not None:
        check_tensor(_OP, "depth", depth)
    check_tensor(_OP, "features", features)
    if depth_index is not None:
        check_tensor(_OP, "depth_index", depth_index)
    check_tensor(_OP, "feature_index", feature_index)
    check_tensor(_OP, "cell_index", cell_index)
    return BEV_POOL.fast_call(*tensors, as_int(_OP, "cells", cells, symbolic=True), False)


def _checked_places(skipped: Tensor, **indices: tuple[Tensor, int]) -> list[Tensor]:
    """Each of the indices, which come with their limits. A skipped point has spare rows only."""
    is_listed = ~skipped
    for name, (index, limit) in indices.items():
        check_in_range(_OP, name, index, limit, skipped)
        is_listed = is_listed & in_range(index, limit)
    return [or_spare(index, limit, is_listed) for index, limit in indices.values()]


def _in_chunks(places: list[Tensor], channels: int) -> Iterator[tuple[Tensor, ...]]:
    points = max(_PRODUCTS_AT_ONCE // max(channels, 1), 1)
    return zip(*(index.split(points) for index in places), strict=True)


def reference(
    depth: Tensor | None,
    features: Tensor,
    depth_index: Tensor | None,
    feature_index: Tensor,
    cell_index: Tensor,
    cells: int,
    transposed: bool,
) -> Tensor:
    if depth is None or depth_index is None:
        depth, depth_index = features.new_ones(1), torch.zeros_like(cell_index)
    places = _checked_places(
        (feature_index if transposed else cell_index) < 0,
        cell_index=(cell_index, cells),
        feature_index=(feature_index, len(features)),
        depth_index=(depth_index, len(depth)),
    )
    weights, table = with_spare(widened(depth))[:, None], with_spare(widened(features))
    total = PairwiseSum()
    for cell, feature, weight in _in_chunks(places, features.shape[1]):
        sums = table.new_zeros((cells + 1, features.shape[1]), dtype=sum_dtype(table))
        add_at(sums, cell, weights.index_select(0, weight) * table.index_select(0, feature))
        total.add(sums)
    return total.total()[:cells]


def depth_grad_reference(
    grad: Tensor,
    features: Tensor,
    depth_index: Tensor,
    feature_index: Tensor,
    cell_index: Tensor,
    depths: int,
) -> Tensor:
    *places, weight = _checked_places(
        cell_index < 0,
        cell_index=(cell_index, len(grad)),
        feature_index=(feature_index, len(features)),
        depth_index=(depth_index, depths),
    )
    by_cell, table = with_spare(widened(grad)), with_spare(widened(features))
    products = [
        (by_cell.index_select(0, cell) * table.index_select(0, feature)).sum(1)
        for cell, feature in _in_chunks(places, features.shape[1])
    ]
    sums = products[0].new_zeros(depths + 1, dtype=sum_dtype(products[0]))
    add_at(sums, weight, torch.cat(products))
    return sums[:depths]


# The features' gradient is the pooling of the cells' gradients, with the two indices exchanged.
# That call is `transposed`: there, a negative feature_index is what skips a point.
BEV_POOL = Operator(
    "ascend_ops::bev_pool(Tensor? depth, Tensor features, Tensor? depth_index, "
    "Tensor feature_index, Tensor cell_index, SymInt cells, bool transposed) -> Tensor",
    rules.bev_pool,
    reference,
    refuses=REFUSES,
)
BEV_POOL_DEPTH_GRAD = Operator(
    "ascend_ops::bev_pool_depth_grad(Tensor grad, Tensor features, Tensor depth_index, "
    "Tensor feature_index, Tensor cell_index, SymInt depths) -> Tensor",
    rules.bev_pool_depth_grad,
    depth_grad_reference,
    known_as=["bev_pool_backward"],
    refuses=REFUSES,
)


@BEV_POOL.cpu_kernel
def _on_cpu(
    out: Tensor,
    depth: Tensor | None,
    features: Tensor,
    depth_index: Tensor | None,
    feature_index: Tensor,
    cell_index: Tensor,
    transposed: bool,
) -> None:
    if depth is not None and depth_index is not None:
        depth = depth.to(compute_dtype(out.dtype)).contiguous()
        features, depth_index = features.to(out.dtype), depth_index.contiguous()
    indices = depth_index, feature_index.contiguous(), cell_index.contiguous()
    features = with_adjacent_channels(features)
    if not cpu.kernels.bev_pool(cpu.width, out, depth, features, *indices, transposed):
        reference(depth, features, *indices, len(out), transposed)  # which names the bad index


@BEV_POOL_DEPTH_GRAD.cpu_kernel
def _depth_grad_on_cpu(
    out: Tensor,
    grad: Tensor,
    features: Tensor,
    depth_index: Tensor,
    feature_index: Tensor,
    cell_index: Tensor,
) -> None:
    wide = out.to(compute_dtype(out.dtype))
    tables = (with_adjacent_channels(table.to(wide.dtype)) for table in (grad, features))
    indices = depth_index.contiguous(), feature_index.contiguous(), cell_index.contiguous()
    if not cpu.kernels.bev_pool_depth_grad(cpu.width, wide, *tables, *indices):
        depth_grad_reference(grad, features, *indices, len(out))
    out.copy_(wide)


BEV_POOL.reuses_memory = BEV_POOL_DEPTH_GRAD.reuses_memory = True


def _backward(
    grad: Tensor,
    depth: Tensor | None,
    features: Tensor,
    depth_index: Tensor | None,
    feature_index: Tensor,
    cell_index: Tensor,
    transposed: bool,
    needs_grad: tuple[bool, bool],
) -> tuple[Tensor | None, Tensor | None]:
    by_depth = by_features = None
    if depth is not None and needs_grad[0]:
        if transposed:
            call = features, grad, depth_index, cell_index, feature_index
        else:
            call = grad, features, depth_index, feature_index, cell_index
        by_depth = BEV_POOL_DEPTH_GRAD.fast_call(*call, depth.shape[0])
    if needs_grad[1]:
        exchanged = depth_index, cell_index, feature_index
        by_features = BEV_POOL.fast_call(depth, grad, *exchanged, features.shape[0], not transposed)
    return by_depth, by_features


def _backward_of_depth_grad(
    weights: Tensor,
    grad: Tensor,
    features: Tensor,
    depth_index: Tensor,
    feature_index: Tensor,
    cell_index: Tensor,
) -> tuple[Tensor, Tensor]:
    pool = BEV_POOL.fast_call
    return (
        pool(weights, features, depth_index, feature_index, cell_index, grad.shape[0], False),
        pool(weights, grad, depth_index, cell_index, feature_index, features.shape[0], True),
    )


def _product_rule(operator: Operator) -> Any:
    """The jvp of an operator that is linear in each of its first two arguments."""

    def jvp(tangents: tuple[Tensor | None, Tensor], _: Tensor, **arguments: Any) -> Tensor:
        factors = zip(operator.signature.names, tangents, strict=False)
        first, *rest = (
            operator.op(**arguments | {name: tangent})
            for name, tangent in factors
            if tangent is not None
        )
        return sum(rest, start=first)

    return jvp


BEV_POOL.derivatives(["depth", "features"], backward=_backward, jvp=_product_rule(BEV_POOL))
BEV_POOL_DEPTH_GRAD.derivatives(
    ["grad", "features"], backward=_backward_of_depth_grad, jvp=_product_rule(BEV_POOL_DEPTH_GRAD)
)
batch_as_channels(BEV_POOL, ["features"])


@BEV_POOL_DEPTH_GRAD.vmap
def _batch_depth_grad(size: int, batched: Collection[str], **arguments: Any) -> Any:
    return sample_by_sample(BEV_POOL_DEPTH_GRAD, size, batched, arguments)
