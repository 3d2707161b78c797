"""Kernel helpers for ops/npu/key_runs.py. aclnnSort sorts the keys between two kernels."""

import triton
import triton.language as tl
from triton.language import constexpr, tensor
from triton.language.extra.cann.extension import extract_slice, insert_slice

from ascend_ops.npu import key_runs

_BIAS = constexpr(key_runs.KEY_BIAS)
_ALIGNED = constexpr(8)  # lanes in the 32 bytes to which a vector operand is aligned


@triton.jit
def sortable(keys: tensor) -> tensor:
    """Converts int32 keys in [0, MAX_INT32_BOUND] to floats that sort in the same order."""
    return (keys + _BIAS).to(tl.float32, bitcast=True)


@triton.jit
def keys_of(floats: tensor) -> tensor:
    return floats.to(tl.int32, bitcast=True) - _BIAS


@triton.jit
def is_below(a: tensor, b: tensor) -> tensor:
    """Returns `a < b` as int32 1 or 0, provided that `a - b` fits int32.

    The A2 would compare integers on its scalar unit.
    """
    return -((a - b) >> 31)


@triton.jit
def rest_of_run(window: tensor, keys: tensor, places: tensor, most: tensor) -> tensor:
    """Counts by bisection the equal keys that start at each of `places`, up to `most`.

    `window` holds sorted floats, and `keys` the keys at `places`.
    """
    last, limit, step = places + 0 * most, places + (most - 1), most
    while step > 1:
        step = (step + 1) >> 1
        ahead = tl.minimum(last + step, limit)
        last = ahead - (ahead - last) * is_below(keys, keys_of(tl.gather(window, ahead, 0)))
    return last - places + 1


@triton.jit
def within(places: tensor, size: tensor) -> tensor:
    """Returns `0 <= places < size` as int32 1 or 0."""
    return is_below(places, size) * (1 + (places >> 31))


@triton.jit
def clamped(values: tensor, low: tensor, high: tensor) -> tensor:
    return tl.minimum(tl.maximum(values, low), high)


@triton.jit
def gathered(values: tensor, places: tensor) -> tensor:
    """`tl.gather` for int32."""
    return tl.gather(values.to(tl.float32, bitcast=True), places, 0).to(tl.int32, bitcast=True)


@triton.jit
def next_marked(marks: tensor, REACH: constexpr) -> tensor:
    """Returns, for each lane, the first lane at or after it whose mark is 1.

    Each step looks twice as far. With no mark in REACH lanes, the result is at least that far on.
    """
    LANES: constexpr = marks.shape[0]
    lanes = tl.arange(0, LANES)
    nexts = tl.minimum(lanes + 1 - marks, LANES - 1).to(tl.float32, bitcast=True)
    for _ in tl.static_range(_doublings(_ALIGNED)):
        nexts = tl.gather(nexts, nexts.to(tl.int32, bitcast=True), 0)
    found = nexts.to(tl.int32, bitcast=True)
    # A lane that has seen no mark gets the last lane, which any mark undercuts.
    found = tl.maximum(found, ((lanes + (_ALIGNED - 1) - found) >> 31) & (LANES - 1))
    # Longer steps are aligned, and a slice is several times as fast as a gather.
    room = tl.full([LANES + REACH // 2], LANES - 1, tl.int32)
    for step in tl.static_range(_doublings(_ALIGNED), _doublings(REACH)):
        room = insert_slice(room, found, (0,), (LANES,), (1,))
        found = tl.minimum(found, extract_slice(room, (1 << step,), (LANES,), (1,)))
    return found


@triton.constexpr_function
def _doublings(lanes: int) -> int:
    return (lanes - 1).bit_length()


@triton.jit
def only(values: tensor, bits: tensor) -> tensor:
    """Returns the floats where `bits` is -1, and 0.0 where it is 0. A product would keep NaN."""
    return (values.to(tl.int32, bitcast=True) & bits).to(tl.float32, bitcast=True)
