from ascend_ops.meta.checks import FLOATS


def paste_masks(draw):
    count, size = draw.size(4), [draw.size(40), draw.size(40)]
    masks = draw.values([count, 1, draw.randint(1, 30), draw.randint(1, 30)])
    boxes = draw.scattered(draw.corners(count, max(size)).to(draw.choice(FLOATS)))
    return masks, boxes, size, draw.choice([0, 1, 1, 5])


def paste_masks_backward(draw):
    masks, boxes, size, padding = paste_masks(draw)
    return draw.values([len(boxes), 1, *size]), boxes, list(masks.shape[2:]), padding
