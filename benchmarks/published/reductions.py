"""Reductions in float32, each in the fastest and the slowest tiling that its source lists."""

from collections.abc import Iterator
from functools import partial

import triton
import triton.language as tl
from measurement import A2_910B4, MIB, Measurement, ones

AKG = "mindspore-ai/akg@6ec75bd: akg_agents/benchmark/akg_kernels_bench/triton_ascend/docs/"
# Without this, today's compiler adds selections that overflow the buffer at the sources' tiles.
_WITH_NAN = tl.constexpr(tl.PropagateNan.ALL)


@triton.jit
def least(
    out: tl.tensor, values: tl.tensor, count: tl.int32, SHARE: tl.constexpr, TILE: tl.constexpr
) -> None:
    """Every program ends with an atomic operation on one address."""
    at = tl.program_id(0) * SHARE + tl.arange(0, TILE)
    if SHARE == TILE:
        lowest = tl.load(values + at, at < count, float("inf"))
    else:
        lowest = tl.full([TILE], float("inf"), tl.float32)
        for start in range(0, SHARE, TILE):
            here = tl.program_id(0) * SHARE + start + tl.arange(0, TILE)
            tile = tl.load(values + here, here < count, float("inf"))
            lowest = tl.minimum(lowest, tile, _WITH_NAN)
    tl.atomic_min(out, tl.min(lowest))


@triton.jit
def _tile(
    matrix: tl.tensor,
    row: tl.tensor,
    column: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    OTHER: tl.constexpr,
) -> tl.tuple:
    inside = (row < height)[:, None] & (column < width)[None, :]
    return tl.load(matrix + row[:, None] * width + column[None, :], inside, OTHER), inside


@triton.jit
def column_means(
    out: tl.tensor,
    matrix: tl.tensor,
    height: tl.int32,
    width: tl.int32,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    column = tl.program_id(0) * COLUMNS + tl.arange(0, COLUMNS)
    sums = tl.zeros([ROWS, COLUMNS], tl.float32)
    for top in range(0, height, ROWS):
        sums += _tile(matrix, top + tl.arange(0, ROWS), column, height, width, 0.0)[0]
    tl.store(out + column, tl.sum(sums, 0) / height, column < width)


@triton.jit
def reduce_rows(
    out: tl.tensor,
    matrix: tl.tensor,
    bias: tl.tensor,
    height: tl.int32,
    width: tl.int32,
    KIND: tl.constexpr,
    SHARE: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """The mean reduces each tile at once. The others keep a tile of partial results."""
    neutral: tl.constexpr = float("-inf") if KIND == "maxima" else 0.0
    for top in range(0, SHARE, ROWS):
        row = tl.program_id(0) * SHARE + top + tl.arange(0, ROWS)
        result, parts = tl.zeros([ROWS], tl.float32), tl.full([ROWS, COLUMNS], neutral, tl.float32)
        for left in range(0, width, COLUMNS):
            column = left + tl.arange(0, COLUMNS)
            tile, inside = _tile(matrix, row, column, height, width, neutral)
            if KIND == "means":
                result += tl.sum(tile, 1)
            elif KIND == "maxima":
                parts = tl.maximum(tile, parts, _WITH_NAN)
            elif KIND == "sums":
                parts += tile
            else:
                shift = tl.load(bias + column, column < width, 0.0)
                parts += tl.where(inside, tl.sigmoid(tile * 2.0 + shift), 0.0)
        if KIND == "means":
            result /= width
        elif KIND == "maxima":
            result = tl.max(parts, 1)
        else:
            result = tl.sum(parts, 1)
        tl.store(out + row, result, row < height)


def _source(page: str) -> str:
    return f"{AKG}static_shape/reduction/reduction_{page}.md"


def _minima() -> Iterator[Measurement]:
    for page, count, share, tile, measured in (
        ("amin_005", 2**16, 8192, 8192, 2.21),
        ("amin_005", 2**16, 512, 512, 6.70),
        ("amin_006", 2**22, 2**17, 2**14, 9.61),
        ("amin_006", 2**22, 2**18, 2**14, 15.12),
    ):
        blocks = count // share
        run = partial(least[(blocks,)], ones(1), ones(count), count, share, tile)
        name = f"atomic minimum of {count:,}, {blocks} blocks"
        yield Measurement(name, measured, A2_910B4, _source(page), run)


def _columns() -> Iterator[Measurement]:
    for columns, measured in ((128, 9.98), (103, 35.12)):
        grid = (triton.cdiv(4096, columns),)
        run = partial(column_means[grid], ones(4096), ones(1024, 4096), 1024, 4096, 128, columns)
        name = f"column means, tiles of 128 x {columns}"
        yield Measurement(name, measured, A2_910B4, _source("mean_002"), run)


def _rows() -> Iterator[Measurement]:
    """All blocks do equal work. Runs one, or one for each core if memory is the bottleneck."""
    for kind, page, height, width, share, rows, columns, measured in (
        ("means", "mean_009", 1000, 8192, 25, 25, 512, 16.00),
        ("means", "mean_009", 1000, 8192, 50, 25, 512, 28.64),
        ("maxima", "amax_large", 2048, 8192, 52, 52, 256, 25.73),
        ("maxima", "amax_large", 2048, 8192, 32, 32, 512, 29.09),
        ("sigmoid sums", "sum_fused_elemwise", 1000, 8192, 25, 25, 256, 47.58),
        ("sigmoid sums", "sum_fused_elemwise", 1000, 8192, 50, 25, 256, 91.69),
        ("sums", "sum_010", 65536, 2048, 16, 16, 1024, 685.65),
        ("sums", "sum_010", 65536, 2048, 4, 4, 2048, 743.83),
    ):
        blocks, size = triton.cdiv(height, share), 4 * height * width
        taken = 40 if size > 96 * MIB else 1
        tensors = ones(taken * share), ones(taken * share, width), ones(width)
        run = partial(reduce_rows[(taken,)], *tensors, height, width, kind, share, rows, columns)
        name, waves = f"row {kind}, {blocks:,} blocks", triton.cdiv(blocks, 40)
        yield Measurement(name, measured, A2_910B4, _source(page), run, waves, size)


def measurements() -> Iterator[Measurement]:
    for group in (_minima, _columns, _rows):
        yield from group()
