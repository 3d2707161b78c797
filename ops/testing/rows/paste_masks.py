"""The row of paste_masks."""

from collections.abc import Iterator, Sequence
from math import inf, nan
from typing import Any

import numpy as np
import torch
from torch import Tensor

import ascend_ops
from ascend_ops.meta.checks import FLOATS
from ascend_ops.testing.table import BadCall, Call, Expected, Row, name_of, normal, of_magnitudes


def _pixels_and_taps(
    start: np.floating, end: np.floating, growth: float, cells: int, side: int
) -> tuple[slice, np.ndarray, np.ndarray]:
    """Returns the box's pixels on one axis, with the two mask pixels and weights for each."""
    real = type(start)
    half, centre = (end - start) * real(0.5) * real(growth), (end + start) * real(0.5)
    first, last = int(centre - half), int(centre + half)
    pixels = range(min(max(first, 0), side), max(min(last + 1, side), 0))
    at = np.array([(pixel - first + 0.5) * cells / (last - first + 1) - 0.5 for pixel in pixels])
    at = at.clip(0, cells - 1)
    low = at.astype(int)
    taps = np.stack([low, np.minimum(low + 1, cells - 1)])
    return slice(pixels.start, pixels.stop), taps, np.stack([1 - (at - low), at - low])


@np.errstate(all="ignore")
def _oracle(
    masks: np.ndarray, boxes: np.ndarray, image_size: Sequence[int], padding: int = 1
) -> Expected:
    padded = np.pad(masks[:, 0].astype(float), [(0, 0), (padding, padding), (padding, padding)])
    growth = padded.shape[2] / masks.shape[3]
    images, pasted = np.zeros((len(masks), 1, *image_size)), []
    for index, box in enumerate(boxes if boxes.dtype == float else boxes.astype(np.float32)):
        if not np.isfinite(box).all():
            images[index] = nan
            continue
        x1, y1, x2, y2 = box.clip(-(2.0**60), 2.0**60)
        rows, row_taps, down = _pixels_and_taps(y1, y2, growth, padded.shape[1], image_size[0])
        columns, taps, across = _pixels_and_taps(x1, x2, growth, padded.shape[2], image_size[1])
        cells: Any = index, row_taps[:, None, :, None], taps[None, :, None]
        weights = down[:, None, :, None] * across[None, :, None]
        images[index, 0, rows, columns] = (padded[cells] * weights).sum((0, 1))
        pasted.append(((index, 0, rows, columns), cells, weights))

    def pull_back(grad: np.ndarray) -> list[np.ndarray]:
        sums = np.zeros_like(padded)
        for window, cells, weights in pasted:
            np.add.at(sums, cells, grad[window] * weights)
        height, width = masks.shape[2:]
        return [sums[:, None, padding : padding + height, padding : padding + width]]

    return [images], pull_back


def _masks(count: int, *size: int, dtype: torch.dtype = torch.float32) -> Tensor:
    return normal(count, 1, *size).sigmoid().to(dtype)


def _boxes(count: int, height: int, width: int) -> Tensor:
    """Returns random boxes, some of which cross the image's edges."""
    image = torch.tensor([width, height])
    centres, halves = (normal(count, 2, seed=seed).sigmoid() * image for seed in (1, 2))
    return torch.cat([centres - halves / 2, centres + halves / 2], 1)


