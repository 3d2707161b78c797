"""Kernels that stream through memory, a tile or a row at a time."""

from collections.abc import Iterator
from functools import partial

import torch
import triton
import triton.language as tl
from measurement import A2, A2_910B3, A2_910B4, MIB, Measurement, ones

VTRITON = "shane-kshongmo/vTriton@c54407b: "
DEVKIT = (
    "cannmirror/asc-devkit@0da921b: "
    "examples/01_simd_cpp_api/05_best_practices/00_vector_compute/add_high_performance/README.md"
)


@triton.jit
def add(out: tl.tensor, a: tl.tensor, b: tl.tensor, count: tl.int32, TILE: tl.constexpr) -> None:
    at = tl.program_id(0) * TILE + tl.arange(0, TILE)
    inside = at < count
    tl.store(out + at, tl.load(a + at, inside, 0.0) + tl.load(b + at, inside, 0.0), inside)


@triton.jit
def softmax(out: tl.tensor, rows: tl.tensor, width: tl.int32, TILE: tl.constexpr) -> None:
    start, column = tl.program_id(0) * width, tl.arange(0, TILE)
    row = tl.load(rows + start + column, column < width, float("-inf"))
    powers = tl.exp(row - tl.max(row, 0))
    tl.store(out + start + column, powers / tl.sum(powers, 0), column < width)


@triton.jit
def normalize(
    out: tl.tensor,
    rows: tl.tensor,
    gain: tl.tensor,
    shift: tl.tensor,
    width: tl.int32,
    epsilon: tl.float32,
    TILE: tl.constexpr,
    CENTRED: tl.constexpr,
) -> None:
    """Layer norm if `CENTRED`, else RMS norm."""
    start, column = tl.program_id(0) * width, tl.arange(0, TILE)
    inside = column < width
    row = tl.load(rows + start + column, inside, 0.0)
    if CENTRED:
        row = tl.where(inside, row - tl.sum(row, 0) / width, 0.0)
    factor = 1.0 / tl.sqrt(tl.sum(row * row, 0) / width + epsilon)
    row = row * factor * tl.load(gain + column, inside, 0.0)
    if CENTRED:
        row += tl.load(shift + column, inside, 0.0)
    tl.store(out + start + column, row, inside)


@triton.jit
def stream(
    out: tl.tensor, a: tl.tensor, b: tl.tensor | None, SHARE: tl.constexpr, TILE: tl.constexpr
) -> None:
    """Each program goes through its share of `a + b`, or of `a` alone."""
    for start in range(0, SHARE, TILE):
        at = tl.program_id(0) * SHARE + start + tl.arange(0, TILE)
        tile = tl.load(a + at)
        if b is not None:
            tile += tl.load(b + at)
        tl.store(out + at, tile)


@triton.jit
def vector_chain(
    copy: tl.tensor,
    original: tl.tensor,
    out: tl.tensor,
    seeds: tl.tensor,
    copied: tl.int32,
    seeded: tl.int32,
    TILE: tl.constexpr,
) -> None:
    """Copies a tile, and then takes another through 1,024 dependent operations."""
    at = tl.program_id(0) * TILE + tl.arange(0, TILE)
    tl.store(copy + at, tl.load(original + at, at < copied, 0.0), at < copied)
    tile = tl.load(seeds + at, at < seeded, 0.0)
    for _ in range(512):
        tile = tile * 1.0001 + 0.0001
    tl.store(out + at, tile, at < seeded)


@triton.jit
def scalar_chain(cell: tl.tensor, steps: tl.int32) -> None:
    value = tl.load(cell)
    for _ in range(steps):
        value = value * 1.0000001 + 0.0000001
    tl.store(cell, value)


@triton.jit
def scale_and_add(
    out: tl.tensor, a: tl.tensor, b: tl.tensor, ROWS: tl.constexpr, WIDTH: tl.constexpr
) -> None:
    column = tl.arange(0, WIDTH)
    inside = column < WIDTH
    for row in range(tl.program_id(0), ROWS, tl.num_programs(0)):
        at = row * WIDTH + column
        total = tl.load(a + at, inside, 0.0) * 2.5 + tl.load(b + at, inside, 0.0)
        tl.store(out + at, total, inside)


