"""The rows of roi_pool and roi_align. Their oracles take one bin, and one sample, at a time."""

import math
from collections.abc import Iterator
from math import inf, nan
from typing import Any

import numpy as np
import torch
from torch import Tensor

import ascend_ops
from ascend_ops.meta.checks import FLOATS
from ascend_ops.testing.table import (
    BadCall,
    Call,
    Expected,
    Row,
    layouts,
    name_of,
    normal,
    of_magnitudes,
)


def joined(boxes: Any) -> np.ndarray:
    """Joins per-image lists of boxes into one array, with the image index as the first column."""
    if not isinstance(boxes, list):
        return np.asarray(boxes)
    parts = [np.insert(own.astype(float), 0, image, axis=1) for image, own in enumerate(boxes)]
    return np.concatenate(parts) if parts else np.zeros((0, 5))


def unpack(boxes: Any, output_size: Any, scale: Any, real: type) -> tuple[Any, ...]:
    bins = [int(count) for count in np.broadcast_to(output_size, 2)]
    return joined(boxes).astype(real), bins, np.broadcast_to(scale, 2).astype(real)


def _pool_bins(low: float, high: float, bins: int, size: int) -> list[range]:
    first, last = (
        int(math.copysign(math.floor(min(abs(float(edge)), 2**29) + 0.5), edge))
        for edge in (low, high)
    )
    step = np.float32(max(last - first + 1, 1)) / np.float32(bins)
    edges = np.arange(bins + 1, dtype=np.float32) * step
    return [
        range(max(math.floor(edges[i]) + first, 0), min(math.ceil(edges[i + 1]) + first, size))
        for i in range(bins)
    ]


@np.errstate(over="ignore")
def _pool_oracle(
    input: np.ndarray, boxes: Any, output_size: Any, spatial_scale: Any = 1.0
) -> Expected:
    boxes, bins, (scale_y, scale_x) = unpack(boxes, output_size, spatial_scale, np.float32)
    _, channels, height, width = input.shape
    out, picks = np.zeros((len(boxes), channels, *bins)), []
    for k, (image, x1, y1, x2, y2) in enumerate(boxes):
        if not np.isfinite(boxes[k]).all():
            out[k] = nan
            continue
        for i, rows in enumerate(_pool_bins(y1 * scale_y, y2 * scale_y, bins[0], height)):
            for j, columns in enumerate(_pool_bins(x1 * scale_x, x2 * scale_x, bins[1], width)):
                if rows and columns:
                    pixels = input[
                        int(image), :, rows.start : rows.stop, columns.start : columns.stop
                    ]
                    best = pixels.reshape(channels, len(rows) * len(columns)).argmax(1)
                    y, x = np.divmod(best, len(columns))
                    source = int(image), np.arange(channels), rows.start + y, columns.start + x
                    out[k, :, i, j] = input[source]
                    picks.append((source, (k, slice(None), i, j)))

    def pull_back(grad: np.ndarray) -> list[np.ndarray]:
        total = np.zeros(input.shape)
        for source, target in picks:
            total[source] += grad[target]
        return [total]

    return [out], pull_back


def _align_weights(low: Any, high: Any, bins: int, size: int, ratio: int, aligned: bool) -> Any:
    """Returns each pixel's weight in each bin, [bins, size]. Positions use the edges' dtype."""
    real = type(low)
    low, high = (low - real(0.5), high - real(0.5)) if aligned else (low, high)
    step = (high - low if aligned else max(high - low, real(1))) / real(bins)
    samples = ratio if ratio > 0 else math.ceil(step)
    weights = np.zeros((bins, size))
    for bin in range(bins):
        for sample in range(samples):
            position = float(low + real(bin) * step + real(sample + 0.5) * step / real(samples))
            if size and -1 <= position <= size:
                distance = np.abs(np.arange(size) - min(max(position, 0), size - 1))
                weights[bin] += np.maximum(1 - distance, 0) / samples
    return weights


