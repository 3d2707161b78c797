import torch
from fuzzing.draw import EXTREMES, true_result

from ascend_ops.meta.box_iou_rotated import DIVISORS, MODES
from ascend_ops.meta.checks import FLOATS


def rotated(draw, count):
    boxes = (torch.rand(count, 5) - 0.05) * torch.tensor([20, 20, 9, 9, draw.choice([1, 720])])
    boxes = draw.sprinkled(boxes.round() if draw.random() < 0.3 else boxes, EXTREMES)
    return draw.scattered(boxes.to(draw.choice([*FLOATS, torch.float32])))


def _pairs(draw):
    boxes, paired = rotated(draw, draw.size()), draw.random() < 0.4
    others = rotated(draw, len(boxes) if paired else draw.size(300))
    return boxes, draw.choice([boxes, others]), paired


def box_iou_rotated(draw):
    return *_pairs(draw), draw.choice(MODES)


def box_iou_rotated_backward(draw):
    boxes, others, paired = _pairs(draw)
    ious = torch.ops.ascend_ops.box_iou_rotated(boxes, others, paired)
    grad = draw.values(list(ious.shape), ious.dtype)
    return grad, draw.scattered(ious), boxes, others, paired, draw.choice(DIVISORS)


def settle_box_iou_rotated_backward(grad, ious, boxes, others, paired, divisor):
    ious = true_result(ious, lambda: torch.ops.ascend_ops.box_iou_rotated(boxes, others, paired))
    return grad, ious, boxes, others, paired, divisor