@triton.jit
def rms_of_tiles(
    out: tl.tensor,
    matrix: tl.tensor,
    stride: tl.int32,
    rows: tl.int32,
    epsilon: tl.float32,
    HEIGHT: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    share = tl.cdiv(rows, tl.num_programs(0))
    first = tl.program_id(0) * share
    for top in range(first, tl.minimum(first + share, rows), HEIGHT):
        row = top + tl.arange(0, HEIGHT)[:, None]
        at = row * stride + tl.arange(0, WIDTH)[None, :]
        tile = tl.load(matrix + at, row < rows)
        mean_square = tl.sum(tile * tile, 1) / WIDTH
        tl.store(out + at, tile * tl.rsqrt(mean_square[:, None] + epsilon), row < rows)


def _rows_of_2048() -> Iterator[Measurement]:
    """The source launches 8,192 blocks. We run one for each core."""
    out, rows, row = ones(40, 2048), ones(40, 2048), ones(2048)
    norm = partial(normalize[(40,)], out, rows, row, row, 2048, 1e-5, 2048)
    for name, measured, run, tensors in (
        ("vector_add", 307.028, partial(add[(40,)], out, rows, rows.clone(), 2**24, 2048), 3),
        ("softmax", 306.968, partial(softmax[(40,)], out, rows, 2048, 2048), 2),
        ("layernorm", 612.332, partial(norm, True), 2),
        ("rmsnorm", 603.592, partial(norm, False), 2),
    ):
        source = VTRITON + f"tests/perfbound/fixtures/{name}_op_summary_910b3.csv"
        title = f"{name.replace('_', ' ')}, 8,192 blocks"
        yield Measurement(title, measured, A2_910B3, source, run, 8192 / 40, tensors * 64 * MIB)


def _copies() -> Iterator[Measurement]:
    """48 programs copy 2 MiB each. The host's clock timed these, so they include a launch."""
    source = VTRITON + ".omc/research/hw_runs/hbm_calib/eta_sweep.json"
    for tile, measured in ((32, 4430.46), (128, 1253.71), (512, 442.83), (2048, 226.64)):
        share = 2**17 if tile > 256 else 2**15
        run = partial(stream[(48,)], ones(48, share), ones(48, share), None, share, tile)
        name = f"copy in tiles of {4 * tile:,} bytes"
        yield Measurement(name, measured, A2_910B3, source, run, 2**19 / share, 192 * MIB)


def _sums_of_halves() -> Iterator[Measurement]:
    """Two matrices of 8192 x 8192. The originals are in Ascend C."""
    for cores, tile, buffers, measured in (
        (1, 4096, 1, 6909.6),
        (48, 4096, 1, 306.58),
        (48, 16384, 2, 264.02),
    ):
        share = 2**19
        tensors = [ones(cores, share, dtype=torch.float16) for _ in range(3)]
        run = partial(stream[(cores,)], *tensors, share, tile, multibuffer=buffers == 2)
        name = f"float16 add on {cores} of 48 cores, tiles of {tile:,}"
        yield Measurement(name, measured, A2, DEVKIT, run, 2**26 / cores / share, 384 * MIB)


def _chains() -> Iterator[Measurement]:
    tensors = [ones(40, 2048) for _ in range(4)]
    yield Measurement(
        "chain of 1,024 vector operations",
        3268.054,
        A2_910B3,
        VTRITON + ".omc/research/hw_runs/seeded_serial/RESULTS.md",
        # In all but 32 of the source's 4,096 blocks, the chain's load and store are masked.
        partial(vector_chain[(40,)], *tensors, 2**23, 0, 2048),
        scale=4096 / 40,
    )
    yield Measurement(
        "chain of a million scalar multiply-adds",
        3335.504,
        A2_910B3,
        VTRITON + "perfbound/calibration/bench_output/scalar_peak.csv",
        partial(scalar_chain[(1,)], ones(1), 100_000),
        scale=10,
    )


def _rows_of_bfloat16() -> Iterator[Measurement]:
    tensors = [ones(48, 4096, dtype=torch.bfloat16) for _ in range(3)]
    yield Measurement(
        "multiply-add, 48 x 4096",
        3.24,
        A2_910B4,
        "McZyWu/triton-ascend-visual-tutorial@ddbabc6: "
        "public/profiling-data/mul-add-kernel-details.csv",
        partial(scale_and_add[(40,)], *tensors, 48, 4096),
    )
    source = "vllm-project/vllm-ascend@76d338a: the commit's message"
    for rows, taken, measured in ((896, 896, 12.75), (81984, 48 * 16 * 12, 148.26)):
        tensors = [ones(taken, 512, dtype=torch.bfloat16) for _ in range(2)]
        run = partial(rms_of_tiles[(48,)], *tensors, 512, taken, 1e-6, 16, 512)
        name = f"RMS norm in tiles, {rows:,} x 512"
        yield Measurement(name, measured, A2, source, run, rows / taken, rows * 2048)


def measurements() -> Iterator[Measurement]:
    for group in (_rows_of_2048, _copies, _sums_of_halves, _chains, _rows_of_bfloat16):
        yield from group()
