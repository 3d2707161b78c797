import torch

from ascend_ops.meta.checks import FLOATS
from ascend_ops.onnx.suppression import select


def nms(draw):
    count = draw.choice([draw.size(), draw.size(), draw.size(600)])
    boxes = draw.scattered(draw.corners(count, 20).to(draw.choice(FLOATS)))
    idxs = draw.choice([None, draw.scattered(torch.randint(-2, 3, (count,)))])
    threshold = draw.choice([0.0, 0.1, 0.5, 0.7, 1.0, -1.0])
    return boxes, draw.values([count]), idxs, threshold, draw.choice([None, None, draw.size()])


def padded_nms(draw):
    boxes, scores, idxs, threshold, _ = nms(draw)
    if draw.choice([False, True]):
        images, count = draw.size(4), len(boxes)
        boxes = draw.scattered(draw.corners(images * count, 20).view(images, count, 4))
        scores = draw.values([images, count])
    return boxes, scores, idxs, threshold, draw.size(), draw.choice([None, 0.0, -1.0, 0.5])


def beside_padded_nms(boxes, scores, idxs, threshold, limit, least):
    """ONNX's NonMaxSuppression has a binding of its own to the same kernel."""
    if scores.dim() == 2:
        select(boxes, scores[:, None].expand(-1, 3, -1), limit, threshold, least, limit % 2)
