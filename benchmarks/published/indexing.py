"""Kernels whose addresses and branches depend on data: gathers and scalar loops."""

from collections.abc import Iterator
from functools import partial

import torch
import triton
import triton.language as tl
from measurement import A2, A2_910B4, Measurement, ones
from triton.language.extra.cann.extension import get_element

VLLM = "vllm-project/vllm-ascend@{}: the commit's message"
FLAG_GEMS = "flagos-ai/FlagGems-vllm: pull request {}"


@triton.jit
def find_slots(
    slots: tl.tensor,
    starts: tl.tensor,
    positions: tl.tensor,
    pages: tl.tensor,
    pages_per_request: tl.int32,
    page_size: tl.int32,
    tokens: tl.int32,
    room: tl.int32,
    ON_CHIP: tl.constexpr,
) -> None:
    """Looks up each token's page: in global memory and int64, or on the chip and in int32."""
    request, lane = tl.program_id(0), tl.arange(0, 1024)
    if request == tl.num_programs(0) - 1:
        for first in range(tokens, room, 1024):
            tl.store(slots + first + lane, -1, first + lane < room)
    else:
        table, end = pages + request * pages_per_request, tl.load(starts + request + 1).to(tl.int64)
        for start in range(tl.load(starts + request).to(tl.int64), end, 1024):
            inside = start + lane < end
            position = tl.load(positions + start + lane, inside, 0)
            if ON_CHIP:
                position = position.to(tl.int32)
            entry = position // page_size
            if ON_CHIP:
                lowest = tl.min(tl.where(inside, entry, 2**31 - 1), 0)
                near = lowest + tl.arange(0, 16)
                window = tl.load(table + near, near < pages_per_request, 0).to(tl.float32)
                page = tl.gather(window, tl.where(inside, entry - lowest, 0), 0).to(tl.int32)
            else:
                page = tl.load(table + entry).to(tl.int64)
            slot = page * page_size + (position - entry * page_size)
            tl.store(slots + start + lane, slot, inside)


@triton.jit
def _judge(
    request: tl.tensor, first: tl.tensor, count: tl.tensor, tensors: tl.tuple, sizes: tl.tuple
) -> None:
    """Accepts a request's drafted tokens until one is too unlikely."""
    out, drafts, drafted_odds, true_odds, dice, replacements, bonuses = tensors
    longest, vocabulary = sizes
    row, stopped = out + request * (longest + 1), False
    for step in range(count):
        if not stopped:
            at = first + step
            token = tl.load(drafts + at)
            drafted = tl.load(drafted_odds + at * vocabulary + token)
            true, die = tl.load(true_odds + at * vocabulary + token), tl.load(dice + at)
            if drafted > 0 and true / drafted >= die:
                chosen = token
            else:
                stopped, chosen = True, tl.load(replacements + at)
            tl.store(row + step, chosen)
    if not stopped:
        tl.store(row + count, tl.load(bonuses + request))


@triton.jit
def judge_one(greedy: tl.tensor, ends: tl.tensor, tensors: tl.tuple, sizes: tl.tuple) -> None:
    request = tl.program_id(0)
    if not tl.load(greedy + request):
        first = 0 if request == 0 else tl.load(ends + request - 1)
        _judge(request, first, tl.load(ends + request) - first, tensors, sizes)


@triton.jit
def judge_many(
    greedy: tl.tensor,
    ends: tl.tensor,
    requests: tl.int32,
    tensors: tl.tuple,
    sizes: tl.tuple,
    SHARE: tl.constexpr,
) -> None:
    request = tl.program_id(0) * SHARE + tl.arange(0, SHARE)
    sampled = tl.load(greedy + request, request < requests, 1) == 0
    firsts = tl.where(request == 0, 0, tl.load(ends + request - 1, sampled))
    counts = tl.load(ends + request, sampled) - firsts
    for lane in range(SHARE):
        if get_element(sampled, (lane,)):
            first, count = get_element(firsts, (lane,)), get_element(counts, (lane,))
            _judge(tl.program_id(0) * SHARE + lane, first, count, tensors, sizes)


