import math

from ascend_ops.meta.checks import FLOATS


def multiclass_nms(draw):
    shape = [draw.size(3), draw.choice([draw.size(), draw.size(200)]), draw.size(70)]
    rows = shape[: draw.choice([2, 3])]
    boxes = draw.corners(math.prod(rows), 20).view(*rows, 4).to(draw.choice(FLOATS))
    thresholds = draw.choice([0.0, 0.1, 0.5, 1.0, -1.0]), draw.choice([None, 0.0, 1.0])
    cuts = [draw.choice([None, None, draw.size(), draw.size(500)]) for _ in range(2)]
    return (
        draw.scattered(boxes),
        draw.values(shape),
        thresholds[0],
        draw.size(),
        thresholds[1],
        *cuts,
    )
