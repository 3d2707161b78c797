"""torchvision's two-stage detectors, small and untrained, with an image and its objects."""

import torch
from torchvision.models import detection

DETECTIONS = 6
SMALL = {
    "weights_backbone": None,
    "num_classes": 4,
    "min_size": 96,
    "max_size": 128,
    "rpn_post_nms_top_n_test": 20,
    "rpn_post_nms_top_n_train": 12,
    "box_detections_per_img": DETECTIONS,
    # More than there are, so that training samples all of them whatever it draws.
    "rpn_batch_size_per_image": 10**5,
    "box_batch_size_per_image": 100,
}


def small_detector(name, **changes):
    torch.manual_seed(0)
    model = getattr(detection, name)(**SMALL | changes)
    # With no trained weights, activations stay in range only if batch norm learns their scale.
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0
    with torch.no_grad():
        model.backbone(model.transform([image()])[0].tensors)
    return model


def image(device="cpu"):
    return torch.rand(3, 96, 128, generator=torch.Generator().manual_seed(1)).to(device)


def detect(model, device="cpu"):
    with torch.no_grad():
        found = model.eval()([image(device)])[0]
    assert len(found["boxes"]) == DETECTIONS
    return found


def losses(model, device="cpu"):
    masks = torch.zeros(2, 96, 128, dtype=torch.uint8)
    masks[0, 15:50, 15:60] = masks[1, 45:85, 70:110] = 1
    boxes = torch.tensor([[10, 10, 70, 60], [60, 40, 120, 90.0]])
    objects = {"boxes": boxes, "labels": torch.tensor([1, 3]), "masks": masks}
    return model.train()([image(device)], [{name: v.to(device) for name, v in objects.items()}])
