"""Random feature maps and boxes at the sizes of real detectors."""

import torch
from torch import Tensor

# The feature map's shape and stride, the number of boxes, and their range of sides in image pixels.
ROI = {
    "vgg": ((1, 512, 38, 63), 16, 300, (32, 512)),
    "fpn": ((1, 256, 200, 336), 4, 1000, (16, 112)),
    "large": ((1, 256, 50, 84), 16, 2000, (200, 800)),
}
OTHER_DTYPES = {"float16": torch.float16, "bfloat16": torch.bfloat16, "float64": torch.float64}


def random_boxes(count: int, height: float, width: float, sides: tuple[float, float]) -> Tensor:
    """Returns [count, 4] boxes, placed uniformly inside the image."""
    extent = torch.tensor([width, height])
    size = torch.empty(count, 2).uniform_(*sides).minimum(extent)
    corner = torch.rand(count, 2) * (extent - size)
    return torch.cat([corner, corner + size], dim=1)


def roi_inputs(
    shape: tuple[int, int, int, int], stride: int, count: int, sides: tuple[float, float]
) -> tuple[Tensor, Tensor, float]:
    boxes = random_boxes(count, shape[2] * stride, shape[3] * stride, sides)
    return (
        torch.randn(shape),
        torch.cat([torch.randint(shape[0], (count, 1)), boxes], 1),
        1 / stride,
    )


def proposals(count: int) -> Tensor:
    return random_boxes(count, 800, 1344, (32, 512))


def detector_output(count: int, classes: int) -> tuple[Tensor, Tensor]:
    """Returns [1, count, 4] boxes around 40 objects, and their [1, count, classes] scores.

    Boxes of one object score high for the same classes. About 1 in 1,000 scores is above 0.25, and
    1 in 3 is above 0.001.
    """
    objects = torch.randint(40, (count,))
    boxes = random_boxes(40, 640, 640, (30, 200))[objects] + 3 * torch.randn(count, 4)
    logits = 1.5 * torch.randn(count, 1) + 1.5 * torch.randn(40, classes)[objects] - 7.8
    return boxes[None], logits.sigmoid()[None]
