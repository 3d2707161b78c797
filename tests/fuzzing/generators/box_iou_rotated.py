import torch
from fuzzing.draw import EXTREMES

from ascend_ops.meta.checks import FLOATS


def rotated(draw, count):
    boxes = (torch.rand(count, 5) - 0.05) * torch.tensor([20, 20, 9, 9, draw.choice([1, 720])])
    boxes = draw.sprinkled(boxes.round() if draw.random() < 0.3 else boxes, EXTREMES)
    return draw.scattered(boxes.to(draw.choice([*FLOATS, torch.float32])))


def box_iou_rotated(draw):
    boxes = rotated(draw, draw.size())
    return boxes, draw.choice([boxes, rotated(draw, draw.size(300))])