def align_oracle(
    input: np.ndarray,
    boxes: Any,
    output_size: Any,
    spatial_scale: Any = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = False,
) -> Expected:
    real = np.float64 if input.dtype == np.float64 else np.float32
    boxes, bins, (scale_y, scale_x) = unpack(boxes, output_size, spatial_scale, real)
    _, channels, height, width = input.shape
    out, linear, sampling = (
        np.full((len(boxes), channels, *bins), nan),
        [],
        (sampling_ratio, aligned),
    )
    for k, (image, x1, y1, x2, y2) in enumerate(boxes):
        if np.isfinite(boxes[k]).all():
            rows = _align_weights(y1 * scale_y, y2 * scale_y, bins[0], height, *sampling)
            columns = _align_weights(x1 * scale_x, x2 * scale_x, bins[1], width, *sampling)
            out[k] = rows @ input[int(image)] @ columns.T
            linear.append((k, int(image), rows, columns))

    def pull_back(grad: np.ndarray) -> list[np.ndarray]:
        total = np.zeros(input.shape)
        for k, image, rows, columns in linear:
            total[image] += rows.T @ grad[k] @ columns
        return [total]

    return [out], pull_back


def random_boxes(count: int, images: int, extent: float, seed: int = 0) -> Tensor:
    """Returns boxes on an image of size `extent`. Most are inside, and some cross its edges."""
    rng = np.random.default_rng(seed)
    low = rng.uniform(-0.1, 0.8, (count, 2)) * extent
    high = low + rng.uniform(0, 0.6, (count, 2)) * extent
    return torch.from_numpy(np.hstack([rng.integers(images, size=(count, 1)), low, high])).float()


def _ramp() -> Tensor:
    return torch.arange(16.0).view(1, 1, 4, 4)


def _shared_samples() -> Iterator[Call]:
    boxes, small = random_boxes(9, 2, 40), normal(2, 3, 6, 7)
    for dtype in FLOATS:
        # 37 channels and 35 bins leave a remainder at every vector width.
        input = normal(2, 37, 13, 21, dtype=dtype)
        yield Call(name_of(dtype), input, boxes, (7, 5), 0.5)
        last = input.contiguous(memory_format=torch.channels_last)
        yield Call(f"{name_of(dtype)} channels_last", last, boxes, 3, 0.5)
        yield Call(f"{name_of(dtype)} three channels", small.to(dtype), boxes, 2, 0.2)
    for layout, input in layouts(normal(2, 9, 8, 10)):
        yield Call(f"{layout} map", input, boxes, (2, 3), (0.2, 0.25))
    for dtype in (torch.float64, torch.bfloat16, torch.int64):
        yield Call(f"{name_of(dtype)} boxes", small, boxes.to(dtype), 2, 0.2)
    yield Call("strided boxes", small, boxes.t().contiguous().t()[::2], 2, 0.2)
    yield Call("list of boxes", small, [boxes[:0, 1:], boxes[:, 1:]], 2, 0.2)
    yield Call("NumPy numbers", small, boxes, (np.int64(2), np.int32(3)), np.float32(0.25))
    yield Call("more bins than pixels", normal(2, 5, 6, 7), boxes[:3], (9, 11), 0.2)
    yield Call("one small box", normal(1, 6, 40, 50), torch.tensor([[0, 30.0, 20, 33, 24]]), 2)
    odd = [[0, 5, 4, 1, 1], [1, 50, 50, 60, 60], [0, -9, -9, -3, -3], [1, 2, 2, 2, 2]]
    yield Call("inverted, outside and point boxes", small, torch.tensor(odd).float(), 2)
    broken = [[0, nan, 0, 3, 3], [0, 0, 0, 3, 3], [1, 0, -inf, 3, 3], [1, 0, 0, inf, 3]]
    yield Call("boxes that are not finite", small, torch.tensor(broken), 2)
    yield Call("no boxes", small, boxes[:0], 2)
    yield Call("no images", small[:0], boxes[:0], 2)
    yield Call("no channels", small[:, :0], boxes, 2)
    yield Call("no rows", small[:, :, :0], boxes, 2)


