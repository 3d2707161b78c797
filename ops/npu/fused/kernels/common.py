"""Helpers for all kernels. Most of them work around slow code from the compiler."""

import inspect
from collections.abc import Callable
from typing import Any

import triton
import triton.extension.buffer.language as buffers
import triton.language as tl
from triton._C.libtriton import ir
from triton.language.extra.cann.extension import insert_slice


def kernel(function: Callable[..., None]) -> Any:
    """Like `triton.jit`, but compiles once for all sizes and addresses, so not during a capture."""
    parameters = inspect.signature(function).parameters.values()
    values = [
        parameter.name for parameter in parameters if parameter.annotation is not tl.constexpr
    ]
    return triton.jit(function, do_not_specialize=values)


@triton.jit
def integer_of(value: tl.tensor) -> tl.tensor:
    """Unpacks an integer from a tuple that `launch.unspecialized` made."""
    return (value >> 4) - 2**32


@triton.jit
def larger(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    """Returns the maximum, propagating NaN as the chip does.

    A plain `tl.maximum` adds comparisons and selections.
    """
    return tl.maximum(a, b, propagate_nan=tl.PropagateNan.ALL)


@triton.jit
def smaller(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return tl.minimum(a, b, propagate_nan=tl.PropagateNan.ALL)


@triton.jit
def high_bits(value: tl.tensor) -> tl.tensor:
    """Truncates a float32 to 12 bits, so that the product of two such values is exact."""
    return (value.to(tl.int32, bitcast=True) & -0x1000).to(tl.float32, bitcast=True)


@triton.jit
def dense_copy(values: tl.tensor) -> tl.tensor:
    """Copies on the vector unit. Values carried by a loop are otherwise stored one at a time."""
    return values * tl.minimum(tl.num_programs(0), 1).to(values.dtype)


@triton.jit
def once_if(condition: tl.tensor) -> tl.tensor:
    """Returns a loop count of 0 or 1, to replace an `if`, whose branches copy each changed tensor.

    The loop cannot guard a slice's offset, because the compiler may move the slice out of the loop.
    It cannot reset a tensor either: the compiler drops a loop that only assigns a constant, and
    keeps the constant.
    """
    return condition.to(tl.int32)


@triton.jit
def uninitialized(SHAPE: tl.constexpr, DTYPE: tl.constexpr) -> tl.tensor:
    """Allocates chip memory. `tl.zeros` would keep a constant and copy it at each use."""
    return buffers.to_tensor(buffers.alloc(DTYPE, SHAPE))


@triton.jit
def kept_for_scalars(tile: tl.tensor) -> tl.tensor:
    """Returns `tile` in a buffer from which single elements are cheap to read.

    To read an element of `tile` itself, the compiler would repeat its whole computation in scalars.
    """
    if len(tile.shape) == 1:
        room = uninitialized([tile.shape[0] + 8], tile.dtype)
        return insert_slice(room, tile, (0,), tile.shape, (1,))
    else:
        room = uninitialized([tile.shape[0] + 1, tile.shape[1]], tile.dtype)
        return insert_slice(room, tile, (0, 0), tile.shape, (1, 1))


@tl.core.builtin
def load_unpadded(pointers: tl.tensor, mask: tl.tensor, _semantic: Any = None) -> tl.tensor:
    """Loads with undefined masked lanes, as `tl.load` without `other` does in upstream Triton.

    Triton-Ascend fills those lanes with zeros, which makes a load wait for all earlier vector work.
    """
    pointers, mask = _semantic.broadcast_impl_value(pointers, mask)
    settings = ir.CACHE_MODIFIER.NONE, ir.EVICTION_POLICY.NORMAL, False
    loaded = _semantic.builder.create_masked_load(pointers.handle, mask.handle, None, *settings)
    return tl.tensor(loaded, pointers.type.with_element_ty(pointers.dtype.element_ty))


@triton.jit
def load_strided(pointers: tl.tensor, mask: tl.tensor) -> tl.tensor:
    """Loads elements that are not adjacent as dense float32, with 0.0 in the masked lanes.

    Each element arrives in its own 32-byte block. The compiler would keep that spacing in all later
    steps, and compare such vectors in scalars, so the elements are gathered out of their blocks.
    """
    COUNT: tl.constexpr = pointers.numel
    block = tl.arange(0, 8)
    inside = tl.expand_dims(mask, -1) & (block < 1)
    blocks = tl.load(tl.expand_dims(pointers, -1) + block, inside, other=0).to(tl.float32)
    return tl.gather(blocks.reshape(8 * COUNT), 8 * tl.arange(0, COUNT), 0).reshape(pointers.shape)


@triton.jit
def store_strided(pointers: tl.tensor, values: tl.tensor, mask: tl.tensor) -> None:
    """The reverse of `load_strided`. It spreads a vector over blocks only for the store."""
    block = tl.arange(0, 256 // values.dtype.primitive_bitwidth)[None, :]
    tl.store(pointers[:, None] + block, values[:, None], mask[:, None] & (block < 1))


@triton.jit
def tile_at(first: tl.tensor, stride: tl.tensor, used: tl.tuple, SHAPE: tl.constexpr) -> tl.tuple:
    """Returns the pointers and mask of a tile. `used` is the number of valid rows and columns."""
    row, column = tl.arange(0, SHAPE[0])[:, None], tl.arange(0, SHAPE[1])[None, :]
    return first + row * stride + column, (row < used[0]) & (column < used[1])


@triton.jit
def integers_of(values: tl.tuple) -> tl.tuple:
    """Unpacks a whole tuple that `launch.unspecialized` made, as int32."""
    return [integer_of(value).to(tl.int32) for value in values]