@triton.jit
def record_tokens(tensors: tl.tuple, requests: tl.int32, strides: tl.tuple) -> None:
    """Appends each request's new tokens to its history, and counts them in its histogram."""
    owners, lengths, counts, tokens, newest, histograms, histories, starts, refused, done = tensors
    share = tl.cdiv(requests, tl.num_programs(0))
    first = tl.program_id(0) * share
    for request in range(first, tl.minimum(first + share, requests)):
        owner = tl.load(owners + request)
        length, count = tl.load(lengths + owner), tl.load(counts + request)
        own = tokens + request * strides[0]
        if count > 0:
            tl.store(newest + owner, tl.load(own + count - 1))
            tl.store(lengths + owner, length + count)
        for step in range(count):
            token = tl.load(own + step)
            tally = histograms + owner * strides[1] + token
            tl.store(tally, tl.load(tally) + 1)
            tl.store(histories + owner * strides[2] + length + step, token)
        asked = tl.load(starts + request + 1) - tl.load(starts + request)
        tl.store(done + owner, tl.load(done + owner) + asked - tl.load(refused + request))


@triton.jit
def gather_rows(
    out: tl.tensor,
    places: tl.tensor,
    pool: tl.tensor,
    chosen: tl.tensor,
    width: tl.int32,
    TILE: tl.constexpr,
) -> None:
    row, part = tl.program_id(0), tl.program_id(1)
    slot, column = tl.load(chosen + row).to(tl.int64), part * TILE + tl.arange(0, TILE)
    values = tl.load(pool + tl.where(slot >= 0, slot, 0) * width + column, column < width, 0)
    tl.store(out + row * width + column, values, column < width)
    if part == 0:
        tl.store(places + row, tl.where(slot >= 0, row, -1))


@triton.jit(do_not_specialize=["heads", "side"])
def gather_transposed(
    out: tl.tensor,
    pool: tl.tensor,
    chosen: tl.tensor,
    wanted: tl.tensor,
    heads: tl.int32,
    side: tl.int32,
) -> None:
    item, head = tl.program_id(0), tl.program_id(1)
    slot = tl.load(chosen + item)
    kept = (slot >= 0) & (tl.load(wanted + item) != 0)
    row, column = tl.arange(0, 128)[:, None], tl.program_id(2) * 64 + tl.arange(0, 64)[None, :]
    inside = (row < side) & (column < side)
    matrix = pool + (tl.where(slot >= 0, slot, 0) * heads + head) * side * side
    tile = tl.where(kept, tl.load(matrix + column * side + row, inside, 0.0), 0.0)
    tl.store(out + (item * heads + head) * side * side + row * side + column, tile, inside)


@triton.jit
def embed(
    out: tl.tensor, table: tl.tensor, tokens: tl.tensor, count: tl.int32, WIDTH: tl.constexpr
) -> None:
    across: tl.constexpr = WIDTH // 128
    for tile in range(tl.program_id(0), tl.cdiv(count, 64) * across, tl.num_programs(0)):
        row = tile // across * 64 + tl.arange(0, 64)
        column = (tile % across * 128 + tl.arange(0, 128))[None, :]
        token = tl.load(tokens + row, row < count, 0)
        inside = (row < count)[:, None] & (column < WIDTH)
        values = tl.load(table + token[:, None] * WIDTH + column, inside, 0.0)
        tl.store(out + row[:, None] * WIDTH + column, values, inside)


def _integers(low: int, high: int, *shape: int, dtype: torch.dtype = torch.int32) -> torch.Tensor:
    return torch.randint(low, high, shape, dtype=dtype).npu()


def _multiples(count: int, step: int = 1, dtype: torch.dtype = torch.int32) -> torch.Tensor:
    return (torch.arange(count, dtype=dtype) * step).npu()


