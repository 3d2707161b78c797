import torch
from fuzzing.draw import EXTREMES


def turned(draw, boxes):
    """[K, 6] from upright [K, 5]."""
    image, low, high = boxes.double().split([1, 2, 2], 1)
    angles = torch.randn(len(boxes), 1, dtype=torch.float64) * 200
    angles = (angles / 45).round() * 45 if draw.random() < 0.3 else angles
    sides = draw.sprinkled(high - low, EXTREMES)
    rows = torch.cat([image, (low + high) / 2, sides, draw.sprinkled(angles, EXTREMES)], 1)
    return draw.scattered(rows.to(boxes.dtype))


def _pooling(draw):
    size, boxes, bins, scale = draw.pooling()
    size[1] += draw.choice([0, 0, 64])  # from which taps are merged
    return size, turned(draw, boxes), bins, scale[:1] * 2


def roi_align_rotated(draw):
    size, *rest = _pooling(draw)
    return draw.values(size), *rest, *draw.sampling()


def roi_align_rotated_backward(draw):
    size, boxes, bins, scale = _pooling(draw)
    grad = draw.values([len(boxes), size[1], *bins])
    return grad, boxes, size, draw.random() < 0.5, scale, *draw.sampling()
