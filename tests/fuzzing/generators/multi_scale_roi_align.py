import torch
from fuzzing.generators.roi_align_rotated import turned

from ascend_ops.meta.checks import FLOATS


def _pyramid(draw):
    size, boxes, bins, scale = draw.pooling()
    if draw.random() < 0.5:
        boxes, scale = turned(draw, boxes), scale[:1] * 2
    count = draw.randint(1, 4)
    sizes = [size] + [[*size[:2], draw.size(), draw.size()] for _ in range(count - 1)]
    scales = [each / 2**level for level in range(count) for each in scale]
    levels = torch.randint(count, (len(boxes),))
    if draw.random() < 0.1:
        draw.sprinkled(levels, [-1, count, 2**32, -(2**63)])
    return sizes, boxes, draw.scattered(levels), bins, scales


def multi_scale_roi_align(draw):
    sizes, *rest = _pyramid(draw)
    dtype = draw.choice(FLOATS)
    return [draw.values(size, dtype) for size in sizes], *rest, *draw.sampling()


def multi_scale_roi_align_backward(draw):
    sizes, boxes, levels, bins, scales = _pyramid(draw)
    grad = draw.values([len(boxes), sizes[0][1], *bins])
    flat = [length for size in sizes for length in size]
    return grad, boxes, levels, flat, draw.random() < 0.5, scales, *draw.sampling()


def roi_levels(draw):
    areas = [draw.choice([0.0, 1.0, 4.0, 0.1, 30.0, 1e39]) for _ in range(draw.randrange(5))]
    return _pyramid(draw)[1], sorted(areas)
