"""The row of multi_scale_roi_align. Its oracle runs the RoI align oracle on each level."""

from collections.abc import Iterator
from math import inf, nan
from typing import Any

import numpy as np
import torch
from torch import Tensor

import ascend_ops
from ascend_ops.meta.checks import FLOATS
from ascend_ops.testing.rows.roi import align_oracle, joined, random_boxes
from ascend_ops.testing.rows.roi_align_rotated import rotated_oracle, turned
from ascend_ops.testing.table import BadCall, Call, Expected, Row, name_of, normal, of_magnitudes

_SCALES = (1 / 32, 1 / 64, 1 / 128)
_RULE = {"canonical_level": 6}  # with _SCALES, levels change at box sides of 224 and 448


@np.errstate(invalid="ignore", over="ignore")
def _levels(boxes: np.ndarray, scales: Any, side: float, level: int) -> np.ndarray:
    """Returns each box's level.

    It is the last feature map on which the box is at least as large as the canonical box is on the
    canonical level.
    """
    boxes = boxes.astype(np.float32)
    sides = boxes[:, 3:5] if boxes.shape[1] == 6 else boxes[:, 3:5] - boxes[:, 1:3]
    areas, levels = sides.prod(1).astype(float), np.zeros(len(boxes), int)
    for index, scale in enumerate(scales):
        levels[areas * np.broadcast_to(scale, 2).prod() >= (side / 2**level) ** 2] = index
    return levels


def _oracle(
    features: list[np.ndarray],
    boxes: Any,
    output_size: Any,
    spatial_scales: Any,
    sampling_ratio: int = -1,
    aligned: bool = False,
    *,
    canonical_scale: float = 224,
    canonical_level: int = 4,
    levels: Any = None,
) -> Expected:
    boxes = joined(boxes)
    if levels is None:
        levels = _levels(boxes, spatial_scales, canonical_scale, canonical_level)
    one_map = rotated_oracle if boxes.shape[1] == 6 else align_oracle
    out = np.zeros((len(boxes), features[0].shape[1], *np.broadcast_to(output_size, 2)))
    pull_backs: list[Any] = []
    for level, (each, scale) in enumerate(zip(features, spatial_scales, strict=True)):
        own = levels == level
        (out[own],), back = one_map(each, boxes[own], output_size, scale, sampling_ratio, aligned)
        pull_backs.append(back)
    return [out], lambda grad: [back(grad[levels == i]) for i, back in enumerate(pull_backs)]


def _pyramid(channels: int, dtype: torch.dtype = torch.float32) -> list[Tensor]:
    planes = (20, 26), (10, 13), (5, 7)
    return [normal(2, channels, *plane, dtype=dtype, seed=plane[0]) for plane in planes]


def _channels_last(feature_map: Tensor) -> Tensor:
    return feature_map.contiguous(memory_format=torch.channels_last)


def _samples() -> Iterator[Call]:
    large = torch.tensor([[1, 90, 20, 700, 610], [0, 300, 200, 650, 500.0]])
    boxes, small = torch.cat([large, random_boxes(7, 2, 800)]), _pyramid(3)
    rotated = turned(boxes)

    def call(name: str, features: Any, boxes: Any, *sampling: Any, **options: Any) -> Call:
        return Call(name, features, boxes, (3, 2), _SCALES, *sampling, **_RULE | options)

    for dtype in FLOATS:
        features = _pyramid(37, dtype)  # 37 leaves a remainder at every vector width
        yield call(name_of(dtype), features, boxes, 2)
        yield call(f"{name_of(dtype)} rotated", list(map(_channels_last, features)), rotated)
    yield call("mixed layouts", [_channels_last(small[0]), *small[1:]], boxes, -1, True)
    yield call("rotated, mixed layouts", [small[0], *map(_channels_last, small[1:])], rotated, 2)
    yield call("lists of boxes", tuple(small), [boxes[:3, 1:], boxes[3:, 1:]])
    yield call("lists of rotated boxes", small, [rotated[:0, 1:], rotated[:, 1:]], 1, True)
    for dtype in (torch.float64, torch.float16, torch.int64):
        yield call(f"{name_of(dtype)} boxes", small, boxes.to(dtype))
    sides = torch.tensor([224.0, 448]).repeat_interleave(2)
    sides[::2] = sides[::2].nextafter(torch.zeros(2))
    squares = torch.nn.functional.pad(sides[:, None].expand(-1, 2), (3, 0))
    yield call("at and just below the thresholds", small, squares)
    yield call("another canonical scale", small, boxes, canonical_scale=56.0, canonical_level=5)
    yield Call(
        "the default rule", small, boxes / torch.tensor([1, 4, 4, 4, 4]), 2, [1 / 8, 1 / 16, 1 / 32]
    )
    yield Call("pairs of scales", small, boxes, 2, [(s, s / 2) for s in _SCALES], **_RULE)
    yield Call("equal scales", small[:2], boxes, 2, [1 / 64] * 2, **_RULE)
    yield Call("NumPy numbers", small, boxes, np.int64(2), np.array(_SCALES), np.int32(2))
    yield Call("one feature map", small[:1], boxes, 2, _SCALES[:1])
    given = torch.tensor([2, 0, 2] * 3, dtype=torch.int32)
    yield Call("levels, which leave one out", small, boxes, 2, _SCALES[::-1], levels=given)
    odd = [[0, 500, 400, 9, 9], [1, 9, 500, 600, 9], [0, 0, 0, 0, 0], [1, -900, 0, -99, 800]]
    yield call("inverted, point and outside boxes", small, torch.tensor(odd).float())
    broken = [[0, nan, 0, 99, 99], [0, 0, 0, 300, 300], [1, 0, 0, inf, 99]]
    yield call("boxes that are not finite", small, torch.tensor(broken))
    yield call("no boxes", small, boxes[:0])
    yield call("no images", [each[:0] for each in small], boxes[:0])
    yield call("no channels", [each[:, :0] for each in small], boxes)
    yield call("a level without rows", [small[0], small[1][:, :, :0], small[2]], boxes)


