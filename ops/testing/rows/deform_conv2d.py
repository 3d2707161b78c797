"""The row of deform_conv2d."""

import itertools
from collections.abc import Iterator
from math import inf, nan
from typing import Any

import numpy as np
import torch

import ascend_ops
from ascend_ops.meta.checks import FLOATS
from ascend_ops.testing.table import BadCall, Call, Expected, Row, name_of, normal


@np.errstate(all="ignore")
def _oracle(
    input: np.ndarray,
    offset: np.ndarray,
    weight: np.ndarray,
    bias: np.ndarray | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    mask: np.ndarray | None = None,
    size: Any = np.positive,
) -> Expected:
    """With `size=abs`, returns the magnitudes instead. Samples are [N, C, KH, KW, OH, OW]."""
    (images, channels, height, width), (outputs, inputs, *kernel) = input.shape, weight.shape
    plane, groups = offset.shape[2:], channels // inputs
    offset_groups = offset.shape[1] // (2 * kernel[0] * kernel[1])
    by_group, shared = (images, offset_groups, *kernel, *plane), channels // offset_groups
    coordinate = np.promote_types(input.dtype, np.float32)

    def along(axis: int, pixels: int) -> list[tuple[np.ndarray, ...]]:
        """Returns both neighbours' pixels in the zero-padded input, their weights and slopes."""
        step, pad, gap = (np.broadcast_to(each, 2)[axis] for each in (stride, padding, dilation))
        index = np.indices((*kernel, *plane))
        regular = (index[2 + axis] * step - pad + index[axis] * gap).astype(coordinate)
        moved = regular + offset[:, axis::2].reshape(by_group).astype(coordinate)
        at = moved.astype(float).repeat(shared, 1)
        low = np.floor(at)
        return [
            (np.nan_to_num(low + side, nan=-1).clip(-1, pixels).astype(int) + 1, share, size(slope))
            for side, share, slope in ((0, 1 - (at - low), -1), (1, at - low, 1))
        ]

    corners = list(itertools.product(along(0, height), along(1, width)))
    bordered = np.pad(size(input.astype(float)), [(0, 0), (0, 0), (1, 1), (1, 1)])
    n, c = np.indices((images, channels, 1, 1, 1, 1), sparse=True)[:2]
    samples = sum(bordered[n, c, y, x] * wy * wx for (y, wy, _), (x, wx, _) in corners)
    factor = 1 if mask is None else size(mask.astype(float)).reshape(by_group).repeat(shared, 1)
    columns = np.reshape(samples * factor, (images, groups, inputs, *kernel, *plane))
    filters = size(weight.astype(float)).reshape(groups, outputs // groups, inputs, *kernel)
    out = np.einsum("ngcijyx,gocij->ngoyx", columns, filters).reshape(images, outputs, *plane)

    def per_offset_group(values: Any) -> np.ndarray:
        sums = values.reshape(images, offset_groups, shared, *kernel, *plane).sum(2)
        return sums.reshape(images, offset.shape[1] // 2, *plane)

    @np.errstate(all="ignore")
    def pull_back(grad: np.ndarray) -> list[Any]:
        grad = size(grad.astype(float))
        grouped = grad.reshape(images, groups, outputs // groups, *plane)
        by_sample = np.einsum("ngoyx,gocij->ngcijyx", grouped, filters).reshape(np.shape(samples))
        by_pixel, by_offset = np.zeros_like(bordered), np.zeros(offset.shape)
        for (y, wy, dy), (x, wx, dx) in corners:
            np.add.at(by_pixel, (n, c, y, x), by_sample * factor * wy * wx)
            pull = by_sample * factor * bordered[n, c, y, x] + 0 * wy * wx
            by_offset[:, 0::2] += per_offset_group(pull * dy * wx)
            by_offset[:, 1::2] += per_offset_group(pull * wy * dx)
        return [
            by_pixel[:, :, 1:-1, 1:-1],
            by_offset,
            np.einsum("ngoyx,ngcijyx->gocij", grouped, columns).reshape(weight.shape),
            None if bias is None else grad.sum((0, 2, 3)),
            None if mask is None else per_offset_group(by_sample * samples),
        ]

    return [out if bias is None else out + size(bias)[:, None, None]], pull_back


def random_call(
    name: str,
    size: tuple[int, ...] = (2, 4, 6, 7),
    outputs: int = 6,
    kernel: tuple[int, int] = (3, 3),
    groups: int = 1,
    offset_groups: int = 1,
    *,
    dtype: torch.dtype = torch.float32,
    reach: float = 1.5,
    plain: bool = False,
    **steps: Any,
) -> Call:
    """Returns a random call. A `plain` call has neither a bias nor a mask."""
    weight = normal(outputs, size[1] // groups, *kernel, dtype=dtype, seed=1)
    step, pad, gap = (
        np.broadcast_to(steps.get(key, default), 2)
        for key, default in (("stride", 1), ("padding", 0), ("dilation", 1))
    )
    plane = ((np.array(size[2:]) + 2 * pad - gap * (np.array(kernel) - 1) - 1) // step + 1).tolist()
    taps = offset_groups * kernel[0] * kernel[1]
    offset = reach * normal(size[0], 2 * taps, *plane, dtype=dtype, seed=2)
    if not plain:
        steps["bias"] = normal(outputs, dtype=dtype, seed=3)
        steps["mask"] = normal(size[0], taps, *plane, dtype=dtype, seed=4)
    return Call(name, normal(*size, dtype=dtype), offset, weight, **steps)


def _changed(call: Call, name: str, place: int, change: Any) -> Call:
    """Returns the call with `change` applied to one of input, offset, weight, bias and mask."""
    tensors = call.tensors
    tensors[place] = change(tensors[place])
    changed = call.with_tensors(tensors)
    changed.name = name
    return changed


def _with_elements(values: dict[Any, float]) -> Any:
    def change(tensor: torch.Tensor) -> torch.Tensor:
        tensor = tensor.clone()
        for index, value in values.items():
            tensor[index] = value
        return tensor

    return change


def _samples() -> Iterator[Call]:
    ramp, one = torch.arange(16.0).view(1, 1, 4, 4), torch.ones(1, 1, 1, 1)
    yield Call("the identity", ramp, torch.zeros(1, 2, 4, 4), one, mask=torch.ones(1, 1, 4, 4))
    for dtype in FLOATS:
        yield random_call(name_of(dtype), dtype=dtype, padding=1)
    wide = random_call("", (1, 2, 1, 600), 2, (1, 3), dtype=torch.bfloat16, padding=(0, 1))
    yield _changed(wide, "positions past bfloat16's", 1, lambda offset: offset.float() / 3)
    yield random_call("no bias or mask", plain=True)
    yield random_call(
        "uneven steps", (1, 3, 9, 11), 5, (2, 3), stride=(2, 1), padding=(0, 3), dilation=[3, 2]
    )
    yield random_call("NumPy steps", stride=np.int32(2), padding=np.array([1, 2]))
    yield random_call("groups across offset groups", (2, 30, 4, 5), 15, (2, 2), 3, 2)
    yield random_call("depthwise", (1, 19, 5, 6), 38, groups=19, padding=1)
    yield random_call("offsets for each channel", (1, 5, 5, 6), 3, offset_groups=5)
    yield random_call("many channels", (1, 270, 3, 4), 131, (1, 2))
    yield random_call("many wide groups", (1, 300, 3, 3), 12, (2, 1), 3, 2)
    yield random_call("many pixels", (3, 8, 15, 14), 4, padding=1)
    yield random_call("zero offsets, as training starts", reach=0, padding=2)
    yield _changed(random_call("", padding=1), "whole offsets", 1, torch.round)
    tiny = random_call("", padding=1)
    yield _changed(tiny, "offsets of 6e-8 on the padding", 1, lambda x: torch.full_like(x, 6e-8))
    yield random_call("far offsets", reach=1e12)

    small = random_call("", (1, 8, 5, 5), 4, groups=2, offset_groups=2, padding=1)
    bad = {(0, 0, 0, 0): nan, (0, 3, 1, 2): inf, (0, 20, 3, 3): -inf, (0, 35, 4, 0): 3e38}
    yield _changed(small, "offsets that are not finite", 1, _with_elements(bad))
    away = _changed(small, "", 1, _with_elements({(0, 0, 0, 0): -7.0, (0, 21, 2, 2): 9.0}))
    masks = _with_elements({(0, 0, 0, 0): nan, (0, 10, 2, 2): inf})
    yield _changed(away, "masks that are not finite, off the map", 4, masks)
    hole = _with_elements({(0, 1, 0, 0): nan})
    yield _changed(random_call("", (1, 8, 5, 5), padding=1), "NaN in a corner", 0, hole)
    yield random_call("no images", (0, 4, 6, 7))
    yield random_call("no outputs", outputs=0)
    yield random_call("nothing but padding", (1, 2, 0, 3), padding=2)


def _bad_calls() -> Iterator[BadCall]:
    good = random_call("")
    for name, place, change, error, mentions in (
        ("3-d input", 0, lambda x: x[0], ValueError, r"input .*got \[4, 6, 7\]"),
        ("integers", 0, torch.Tensor.long, TypeError, "input .*got torch.int64"),
        ("no channels", 0, lambda x: x[:, :0], ValueError, "weight .*C = 0"),
        ("a small map", 0, lambda x: x[:, :, :2], ValueError, "input .*3x3 kernel.*got 2x7"),
        ("offset's plane", 1, lambda x: x[..., 1:], ValueError, r"offset .*4, 5\], got"),
        ("offset's images", 1, lambda x: x[1:], ValueError, r"offset .*\[2, .*got \[1,"),
        ("offset's channels", 1, lambda x: x[:, 1:], ValueError, r"offset .*18 .*\[2, 17,"),
        ("3 offset groups", 1, lambda x: x.repeat(1, 3, 1, 1), ValueError, "offset .*C = 4"),
        ("integer offset", 1, torch.Tensor.int, TypeError, "offset .*got torch.int32"),
        ("weight's channels", 2, lambda x: x[:, 1:], ValueError, r"weight .*got \[6, 3, 3, 3\]"),
        ("4 groups of 6", 2, lambda x: x[:, :1], ValueError, r"weight .*got \[6, 1, 3, 3\]"),
        ("no taps", 2, lambda x: x[:, :, :0], ValueError, r"weight .*got \[6, 4, 0, 3\]"),
        ("weight's dtype", 2, torch.Tensor.half, TypeError, "weight .*got torch.float16"),
        ("bias's size", 3, lambda x: x[1:], ValueError, r"bias .*\[6\], got \[5\]"),
        ("mask's channels", 4, lambda x: x[:, 1:], ValueError, r"mask .*\[2, 9, 4, 5\], got"),
        ("a list for a mask", 4, lambda x: [1.0], TypeError, "mask .*got list"),
    ):
        yield BadCall(_changed(good, name, place, change), error, mentions)
    for name, value, error, mentions in (
        ("stride", 0, ValueError, r"\[0, 0\]"),
        ("stride", 1.0, TypeError, "1.0"),
        ("padding", (0, -1), ValueError, r"\[0, -1\]"),
        ("padding", "same", TypeError, "'same'"),
        ("dilation", (1, 1, 1), ValueError, r"\[1, 1, 1\]"),
        ("dilation", 2**31, ValueError, r"\[2147483648,"),
    ):
        call = Call(f"{name} {value}", *good.args, **{name: value})
        yield BadCall(call, error, f"{name} .*got {mentions}")


def _examples() -> Iterator[Call]:
    *tensors, mask = random_call("", (3, 4, 5, 5), 6, (1, 1), 2, 2).tensors
    yield Call("groups and a mask", *tensors, 1, 0, 1, mask)
    yield random_call(
        "strided and plain", (2, 3, 7, 6), 5, (3, 2), stride=2, padding=(1, 0), plain=True
    )


def _workloads() -> Iterator[Call]:
    for name, size in (
        ("ResNet's stage 3", (2, 128, 76, 100)),
        ("ResNet's stage 5", (2, 512, 19, 25)),
    ):
        yield random_call(name, size, size[1], padding=1)


DEFORM_CONV2D = Row(
    ascend_ops.deform_conv2d,
    _samples,
    _bad_calls,
    _oracle,
    exact=False,
    differentiable=["input", "offset", "weight", "bias", "mask"],
    examples=_examples,
    workloads=_workloads,
    magnitudes=lambda *args, **kwargs: _oracle(*args, **kwargs, size=abs),  # type: ignore[misc]
)