def _pool_samples() -> Iterator[Call]:
    yield from _shared_samples()
    yield Call("halves round away from zero", _ramp(), torch.tensor([[0, 0, 0, 5, 5.0]]), 1, 0.5)
    wide = torch.arange(130.0).expand(1, 1, 1, 130)
    lengths = torch.tensor([[0, 0, 0, length - 1, 0.0] for length in (57, 114, 121)])
    yield Call("float32 edges differ from integer ones", wide, lengths, (1, 7))
    yield Call("huge box", _ramp(), torch.tensor([[0, -3e38, -1e9, 3e38, 1e9]]), 3, 4.0)
    steps = torch.tensor([0, 3, 1, 2]) * 2.0**-23
    near = torch.stack([1 + steps, -1 - steps.flip(0)]).view(1, 2, 2, 2)
    yield Call("values one bit apart", near, torch.tensor([[0, 0, 0, 1, 1.0]]), 1)
    for channels in (2, 20):
        boxes, ties = random_boxes(8, 1, 8), normal(1, channels, 8, 8).round().clamp(max=0)
        yield Call(f"ties and signed zeros in {channels} channels", ties, boxes, 2)
        special = normal(1, channels, 8, 8)
        special[0, 0, 5:, 1::2], special[0, 1], special[0, -1, 2, 2] = nan, -inf, inf
        yield Call(f"NaN and inf in {channels} channels", special, boxes, 2)


def _align_samples() -> Iterator[Call]:
    yield from _shared_samples()
    inside = torch.tensor([[0, 1.2, 0.7, 9.5, 6.1], [1, 3, 2, 4.5, 2.6], [1, 0.6, 0.6, 10, 8]])
    boxes = torch.cat([inside, random_boxes(6, 2, 11), torch.tensor([[0, 9, 7, 2, 1.0]])])
    for aligned in (False, True):
        for ratio in (0, 1, 3):
            options = {"sampling_ratio": ratio, "aligned": aligned}
            yield Call(f"{options}", normal(2, 10, 9, 11), boxes, (3, 2), **options)
        yield Call(
            f"all inside, aligned={aligned}", normal(2, 4, 9, 11), inside, 2, aligned=aligned
        )
    # CANN's own call gets each of these wrong.
    flat = torch.tensor([[0, 1, 2, 3, 2], [0, 2, 1, 2, 3], [0, 1, 1, 3, 3.0]])
    yield Call("no height, no width", _ramp(), flat, 2, aligned=True)
    wide = torch.tensor([[0, 1, 0, 1 + width, 2.0] for width in (20, 21, 42)])
    yield Call("21 and 42 pixels in 7 bins", normal(1, 2, 3, 44), wide, (1, 7))
    constant, whole = torch.full((1, 1, 90, 90), 200.3), torch.tensor([[0, 0, 0, 90, 90.0]])
    yield Call("a bin of many samples", constant, whole, 1)
    yield Call("a fixed ratio of many samples", constant, whole, 1, sampling_ratio=40)
    yield Call("far past the map", _ramp(), torch.tensor([[0, -300, -7, 500, 90.0]]), 2)


def _shared_bad_calls() -> Iterator[BadCall]:
    x, box = _ramp(), torch.tensor([[0, 0, 0, 3, 3.0]])
    for index, shown in ((1, "1"), (-1, "-1"), (1e6, "1000000"), (0.5, "0.5"), (nan, "nan")):
        call = Call(f"image {index}", x, torch.tensor([[0, 0, 0, 1, 1], [index, 0, 0, 3, 3.0]]), 1)
        yield BadCall(call, IndexError, rf"boxes\[1, 0\] .*\[0, 1\), got {shown}$", needs_data=True)
    call = Call("image 1 and no channels", x[:, :0], box + 1, 1)
    yield BadCall(call, IndexError, "got 1$", needs_data=True)
    yield BadCall(Call("3-D input", x[0], box, 1), ValueError, r"input .*got \[1, 4, 4\]")
    yield BadCall(Call("integer input", x.int(), box, 1), TypeError, "input .*got torch.int32")
    yield BadCall(Call("4 columns", x, box[:, 1:], 1), ValueError, r"boxes .*got \[1, 4\]")
    yield BadCall(Call("complex boxes", x, box.to(torch.cfloat), 1), TypeError, "boxes .*complex64")
    yield BadCall(Call("array boxes", x, box.numpy(), 1), TypeError, "boxes .*got ndarray")
    yield BadCall(Call("list too long", x, [box[:, 1:]] * 2, 1), ValueError, "boxes .*1, got 2")
    yield BadCall(Call("list of 5 columns", x, [box], 1), ValueError, r"boxes\[0\] .*\[1, 5\]")
    for size in (0, (2, -1), 4097, (1, 2, 3)):
        yield BadCall(Call(f"{size} bins", x, box, size), ValueError, "output_size .*4096")
    yield BadCall(Call("float bins", x, box, 2.0), TypeError, "output_size .*got 2.0")
    for scale in (0, -1.0, inf, nan, (1.0, 0.0), (1, 1, 1)):
        yield BadCall(Call(f"scale {scale}", x, box, 1, scale), ValueError, "spatial_scale .*got")
    vast = x[:, :, :1, :1].expand(1, 1, 2**16, 2**15)
    yield BadCall(Call("plane of 2^31", vast, box, 1), ValueError, "input .*got 65536x32768")


