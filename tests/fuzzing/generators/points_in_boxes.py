import torch
from fuzzing.draw import EXTREMES

from ascend_ops.meta.checks import FLOATS


def points_in_boxes(draw):
    clouds, count = draw.size(3) % 4, draw.size(150)
    spread = draw.choice([0, 1, 1, 10])
    points = torch.randn(clouds, draw.size(400), 3) * torch.tensor([spread, spread, 1])
    boxes = torch.randn(clouds, count, 7) * torch.tensor([spread, spread, 1, 2, 2, 2, 4])
    boxes[..., 3:6] += 3

    def spoiled(values):
        values = values.round() if draw.random() < 0.3 else values
        return draw.scattered(draw.sprinkled(values, EXTREMES).to(draw.choice(FLOATS)))

    return spoiled(points), spoiled(boxes), draw.random() < 0.5
