from fuzzing.generators.roi_pool import roi_pool


def roi_align(draw):
    return *roi_pool(draw), *draw.sampling()


def roi_align_backward(draw):
    size, boxes, bins, scale = draw.pooling()
    grad = draw.values([len(boxes), size[1], *bins])
    return grad, boxes, size, draw.random() < 0.5, scale, *draw.sampling()
