"""torchvision's whole detectors, with and without patch_torchvision."""

import torch
from inputs import random_boxes
from measure import Case
from torch import Tensor
from torchvision.models import detection

import ascend_ops

HEIGHT, WIDTH = 800, 1216
OBJECTS = 8
CLASSES = 3  # so few that an untrained head's scores pass the usual threshold


def detector_case(name: str, training: bool) -> Case:
    """One image through a model with random weights and its full counts of boxes."""
    model = getattr(detection, name)(weights_backbone=None, num_classes=CLASSES)
    image = torch.rand(3, HEIGHT, WIDTH)
    fit_batch_norm(model, image)
    model.train(training)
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

    def patched_step() -> Tensor:
        ascend_ops.patch_torchvision()
        try:
            return step()
        finally:
            ascend_ops.unpatch_torchvision()

    mode = "training step" if training else "inference"
    return Case(name, mode, patched_step, {"unpatched": step}, tolerance=1e-3)


def fit_batch_norm(model: torch.nn.Module, image: Tensor) -> None:
    # With no trained weights, activations stay in range only if batch norm learns their scale.
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0
    with torch.no_grad():
        images, _ = model.get_submodule("transform")([image])
        model.get_submodule("backbone")(images.tensors)
