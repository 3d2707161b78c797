import torch


def reshape(draw):
    shape = draw.shape()
    sizes = [draw.choice([n, n, n, n, -1, 0]) for n in draw.sample(shape, len(shape))]
    return draw.values(shape), sizes, draw.random() < 0.5


def resolve_shape(draw):
    input, sizes, allowzero = reshape(draw)
    return draw.scattered(torch.tensor(sizes, dtype=torch.int64)), list(input.shape), allowzero


def dense_copy(draw):
    return (draw.values(draw.shape()),)
