"""The shape rules of the operators that sparse_conv3d is made of.

A table is int32 [targets, taps]. Each entry is the row of the site under that tap, or -1.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from ascend_ops.meta.checks import (
    FLOATS,
    check_device,
    check_dtype,
    check_shape,
    exceeds,
    known,
    require,
)

OP = "sparse_conv3d"
SITE_DTYPES = (torch.int32, torch.int64)
DEFAULT_BATCH_SIZE = 2**16
MAX_INT32 = 2**31 - 1
MAX_KEYS = 2**60
# These limits keep every tap's position within 64 bits, on every route.
MAX_STEP = MAX_TAPS = 2**16


def sparse_sites(
    sites: Tensor,
    spatial_shape: Sequence[int],
    batch_size: int | None,
    output_shape: Sequence[int],
    kernel_size: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
) -> Tensor:
    """Returns a tensor with no rows. The count depends on the data, so the kernel resizes it."""
    check_sites("sites", sites)
    check_window(kernel_size, stride, padding, dilation)
    check_grid("spatial_shape", spatial_shape, batch_size)
    check_grid("the output's spatial shape", output_shape, batch_size)
    return sites.new_empty(0, 4)


def sparse_neighbours(
    sites: Tensor,
    targets: Tensor | None,
    spatial_shape: Sequence[int],
    batch_size: int | None,
    kernel_size: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
) -> Tensor:
    check_sites("sites", sites)
    if targets is not None:
        check_sites("targets", targets)
        check_device(OP, "targets", targets, "sites", sites)
    check_window(kernel_size, stride, padding, dilation)
    check_grid("spatial_shape", spatial_shape, batch_size)
    rows = (sites if targets is None else targets).shape[0]
    return sites.new_empty(rows, math.prod(kernel_size), dtype=torch.int32)


def sparse_reverse(table: Tensor, rows: int) -> Tensor:
    _check_table(table)
    require(rows >= 0, lambda: f"{OP}: rows must be 0 or more, got {rows}")
    return table.new_empty(rows, table.shape[1])


def sparse_product(
    features: Tensor, table: Tensor, weight: Tensor, bias: Tensor | None, symmetric: bool
) -> Tensor:
    _check_gathered(features, table, symmetric)
    _check_beside("weight", weight, features, (table.shape[1], features.shape[1], "O"))
    if bias is not None:
        _check_beside("bias", bias, features, weight.shape[2:])
    return features.new_empty(table.shape[0], weight.shape[2])


def sparse_weight_grad(features: Tensor, table: Tensor, grad: Tensor, symmetric: bool) -> Tensor:
    _check_gathered(features, table, symmetric)
    _check_beside("grad", grad, features, (table.shape[0], "O"))
    return features.new_empty(table.shape[1], features.shape[1], grad.shape[1])


def check_sites(name: str, sites: Tensor) -> None:
    check_dtype(OP, name, sites, SITE_DTYPES)
    check_shape(OP, name, sites, ("N", 4))
    if exceeds(sites.shape[0], MAX_INT32):
        raise ValueError(f"{OP}: {name} must have under 2^31 rows, got {sites.shape[0]}")


def check_triple(name: str, values: Sequence[int], least: int, most: int) -> None:
    if len(values) != 3 or any(known(value < least) or exceeds(value, most) for value in values):
        raise ValueError(
            f"{OP}: {name} must be three integers in [{least}, {most}], got {list(values)}"
        )


def check_window(
    kernel_size: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
) -> None:
    check_triple("kernel_size", kernel_size, 1, MAX_TAPS)
    check_triple("stride", stride, 1, MAX_STEP)
    check_triple("dilation", dilation, 1, MAX_STEP)
    check_triple("padding", padding, 0, MAX_INT32)
    if exceeds(math.prod(kernel_size), MAX_TAPS):
        raise ValueError(
            f"{OP}: kernel_size must have at most {MAX_TAPS} taps, got {list(kernel_size)}"
        )


def check_grid(name: str, shape: Sequence[int], batch_size: int | None) -> None:
    check_triple(name, shape, 1, MAX_INT32)
    samples = batch_limit(batch_size)
    if known(samples < 0) or exceeds(samples, MAX_INT32):
        raise ValueError(f"{OP}: batch_size must be in [0, 2^31), got {samples}")
    cells = math.prod(shape)
    if exceeds(cells, MAX_KEYS) or exceeds(samples * cells, MAX_KEYS):
        raise ValueError(
            f"{OP}: {name} is too large for its keys: a batch of {samples} may have 2^60 cells "
            f"in all, got {list(shape)}"
        )


def batch_limit(batch_size: int | None) -> int:
    """Returns the exclusive upper bound of the batch indices."""
    return DEFAULT_BATCH_SIZE if batch_size is None else batch_size


def strided_shape(
    spatial_shape: Sequence[int],
    kernel_size: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
) -> list[int]:
    """Returns the spatial shape of `conv3d`'s result."""
    check_window(kernel_size, stride, padding, dilation)
    check_triple("spatial_shape", spatial_shape, 1, MAX_INT32)
    axes = zip(spatial_shape, kernel_size, stride, padding, dilation, strict=True)
    shape = [(n + 2 * pad - gap * (taps - 1) - 1) // step + 1 for n, taps, step, pad, gap in axes]
    if any(known(size < 1) for size in shape):
        raise ValueError(
            f"{OP}: spatial_shape must be as large as the kernel {list(kernel_size)}, with "
            f"padding {list(padding)} and dilation {list(dilation)}, got {list(spatial_shape)}"
        )
    return shape


def centred_padding(
    kernel_size: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
) -> list[int]:
    """Returns the padding that centres a submanifold layer's window on its site."""
    check_window(kernel_size, stride, padding, dilation)
    if any(step != 1 for step in stride):
        raise ValueError(f"{OP}: stride must be 1 in a submanifold layer, got {list(stride)}")
    if any(known(size % 2 == 0) for size in kernel_size):
        raise ValueError(
            f"{OP}: the kernel's sizes must be odd in a submanifold layer, got {list(kernel_size)}"
        )
    centred = [gap * (size // 2) for size, gap in zip(kernel_size, dilation, strict=True)]
    if any(pad != 0 and known(pad != want) for pad, want in zip(padding, centred, strict=True)):
        raise ValueError(
            f"{OP}: padding must be 0 or {centred} in a submanifold layer, whose window is always "
            f"centred, got {list(padding)}"
        )
    return centred


def differ(size: int, other: int) -> bool:
    """Returns whether the sizes differ, or False if that depends on data.

    Under torch.jit.trace, sizes are tensors.
    """
    return bool(size != other) if isinstance(size, Tensor) else known(size != other)


def check_rows(features: Tensor, sites: Tensor) -> None:
    """Checks that the features and sites match, with errors that name the public arguments.

    torch.compile traces this function.
    """
    if sites.dim() != 2 or sites.shape[1] != 4:
        raise ValueError(f"{OP}: sites must have shape [N, 4], got {list(sites.shape)}")
    if features.dim() != 2 or differ(features.shape[0], sites.shape[0]):
        raise ValueError(
            f"{OP}: features must have shape [{sites.shape[0]}, C], a row for each site, "
            f"got {list(features.shape)}"
        )
    check_device(OP, "sites", sites, "features", features)


def check_layer(features: Tensor, sites: Tensor, weight: Tensor) -> None:
    check_rows(features, sites)
    if weight.dim() != 5 or differ(weight.shape[1], features.shape[1]):
        raise ValueError(
            f"{OP}: weight must have conv3d's shape [O, {features.shape[1]}, KD, KH, KW], "
            f"got {list(weight.shape)}"
        )


def _check_table(table: Tensor) -> None:
    check_dtype(OP, "table", table, (torch.int32,))
    check_shape(OP, "table", table, ("M", "K"))
    require(table.shape[1] > 0, lambda: f"{OP}: table must have a tap, got {list(table.shape)}")
    if exceeds(table.shape[0], MAX_INT32):
        raise ValueError(f"{OP}: table must have under 2^31 rows, got {table.shape[0]}")


def _check_gathered(features: Tensor, table: Tensor, symmetric: bool) -> None:
    check_dtype(OP, "features", features, FLOATS)
    _check_table(table)
    check_shape(OP, "features", features, (table.shape[0] if symmetric else "N", "C"))
    check_device(OP, "table", table, "features", features)


def _check_beside(name: str, tensor: Tensor, features: Tensor, shape: Sequence[int | str]) -> None:
    check_dtype(OP, name, tensor, (features.dtype,))
    check_device(OP, name, tensor, "features", features)
    check_shape(OP, name, tensor, shape)