def _bad_calls() -> Iterator[BadCall]:
    x, y = normal(1, 2, 4, 4), normal(1, 2, 2, 2)
    box, scales = torch.tensor([[0, 0, 0, 3, 3.0]]), [1, 0.5]

    def bad(name: str, error: type[Exception], mentions: str, **changes: Any) -> BadCall:
        given = {"features": [x, y], "boxes": box, "output_size": 1, "spatial_scales": scales}
        call = Call(name, **given | changes)
        return BadCall(call, error, mentions, needs_data=error is IndexError)

    yield bad("image 1", IndexError, r"boxes\[0, 0\] .*\[0, 1\), got 1$", boxes=box + 1)
    for level in (2, -1):
        said = rf"levels\[0\] .*\[0, 2\), got {level}$"
        yield bad(f"level {level}", IndexError, said, levels=torch.tensor([level]))
    yield bad("float levels", TypeError, "levels .*float32", levels=torch.zeros(1))
    yield bad("two levels", ValueError, r"levels .*got \[2\]", levels=torch.tensor([0, 0]))
    yield bad("an array of features", TypeError, "features .*got ndarray", features=x.numpy())
    yield bad("no features", ValueError, "features .*got none", features=[])
    yield bad("None as a level", TypeError, r"features\[1\] .*NoneType", features=[x, None])
    yield bad("two dtypes", TypeError, r"features\[1\] .*float16", features=[x, y.half()])
    yield bad("other channels", ValueError, r"features\[1\] .*\[1, 1, 2", features=[x, y[:, :1]])
    yield bad("4 columns", ValueError, r"boxes .*got \[1, 4\]", boxes=box[:, 1:])
    yield bad("0 bins", ValueError, "output_size .*4096", output_size=0)
    yield bad("a lone scale", TypeError, "spatial_scales .*got 0.5", spatial_scales=0.5)
    yield bad("too few scales", ValueError, "spatial_scales .* 2 .*got 1", spatial_scales=[1])
    yield bad("scale 0", ValueError, r"spatial_scales\[1\] .*got", spatial_scales=[1, 0])
    yield bad("coarsest first", ValueError, "spatial_scales .*finest", spatial_scales=[0.5, 1])
    stretched = {"boxes": turned(box), "spatial_scales": [(1, 2), 0.5]}
    yield bad("rotated and stretched", ValueError, r"spatial_scales\[0\] .*one number", **stretched)
    yield bad("canonical scale 0", ValueError, "canonical_scale .*got 0", canonical_scale=0)
    yield bad("canonical level 99", ValueError, "canonical_level .*got 99", canonical_level=99)
    yield bad("ratio 257", ValueError, "sampling_ratio .*got 257", sampling_ratio=257)


def _examples() -> Iterator[Call]:
    features = [normal(2, 3, 8, 9), normal(2, 3, 6, 7, seed=1)]
    boxes = [[0, 9, 20, 130, 99], [1, -30, 40, 390, 300], [1, 99, 9, 300, 200], [0, 5, 5, 400, 350]]
    yield Call("two levels", features, torch.tensor(boxes).float(), 2, _SCALES[:2], 2, **_RULE)


def _workloads() -> Iterator[Call]:
    strides = 4, 8, 16, 32
    features = [normal(2, 256, 800 // stride, 1344 // stride) for stride in strides]
    for count in (8, 1000):
        boxes = random_boxes(count, 2, 800)
        for kind, own in ("upright", boxes), ("rotated", turned(boxes)):
            arguments = own, 7, [1 / stride for stride in strides], 2
            yield Call(name := f"{count} {kind} boxes", features, *arguments)
            yield Call(f"{name} channels_last", list(map(_channels_last, features)), *arguments)


MULTI_SCALE_ROI_ALIGN = Row(
    ascend_ops.multi_scale_roi_align,
    _samples,
    _bad_calls,
    _oracle,
    exact=False,
    examples=_examples,
    workloads=_workloads,
    magnitudes=of_magnitudes(_oracle),
)
