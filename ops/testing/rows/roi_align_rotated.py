"""The row of roi_align_rotated. Its oracle visits every sample of every bin."""

import math
from collections.abc import Iterator
from math import inf, nan
from typing import Any

import numpy as np
import torch
from torch import Tensor

import ascend_ops
from ascend_ops.meta.checks import FLOATS
from ascend_ops.testing.rows.roi import pooling_workloads, random_boxes, unpack
from ascend_ops.testing.table import BadCall, Call, Expected, Row, name_of, normal, of_magnitudes


def _turn(degrees: Any) -> tuple[Any, Any]:
    """Returns cosine and sine by the series in docs/operators.md, in the angle's precision."""
    real = type(degrees)
    degrees = np.fmod(degrees, real(360))
    quarters = np.rint(degrees * real(1 / 90))
    t = (degrees - real(90) * quarters) * real(math.pi / 180)
    sums = [real(0), real(0)]  # of the even powers, and of the odd ones
    for power in reversed(range(12 if real is np.float32 else 18)):
        coefficient = real((-1) ** (power // 2) / math.factorial(power))
        sums[power % 2] = sums[power % 2] * (t * t) + coefficient
    cosine, sine = sums[0], sums[1] * t
    for _ in range(int(quarters) % 4):
        cosine, sine = -sine, cosine
    return cosine, sine


def _offsets(side: Any, bins: int, ratio: int) -> np.ndarray:
    """Returns the samples' offsets [bins, samples] from the box's centre."""
    real = type(side)
    step = side / real(bins)
    samples = ratio if ratio > 0 else max(math.ceil(step), 0)
    starts = side * real(-0.5) + np.arange(bins, dtype=real) * step
    return starts[:, None] + (np.arange(samples, dtype=real) + real(0.5)) * step / real(samples)


def _shares(positions: np.ndarray, size: int) -> np.ndarray:
    """Returns each pixel's weight [..., size] for each position."""
    exact = positions.astype(float)[..., None]
    distance = np.abs(np.arange(size) - np.clip(exact, 0, max(size - 1, 0)))
    return np.maximum(1 - distance, 0) * ((exact >= -1) & (exact <= size))


def _weights(box: Any, scale: Any, bins: Any, plane: Any, ratio: int, aligned: bool) -> Any:
    """Returns each pixel's weight in each bin, as [PH, PW, H, W]."""
    real = type(scale)
    cx, cy = box[1:3] * scale - real(aligned / 2)
    width, height = box[3:5] * scale if aligned else np.maximum(box[3:5] * scale, real(1))
    v = _offsets(height, bins[0], ratio)[:, None, :, None]
    u = _offsets(width, bins[1], ratio)[None, :, None, :]
    cosine, sine = _turn(box[5])
    x, y = cx + u * cosine + v * sine, cy - u * sine + v * cosine
    samples = math.prod(x.shape[2:])
    rows, columns = (
        _shares(along.reshape(*bins, samples), size)
        for along, size in zip((y, x), plane, strict=True)
    )
    return rows.swapaxes(2, 3) @ columns / max(samples, 1)


def rotated_oracle(
    input: np.ndarray,
    boxes: Any,
    output_size: Any,
    spatial_scale: Any = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = True,
) -> Expected:
    real = np.float64 if input.dtype == np.float64 else np.float32
    boxes, bins, (scale, _) = unpack(boxes, output_size, spatial_scale, real)
    out = np.full((len(boxes), input.shape[1], *bins), nan)
    linear = [
        (k, int(box[0]), _weights(box, scale, bins, input.shape[2:], sampling_ratio, aligned))
        for k, box in enumerate(boxes)
        if np.isfinite(box).all()
    ]
    for k, image, weights in linear:
        out[k] = np.tensordot(input[image], weights, ((1, 2), (2, 3)))

    def pull_back(grad: np.ndarray) -> list[np.ndarray]:
        total = np.zeros(input.shape)
        for k, image, weights in linear:
            total[image] += np.tensordot(grad[k], weights, 2)
        return [total]

    return [out], pull_back


def turned(boxes: Tensor) -> Tensor:
    """Converts upright boxes to rotated ones, with angles from -540 to 540 degrees."""
    low, high = boxes[:, 1:3], boxes[:, 3:]
    degrees = (normal(len(boxes), 1) * 300).clamp(-540, 540)
    return torch.cat([boxes[:, :1], (low + high) / 2, high - low, degrees], dim=1)


def _samples() -> Iterator[Call]:
    boxes, small = turned(random_boxes(6, 2, 40)), normal(2, 3, 6, 7)
    for dtype in FLOATS:
        # 37 channels and 15 bins leave a remainder at every vector width.
        input = normal(2, 37, 13, 21, dtype=dtype)
        yield Call(name_of(dtype), input, boxes, (3, 5), 0.5)
        last = input.contiguous(memory_format=torch.channels_last)
        yield Call(f"{name_of(dtype)} channels_last", last, boxes, 2, 0.5, 2, False)
    for dtype in (torch.float64, torch.bfloat16, torch.int64):
        yield Call(f"{name_of(dtype)} boxes", small, boxes.to(dtype), 2, 0.2)
    yield Call("list of boxes", small, [boxes[:0, 1:], boxes[:, 1:]], 2, 0.2)
    yield Call("NumPy numbers", small, boxes, (np.int64(2), np.int32(3)), np.float32(0.25))
    yield Call("more bins than pixels", small, boxes[:2], (9, 18), 0.2, 1)
    # At multiples of 90 degrees, samples lie exactly on the limits of the border rule.
    quarters = torch.tensor([[0, 3, 3, 10, 10, 90.0 * n] for n in range(-2, 4)])
    yield Call("samples on the edges", small, quarters, 5, 1.0, 1, False)
    angles = torch.tensor([[1, 3, 3, 5, 2, t] for t in (45, -135, 1e-30, 1e7, -3e38)])
    yield Call("odd angles", small, angles, 2)
    odd = [[0, 3, 3, -4, 3, 20], [1, 3, 3, -4, -3, 9], [1, 2, 2, 0, 0, 5], [0, 50, -9, 4, 4, 70]]
    for ratio, aligned in (0, True), (3, True), (0, False):
        name = f"inverted, point and outside boxes, ratio {ratio}, aligned={aligned}"
        yield Call(name, small, torch.tensor(odd).float(), 2, 1.0, ratio, aligned)
    yield Call("far past the map", small, torch.tensor([[0, 40, -30, 300, 90, 33.0]]), 2)
    constant, whole = torch.full((1, 1, 90, 90), 200.3), torch.tensor([[0, 45, 45, 60, 60, 45.0]])
    yield Call("a bin of many samples", constant, whole, 1)
    broken = [[0, nan, 0, 3, 3, 0], [0, 2, 2, 3, 3, 9], [1, 0, 0, inf, 3, 0], [1, 2, 2, 3, 3, inf]]
    yield Call("boxes that are not finite", small, torch.tensor(broken), 2)
    yield Call("no boxes", small, boxes[:0], 2)
    yield Call("no images", small[:0], boxes[:0], 2)
    yield Call("no channels", small[:, :0], boxes, 2)
    yield Call("no rows", small[:, :, :0], boxes, 2)


def _bad_calls() -> Iterator[BadCall]:
    x, box = normal(1, 1, 4, 4), torch.tensor([[0, 2, 2, 3, 3, 10.0]])
    for index in (1, 0.5):
        call = Call(f"image {index}", x, torch.cat([box, box + index]), 1)
        yield BadCall(call, IndexError, rf"boxes\[1, 0\] .*\[0, 1\), got {index}$", needs_data=True)
    yield BadCall(Call("3-D input", x[0], box, 1), ValueError, r"input .*got \[1, 4, 4\]")
    yield BadCall(Call("integer input", x.int(), box, 1), TypeError, "input .*got torch.int32")
    yield BadCall(Call("5 columns", x, box[:, 1:], 1), ValueError, r"boxes .*6\], got \[1, 5\]")
    yield BadCall(Call("list of 6 columns", x, [box], 1), ValueError, r"boxes\[0\] .*\[1, 6\]")
    yield BadCall(Call("0 bins", x, box, 0), ValueError, "output_size .*4096")
    yield BadCall(Call("scale 0", x, box, 1, 0), ValueError, "spatial_scale .*got")
    yield BadCall(Call("two scales", x, box, 1, (1, 2)), ValueError, "spatial_scale .*one number")
    yield BadCall(Call("ratio 257", x, box, 1, 1, 257), ValueError, "sampling_ratio .*got 257")


def _examples() -> Iterator[Call]:
    boxes = [[0, 6, 5, 9, 4, 30], [1, 2, 9, 12, 7, -110], [1, 9, 4, 3, 8, 200], [0, 40, 5, 4, 4, 5]]
    yield Call("across the edges", normal(2, 3, 5, 7), torch.tensor(boxes).float(), (2, 3), 0.5, 2)


def _workloads() -> Iterator[Call]:
    for call in pooling_workloads(2):
        input, boxes, *rest = call.args
        yield Call(call.name, input, turned(boxes), *rest)


ROI_ALIGN_ROTATED = Row(
    ascend_ops.roi_align_rotated,
    _samples,
    _bad_calls,
    rotated_oracle,
    exact=False,
    examples=_examples,
    workloads=_workloads,
    magnitudes=of_magnitudes(rotated_oracle),
)