def _align_bad_calls() -> Iterator[BadCall]:
    yield from _shared_bad_calls()
    arguments = _ramp(), torch.zeros(1, 5), 1, 1.0
    yield BadCall(Call("ratio 257", *arguments, 257), ValueError, "sampling_ratio .*256, got 257")
    yield BadCall(Call("float ratio", *arguments, 2.0), TypeError, "sampling_ratio .*got 2.0")
    yield BadCall(Call("text aligned", *arguments, 2, "no"), TypeError, "aligned .*got 'no'")


_INSIDE = [[0, 1, 1, 5.5, 4], [1, 0.3, 2, 3, 5], [1, 2, 0.5, 6, 3.2], [0, 0, 0, 7, 6]]
_ACROSS = [[1, -2, 1, 19, 8], [0, 0.6, 4, 6, 10], [1, 30, 30, 34, 34], [0, 3, 1, 9, 7]]


def _pool_examples() -> Iterator[Call]:
    yield Call("across the edges", normal(2, 3, 6, 7), torch.tensor(_ACROSS), (2, 3), 0.5)


def _align_examples() -> Iterator[Call]:
    yield Call("inside", normal(2, 3, 6, 7), torch.tensor(_INSIDE), 2, 0.875, 2)
    for call in _pool_examples():
        yield Call(call.name, *call.args, 3, aligned=True)


def pooling_workloads(*sampling: int) -> Iterator[Call]:
    cases = {
        "small": ((1, 32, 20, 30), 16),
        "VGG": ((1, 512, 38, 63), 300),
        "VGG, 1 box": ((1, 512, 38, 63), 1),
        "VGG, 5,000 boxes": ((1, 512, 38, 63), 5000),
        "FPN, 8 boxes": ((2, 256, 200, 336), 8),
        "FPN": ((2, 256, 200, 336), 1000),
    }
    for name, (shape, count) in cases.items():
        boxes = random_boxes(count, shape[0], 30).clamp(0, shape[2])
        spread = torch.rand(count, 2, generator=torch.Generator().manual_seed(0))
        boxes[:, 1:] += (spread * (torch.tensor(shape[:1:-1]) - 42).clamp(min=0)).repeat(1, 2)
        yield Call(name, map := normal(*shape), boxes, 7, 1.0, *sampling)
        last = map.contiguous(memory_format=torch.channels_last)
        yield Call(f"{name} channels_last", last, boxes, 7, 1.0, *sampling)


ROI_POOL = Row(
    ascend_ops.roi_pool,
    _pool_samples,
    _shared_bad_calls,
    _pool_oracle,
    exact=True,
    examples=_pool_examples,
    workloads=pooling_workloads,
    magnitudes=of_magnitudes(_pool_oracle),
)
ROI_ALIGN = Row(
    ascend_ops.roi_align,
    _align_samples,
    _align_bad_calls,
    align_oracle,
    exact=False,
    examples=_align_examples,
    workloads=lambda: pooling_workloads(2),
    magnitudes=of_magnitudes(align_oracle),
)
