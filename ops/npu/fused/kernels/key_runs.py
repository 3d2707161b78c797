"""The kernels' side of ops/npu/key_runs.py. Between two kernels, aclnnSort sorts the keys."""

import triton
import triton.language as tl
from triton.language import constexpr, tensor

from ascend_ops.npu import key_runs

_BIAS = constexpr(key_runs.KEY_BIAS)


@triton.jit
def sortable(keys: tensor) -> tensor:
    """int32 keys of 0 to MAX_INT32_BOUND, as the floats that sort as they do."""
    return (keys + _BIAS).to(tl.float32, bitcast=True)


@triton.jit
def keys_of(floats: tensor) -> tensor:
    return floats.to(tl.int32, bitcast=True) - _BIAS


@triton.jit
def is_below(a: tensor, b: tensor) -> tensor:
    """int32 1 or 0, for two int32 whose difference fits. The A2 compares integers by scalars."""
    return -((a - b) >> 31)


@triton.jit
def rest_of_run(window: tensor, keys: tensor, places: tensor, most: tensor) -> tensor:
    """How many keys from each of `places` on equal its own, up to `most`, by bisection.

    `window` holds sorted floats, and `keys` the keys at `places`.
    """
    last, limit, step = places + 0 * most, places + (most - 1), most
    while step > 1:
        step = (step + 1) >> 1
        ahead = tl.minimum(last + step, limit)
        last = ahead - (ahead - last) * is_below(keys, keys_of(tl.gather(window, ahead, 0)))
    return last - places + 1
