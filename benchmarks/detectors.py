"""torchvision's whole detectors, as they are, with patch_torchvision, and as static_detector."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import torch
from detector_models import set_threshold, threshold_for, untrained
from inputs import random_boxes
from measure import Case, Contender
from torch import Tensor

import ascend_ops

HEIGHT, WIDTH = 800, 1216
OBJECTS = 8
CLASSES = 3  # so few that an untrained head's scores pass the usual threshold
FEW = 10
TARGET = {"stock": 5.0}
LAYERS = (
    *("transform", "backbone", "head", "rpn.head"),
    *(f"roi_heads.{a}_{b}" for a in ("box", "mask", "keypoint") for b in ("head", "predictor")),
)


def detector_case(name: str, training: bool) -> Case:
    """Runs one image through a model with random weights and its default numbers of boxes."""
    image = torch.rand(3, HEIGHT, WIDTH)
    model = untrained(name, image[None], num_classes=CLASSES).train(training)
    target = {
        "boxes": random_boxes(OBJECTS, HEIGHT, WIDTH, (32, 512)),
        "labels": torch.randint(1, CLASSES, (OBJECTS,)),
        "masks": torch.randint(2, (OBJECTS, HEIGHT, WIDTH), dtype=torch.uint8),
    }

    def step() -> Tensor:
        if not training:
            with torch.no_grad():
                return model([image])[0]["scores"]
        torch.manual_seed(0)  # proposals are sampled
        losses = torch.stack(list(model([image], [target]).values()))
        model.zero_grad()
        losses.sum().backward()
        return losses.detach()

    mode = "training step" if training else "inference"
    return Case(name, mode, while_patched(step), {"unpatched": step}, tolerance=1e-3)


def static_cases(name: str) -> Iterator[Case]:
    """Times the whole model, and then only its RoI pooling and post-processing."""
    images = (
        torch.rand(1, 3, 480, 640) if name.startswith("ssd") else torch.rand(1, 3, HEIGHT, WIDTH)
    )
    model = untrained(name, images)
    static: Any = ascend_ops.static_detector(model, images.shape[2:])
    set_threshold(model, 0.001)
    with torch.no_grad():
        scores = static(images)["scores"][0]
        features = model.backbone(model.transform(images)[0].tensors)

    def case(label: str, run: Callable[[], Any], targets: dict[str, float]) -> Case:
        @torch.no_grad()
        def ours() -> Tensor:
            found = run()
            return found["scores"][0, : found["count"][0]]

        @torch.no_grad()
        def theirs(switch: Callable[[], None]) -> Tensor:
            switch()  # costs time only in the untimed call that opens a contender's turn
            return model(images)[0]["scores"]

        peers: dict[str, Contender] = {
            "stock": partial(theirs, ascend_ops.unpatch_torchvision),
            "patched": partial(theirs, ascend_ops.patch_torchvision),
        }
        return Case(name, label, ours, peers, {}, targets, tolerance=1e-3, must_win=bool(targets))

    counts = FEW, len(scores) - 1
    for count in counts:
        set_threshold(model, threshold_for(count, scores))
        yield case(f"{count} found, whole", partial(static, images), {})
    for path in LAYERS:
        with suppress(AttributeError):  # no model has all of them
            remember_results(model.get_submodule(path))
    for count in counts:
        set_threshold(model, threshold_for(count, scores))
        yield case(f"{count} found, without its layers", partial(static.detect, features), TARGET)
    ascend_ops.unpatch_torchvision()


def remember_results(layer: torch.nn.Module) -> None:
    """Caches the layer's result for each number of images or boxes, so later calls are free."""
    forward, results = layer.forward, {}

    def replay(x: Any, *rest: Any) -> Any:
        if len(x) not in results:
            results[len(x)] = forward(x, *rest)
        return results[len(x)]

    layer.forward = replay


def while_patched(function: Callable[[], Tensor]) -> Callable[[], Tensor]:
    def run() -> Tensor:
        ascend_ops.patch_torchvision()
        try:
            return function()
        finally:
            ascend_ops.unpatch_torchvision()

    return run
