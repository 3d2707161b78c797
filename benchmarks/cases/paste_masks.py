"""paste_masks beside torchvision's paste_masks_in_image."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from inputs import OTHER_DTYPES, random_boxes
from interfaces import Usage
from measure import Case
from torchvision.models.detection.roi_heads import paste_masks_in_image

import ascend_ops
from ascend_ops.testing import Call


def pasting_case(
    name: str,
    count: int = 20,
    size: tuple[int, int] = (480, 640),
    sides: tuple[float, float] = (32, 512),
    *,
    cells: int = 28,
    dtype: torch.dtype = torch.float32,
    backward: bool = False,
) -> Case:
    masks = torch.rand(count, 1, cells, cells).to(dtype).requires_grad_(backward)
    boxes = random_boxes(count, *size, sides)
    grad = torch.randn(count, 1, *size) if backward else None

    def run(paste: Any) -> Any:
        pasted = paste(masks, boxes, size)
        return torch.autograd.grad(pasted, masks, grad) if backward else pasted

    operator = "paste_masks + backward" if backward else "paste_masks"
    peers = {"torchvision": partial(run, paste_masks_in_image)}
    tolerance = 1e-3 if backward else 2e-5
    return Case(operator, name, partial(run, ascend_ops.paste_masks), peers, tolerance=tolerance)


def headline() -> Iterator[Case]:
    count, size = 100, (800, 1344)
    # NumPy asks for huge pages, as we do.
    fill = {"writing the result": lambda: torch.from_numpy(np.empty((count, *size), "f")).zero_()}
    case = pasting_case("100 masks", count, size)
    yield replace(case, yardsticks=fill, targets={"peer": 3, "writing the result": 0.75})


def tiny() -> Iterator[Case]:
    yield pasting_case("tiny", 1, (8, 8), (2, 6), cells=4)


def cliffs() -> Iterator[Case]:
    yield pasting_case("one mask", 1, (2160, 3840), (2000, 2000))
    yield pasting_case("boxes fill the image", sides=(640, 640))
    yield pasting_case("small boxes", sides=(2, 12))
    yield pasting_case("small images", 2000, (32, 32), (8, 32))
    yield pasting_case("large masks", cells=224)
    yield pasting_case("20 masks", backward=True)
    for name, dtype in OTHER_DTYPES.items():
        yield pasting_case(name, dtype=dtype)


def growth(factor: int) -> Iterator[Case]:
    yield pasting_case("masks", 16 * factor)


def usages() -> Iterator[Usage]:
    def theirs(*args: Any) -> Any:
        """Looked up at each call, so that the patch can take over."""
        return paste_masks_in_image(*args)

    for name, count, size in ("small", 3, (60, 90)), ("large", 35, (540, 720)):
        masks, boxes = torch.rand(count, 1, 20, 20), random_boxes(count, *size, (10, size[0] / 2))
        call = Call(name, masks, boxes, size)
        yield Usage("paste_masks", call, "torchvision", theirs, can_be_traced=False)