def _samples() -> Iterator[Call]:
    masks, boxes, size = _masks(5, 7, 7), _boxes(5, 21, 37), (21, 37)
    for dtype in FLOATS:
        yield Call(name_of(dtype), _masks(5, 7, 7, dtype=dtype), boxes, size)
    yield Call("Mask R-CNN's size", _masks(3, 28, 28), _boxes(3, 70, 150), (70, 150))
    yield Call("masks that shrink", _masks(2, 28, 28), _boxes(2, 9, 11), (9, 11))
    yield Call("a wide image", _masks(2, 7, 7), _boxes(2, 5, 2100), (5, 2100))
    yield Call("no padding", masks, boxes, size, 0)
    yield Call("NumPy integers", masks, boxes, np.array(size), padding=np.int32(3))
    yield Call("oblong masks", _masks(5, 3, 10), boxes, size)
    yield Call("one cell", _masks(5, 1, 1), boxes, size, 0)
    yield Call("integer boxes", masks, boxes.long(), size)
    yield Call("float16 boxes", masks, boxes.half(), size)
    yield Call("no masks", masks[:0], boxes[:0], size)
    yield Call("no pixels", masks, boxes, (0, 4))
    most = torch.finfo().max
    odd: dict[str, list[list[float]]] = {
        "off the image": [[-30, 2, -9, 9], [50, 2, 70, 9], [2, -30, 9, -9], [2, 40, 9, 1e9]],
        "round zero": [[-0.9, -0.9, -0.2, -0.2], [-5, -5, -0.5, 0.5], [36, 20, 36.9, 20.9]],
        "empty": [[0, 0, 0, 0], [4.5, 3, 4.5, 12], [9, 3, 2, 12], [3, 9, 12, 8], [20, 20, 2, 2]],
        "huge": [[-1e9, -1e9, 1e9, 1e9], [-3e5, 2, 1e5, 9], [-most, -most, most, most]],
        "not finite": [[nan, 1, 9, 9], [1, 1, 9, 9], [1, -inf, 9, 9], [1, 1, inf, inf]],
    }
    for name, rows in odd.items():
        yield Call(f"boxes {name}", masks[: len(rows)], torch.tensor(rows), size)
    damaged = masks.clone()
    damaged[0, 0, 3, 3], damaged[1, 0, 0, 0], damaged[2, 0, 6, 6] = nan, nan, nan
    yield Call("NaN in masks", damaged, boxes, size)


def _bad_calls() -> Iterator[BadCall]:
    masks, boxes, size = _masks(2, 3, 3), _boxes(2, 8, 8), (8, 8)
    for call, error, mentions in [
        (Call("3-D masks", masks[:, 0], boxes, size), ValueError, r"masks .*got \[2, 3, 3\]"),
        (Call("two channels", masks.expand(2, 2, 3, 3), boxes, size), ValueError, r"\[N, 1, "),
        (Call("no cells", masks[..., :0], boxes, size), ValueError, r"masks .*got \[3, 0\]"),
        (Call("bool masks", masks > 0, boxes, size), TypeError, "masks .*got torch.bool"),
        (Call("too few boxes", masks, boxes[:1], size), ValueError, r"\[2, 4\], got \[1, 4\]"),
        (Call("boxes in a list", masks, [boxes], size), TypeError, "boxes .*got list"),
        (Call("one side", masks, boxes, 8), ValueError, r"image_size .*got \[8\]"),
        (Call("negative side", masks, boxes, (8, -1)), ValueError, r"image_size .*got \[8, -1\]"),
        (Call("vast image", masks, boxes, (1, 2**40)), ValueError, "image_size .*to 4194304"),
        (Call("fractional side", masks, boxes, (8, 8.5)), TypeError, "image_size .*got 8.5"),
        (Call("negative padding", masks, boxes, size, -1), ValueError, "padding .*got -1"),
    ]:
        yield BadCall(call, error, mentions)


def _examples() -> Iterator[Call]:
    yield Call("three masks", _masks(3, 5, 5), _boxes(3, 9, 11), (9, 11))


def _workloads() -> Iterator[Call]:
    for name, count, size in ("small", 8, (240, 320)), ("Mask R-CNN", 100, (480, 640)):
        yield Call(name, _masks(count, 28, 28), _boxes(count, *size), size)


PASTE_MASKS = Row(
    ascend_ops.paste_masks,
    _samples,
    _bad_calls,
    _oracle,
    exact=False,
    examples=_examples,
    magnitudes=of_magnitudes(_oracle),
    workloads=_workloads,
)
