"""What all kernels share, above all the ways round what the compiler makes slow."""

import inspect
from collections.abc import Callable
from typing import Any

import triton
import triton.extension.buffer.language as buffers
import triton.language as tl
from triton._C.libtriton import ir
from triton.language.extra.cann.extension import insert_slice


def kernel(function: Callable[..., None]) -> Any:
    """`triton.jit`, compiled once for all sizes and addresses, so none compiles in a capture."""
    parameters = inspect.signature(function).parameters.values()
    values = [
        parameter.name for parameter in parameters if parameter.annotation is not tl.constexpr
    ]
    return triton.jit(function, do_not_specialize=values)


@triton.jit
def integer_of(value: tl.tensor) -> tl.tensor:
    """An integer of a tuple that `launch.unspecialized` made."""
    return (value >> 4) - 2**32


@triton.jit
def larger(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    """Passes NaN on, as the chip does. A plain `tl.maximum` adds comparisons and selections."""
    return tl.maximum(a, b, propagate_nan=tl.PropagateNan.ALL)


@triton.jit
def smaller(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return tl.minimum(a, b, propagate_nan=tl.PropagateNan.ALL)


@triton.jit
def high_bits(value: tl.tensor) -> tl.tensor:
    """A float32 cut to its first 12 bits, so that the product of two is exact."""
    return (value.to(tl.int32, bitcast=True) & -0x1000).to(tl.float32, bitcast=True)


@triton.jit
def dense_copy(values: tl.tensor) -> tl.tensor:
    """A copy by the vector unit. Stored as they are, values that a loop carried go by scalars."""
    return values * tl.minimum(tl.num_programs(0), 1).to(values.dtype)


@triton.jit
def once_if(condition: tl.tensor) -> tl.tensor:
    """A loop's length, in place of an `if`. Both of its branches would copy each changed tensor.

    It cannot guard a slice's offset: the compiler may move that slice out of the loop. Nor can it
    reset a tensor: the compiler drops a loop that only assigns a constant, and keeps the constant.
    """
    return condition.to(tl.int32)


@triton.jit
def uninitialized(SHAPE: tl.constexpr, DTYPE: tl.constexpr) -> tl.tensor:
    """Room on the chip. `tl.zeros` would keep a constant of this size, and copy it at each use."""
    return buffers.to_tensor(buffers.alloc(DTYPE, SHAPE))


@triton.jit
def kept_for_scalars(tile: tl.tensor) -> tl.tensor:
    """The same values. To read one of `tile`, the compiler redoes by scalars all that led to it."""
    if len(tile.shape) == 1:
        room = uninitialized([tile.shape[0] + 8], tile.dtype)
        return insert_slice(room, tile, (0,), tile.shape, (1,))
    else:
        room = uninitialized([tile.shape[0] + 1, tile.shape[1]], tile.dtype)
        return insert_slice(room, tile, (0, 0), tile.shape, (1, 1))


@tl.core.builtin
def load_unpadded(pointers: tl.tensor, mask: tl.tensor, _semantic: Any = None) -> tl.tensor:
    """A load whose masked lanes are undefined, as `tl.load` without `other` is in stock Triton.

    Triton-Ascend fills them with zeros. For that, the load waits for all earlier vector work.
    """
    pointers, mask = _semantic.broadcast_impl_value(pointers, mask)
    settings = ir.CACHE_MODIFIER.NONE, ir.EVICTION_POLICY.NORMAL, False
    loaded = _semantic.builder.create_masked_load(pointers.handle, mask.handle, None, *settings)
    return tl.tensor(loaded, pointers.type.with_element_ty(pointers.dtype.element_ty))


@triton.jit
def load_strided(pointers: tl.tensor, mask: tl.tensor) -> tl.tensor:
    """Elements that are not adjacent, as dense float32. What is masked becomes 0.0.

    Each arrives in a 32-byte block of its own. The compiler would keep that spacing in all that
    follows, and compare such vectors by scalars. So they are gathered out of their blocks.
    """
    COUNT: tl.constexpr = pointers.numel
    block = tl.arange(0, 8)
    inside = tl.expand_dims(mask, -1) & (block < 1)
    blocks = tl.load(tl.expand_dims(pointers, -1) + block, inside, other=0).to(tl.float32)
    return tl.gather(blocks.reshape(8 * COUNT), 8 * tl.arange(0, COUNT), 0).reshape(pointers.shape)


@triton.jit
def store_strided(pointers: tl.tensor, values: tl.tensor, mask: tl.tensor) -> None:
    """The reverse of `load_strided`, for a vector: spreads it over blocks just for the store."""
    block = tl.arange(0, 256 // values.dtype.primitive_bitwidth)[None, :]
    tl.store(pointers[:, None] + block, values[:, None], mask[:, None] & (block < 1))


@triton.jit
def tile_at(first: tl.tensor, stride: tl.tensor, used: tl.tuple, SHAPE: tl.constexpr) -> tl.tuple:
    """The pointers and the mask of a tile, of which so many rows and columns are `used`."""
    row, column = tl.arange(0, SHAPE[0])[:, None], tl.arange(0, SHAPE[1])[None, :]
    return first + row * stride + column, (row < used[0]) & (column < used[1])
