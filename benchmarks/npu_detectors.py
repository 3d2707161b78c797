"""Counts each detector's launches and waits on the emulated A2: stock, patched and static.

`make bench` runs this under `ascend-emulate`. Arguments choose among the models. The images are
small, because the emulator's convolutions are slow; the counts hardly depend on their size.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

import ascend_emulator
import ascend_ops
from ascend_ops.library.private import scoped_library

sys.path.append(str(Path(sys.prefix, "torchvision")))  # where the Makefile installs it
ascend_ops.patch_torchvision()

from detector_models import MODELS, untrained  # noqa: E402

IMAGES, HEIGHT, WIDTH, FOUND = 2, 96, 128, 20


def options_of(name: str) -> dict[str, Any]:
    """Every model then finds its limit in each image."""
    size = {} if name.startswith("ssd") else {"min_size": HEIGHT}
    if "rcnn" not in name:
        return {**size, "score_thresh": 0.001, "detections_per_img": FOUND}
    limits = {"rpn_post_nms_top_n_test": 100, "box_detections_per_img": FOUND}
    return {**size, **limits, "box_score_thresh": 0.001}


@contextmanager
def unpatched() -> Iterator[None]:
    """torchvision has no NPU kernels, so each of its operators makes a trip to the host."""

    def nms(boxes: Tensor, scores: Tensor, threshold: float) -> Tensor:
        return ascend_ops.nms(boxes.cpu(), scores.cpu(), threshold).to(boxes.device)

    def roi_align(x: Tensor, boxes: Tensor, scale: float, h: int, w: int, *rest: Any) -> Tensor:
        return ascend_ops.roi_align(x.cpu(), boxes.cpu(), (h, w), scale, *rest).to(x.device)

    ascend_ops.unpatch_torchvision()
    with scoped_library("torchvision", "IMPL") as library:
        library.impl("nms", nms, "PrivateUse1")
        library.impl("roi_align", roi_align, "PrivateUse1")
        yield
    ascend_ops.patch_torchvision()


def count(detector: Callable[[Tensor], Any], images: Tensor) -> Any:
    with ascend_emulator.costs() as used:
        detector(images)
    return used


@torch.no_grad()
def report(only: list[str]) -> None:
    print(f"\nEmulated {torch.npu.get_device_name()}, on the fused routes: counts, not timings")
    print(f"{IMAGES} images of {HEIGHT}x{WIDTH}, with {FOUND} detections in each\n")
    print("| Model | Way | Launches | Waits | On the AI CPU |\n|---|---|--:|--:|--:|")
    for name in MODELS:
        if only and not any(word in name for word in only):
            continue
        images = torch.rand(IMAGES, 3, HEIGHT, WIDTH, generator=torch.Generator().manual_seed(0))
        model, images = untrained(name, images, **options_of(name)).npu(), images.npu()
        with unpatched():
            if not name.startswith("ssd"):
                model(images)  # the others move their anchors to the device at the first call
            ways = {"stock": count(model, images)}
        with ascend_ops.npu.use_route("fused"):
            ways["patched"] = count(model, images)
            ways["static"] = count(ascend_ops.static_detector(model, (HEIGHT, WIDTH)), images)
        for way, used in ways.items():
            print(
                f"| {name} | {way} | {used.launches} | {used.waits} | {used.on_ai_cpu} |",
                flush=True,
            )


if __name__ == "__main__":
    report(sys.argv[1:])