def _slots() -> Iterator[Measurement]:
    for requests, each, times in ((2, 2, (173.1, 3.02)), (256, 32, (1038.83, 21.2))):
        tokens, starts = requests * each, _multiples(requests + 1, each)
        positions = torch.arange(each).repeat(requests).npu()
        tensors = ones(8192, dtype=torch.int32), starts, positions, _integers(0, 320, requests, 320)
        for on_chip, measured in enumerate(times):
            run = partial(find_slots[(requests + 1,)], *tensors, 320, 128, tokens, 8192, on_chip)
            name = f"gather {'on the chip' if on_chip else 'from memory'}, {requests} requests"
            yield Measurement(name, measured, A2, VLLM.format("f9c2ecb"), run)


def _rejections() -> Iterator[Measurement]:
    """The vocabulary is cut to 512. Each probability still lies in a cache line of its own."""
    for requests, times in ((256, (20.834, 9.787)), (2048, (157.563, 40.607))):
        tokens, share = 2 * requests, triton.next_power_of_2(triton.cdiv(requests, 48))
        out, drafts, replacements, bonuses = (
            _integers(0, 512, count, dtype=torch.int64)
            for count in (3 * requests, tokens, tokens, requests)
        )
        odds = [torch.rand(tokens, width).npu() for width in (512, 512, 1)]
        given = (out, drafts, *odds, replacements, bonuses), (2, 512)
        greedy = torch.zeros(requests, dtype=torch.bool).npu()
        # The vector load starts one element early, and reads to the end of the last program's tile.
        ends = _multiples(48 * share + 1, 2)[1:]
        runs = {
            "a block each": partial(judge_one[(requests,)], greedy, ends, *given),
            "in a loop": partial(judge_many[(48,)], greedy, ends, requests, *given, share),
        }
        for (how, run), measured in zip(runs.items(), times, strict=True):
            name = f"rejection sampling, {requests:,} requests, {how}"
            yield Measurement(name, measured, A2, VLLM.format("8ffe3f5"), run)


def _histories() -> Iterator[Measurement]:
    tensors = (
        _multiples(256),
        _integers(50, 200, 256),
        _integers(1, 7, 256),
        _integers(0, 4096, 256, 6),
        *(ones(256, width, dtype=torch.int32) for width in (1, 4096, 3000)),
        _multiples(257, 10),
        _integers(0, 6, 256),
        _integers(0, 100, 256),
    )
    for blocks, measured in ((256, 26), (48, 11)):
        run = partial(record_tokens[(blocks,)], tensors, 256, (6, 4096, 3000))
        name = f"scalar histograms, {blocks} blocks"
        yield Measurement(name, measured, A2, VLLM.format("bdd90c0"), run)


def _states() -> Iterator[Measurement]:
    for items, of_rows, of_matrices in ((16, 5, 11), (64, 15, 40)):
        out, pool = (ones(items, 9216, dtype=torch.bfloat16) for _ in range(2))
        places, chosen = ones(items, dtype=torch.int32), _multiples(items)
        run = partial(gather_rows[(items, 3)], out, places, pool, chosen, 9216, 4096)
        yield Measurement(f"gather of {items} rows", of_rows, A2, FLAG_GEMS.format(812), run)

        out, pool = (ones(items, 4, 128, 128) for _ in range(2))
        chosen, wanted = _multiples(items, dtype=torch.int64), ones(items, dtype=torch.int32)
        run = partial(gather_transposed[(items, 4, 2)], out, pool, chosen, wanted, 4, 128)
        name = f"gather of {items} states, transposed"
        yield Measurement(name, of_matrices, A2, FLAG_GEMS.format(810), run)


def _embedding() -> Iterator[Measurement]:
    tokens = _integers(0, 1024, 1280, dtype=torch.int64)
    yield Measurement(
        "embedding of 16,384 tokens",
        43112.9,
        A2_910B4,
        "linkedin/Liger-Kernel: issue 1036",
        partial(embed[(40,)], ones(1280, 768), ones(1024, 768), tokens, 1280, 768),
        scale=16384 / 1280,
    )


def measurements() -> Iterator[Measurement]:
    for group in (_slots, _rejections, _histories, _states, _embedding):
        yield from group()
