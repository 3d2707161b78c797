import torch

from ascend_ops.roi_pool import bin_spans


def roi_pool(draw):
    size, *rest = draw.pooling()
    return draw.values(size), *rest


roi_pool_with_argmax = roi_pool


def roi_pool_backward(draw):
    size, boxes, bins, scale = draw.pooling()
    shape, cells = [len(boxes), size[1], *bins], size[2] * size[3]
    argmax = draw.sprinkled(torch.randint(-1, cells, shape).int(), [-2, cells, 2**31 - 1, -1])
    settings = size, draw.random() < 0.5, draw.choice([None, scale])
    return draw.values(shape), boxes, draw.scattered(argmax), *settings


def beside_roi_pool(input, boxes, *grid):
    """A further kernel, for the NPU's plans, that takes the same arguments."""
    bin_spans(boxes, input.shape, *grid)
