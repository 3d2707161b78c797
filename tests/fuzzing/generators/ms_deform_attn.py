import torch
from fuzzing.draw import EXTREMES

from ascend_ops.meta.checks import FLOATS


def ms_deform_attn(draw):
    shapes = [(draw.randint(1, 9), draw.randint(1, 9)) for _ in range(draw.size(4) % 5)]
    images, heads, depth = draw.size(2) % 3, draw.size(3) % 4, draw.choice([draw.size(), 8, 32])
    size = [images, draw.size(), heads, len(shapes), draw.size(5) % 20]
    locations = torch.rand(*size, 2) * 1.4 - 0.2
    if draw.random() < 0.3:
        locations = (locations * 4).round() / 4
    locations = draw.scattered(draw.sprinkled(locations, EXTREMES).to(draw.choice(FLOATS)))
    value = draw.values([images, sum(h * w for h, w in shapes), heads, depth])
    return value, [n for shape in shapes for n in shape], locations, draw.values(size)


def ms_deform_attn_backward(draw):
    value, shapes, locations, weights = ms_deform_attn(draw)
    grad = draw.values([*weights.shape[:2], value.shape[2] * value.shape[3]], value.dtype)
    return grad, value, shapes, locations, weights
