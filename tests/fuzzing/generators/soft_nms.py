from fuzzing.generators.nms import nms

from ascend_ops.meta.soft_nms import METHODS


def soft_nms(draw):
    boxes, scores, _, threshold, _ = nms(draw)
    sigma, min_score = draw.choice([0.5, 0.5, 1e-3, 30.0]), draw.choice([1e-3, 0.3, 0.0, -1.0])
    return boxes, scores, threshold, draw.choice(METHODS), sigma, min_score
