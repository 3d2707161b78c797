"""Capture one of torchvision's detectors as an NPU graph, and replay it on a second photograph.

Without a card, run it as `ascend-emulate python examples/captured_detector.py`.
"""

import argparse
from collections.abc import Callable
from typing import Any

import numpy as np
import skimage.data
import torch
from PIL import Image

import ascend_emulator
import ascend_ops

HEIGHT, WIDTH = 240, 320
SHOWN = 3


def photograph(name: str) -> torch.Tensor:
    pixels = Image.fromarray(getattr(skimage.data, name)()).resize((WIDTH, HEIGHT))
    return torch.from_numpy(np.array(pixels)).permute(2, 0, 1)[None] / 255


def build(name: str, weights: str | None, image: torch.Tensor) -> torch.nn.Module:
    ascend_ops.patch_torchvision()  # with torch_npu installed, import torchvision after this
    from torchvision.models import get_model

    torch.manual_seed(0)
    if weights:
        return get_model(name, weights=weights).eval()
    # With random weights, a model detects something only if it has few classes and its batch norm
    # statistics fit the input.
    model = get_model(name, weights=None, weights_backbone=None, num_classes=3)
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0
    model.backbone(model.transform.eval()([image, image.flip(2)])[0].tensors)
    return model.eval()


def print_costs(what: str, run: Callable[[], Any]) -> None:
    """Prints the launches and waits of `run`. Only the emulator can count them."""
    if ascend_emulator.is_active():
        with ascend_emulator.costs() as used:
            run()
        print(f"{what}: {used.launches} launches, {used.waits} waits for the device")


def print_best(what: str, found: dict[str, torch.Tensor], count: int) -> None:
    print(f"{what} finds {count} objects")
    columns = (found[key][: min(count, SHOWN)].tolist() for key in ("labels", "scores", "boxes"))
    for label, score, box in zip(*columns, strict=True):
        print(f"  class {label}  {score:.1%}  {[round(value) for value in box]}")


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="fasterrcnn_mobilenet_v3_large_320_fpn")
    parser.add_argument("--weights", help="such as DEFAULT, which is downloaded; or else random")
    args = parser.parse_args()
    if not (hasattr(torch, "npu") and torch.npu.is_available()):
        parser.error("there is no NPU; run this under ascend-emulate")

    first, second = photograph("astronaut"), photograph("coffee")
    model = build(args.model, args.weights, first[0]).npu()
    detector = ascend_ops.static_detector(model, (HEIGHT, WIDTH))
    images, graph = first.npu(), torch.npu.NPUGraph()

    with ascend_ops.npu.use_route("fused"):
        detector(images)  # compiles the kernels, which a capture must not do
        with torch.npu.graph(graph):
            found = detector(images)

        images.copy_(second)
        graph.replay()  # overwrites `found`
        count = int(found.pop("count")[0])
        print_best("The replay", {key: value[0] for key, value in found.items()}, count)
        (expected,) = model(images)
        print_best("The model itself", expected, len(expected["boxes"]))

        print_costs("The model itself", lambda: model(images))
        print_costs("The replay", graph.replay)


if __name__ == "__main__":
    main()
