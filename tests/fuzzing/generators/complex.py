import torch


def complex(draw):
    shape, dtype = draw.shape(), draw.choice([torch.float16, torch.float32, torch.float64])
    parts = [[draw.choice([n, n, n, 1]) for n in shape[draw.choice([0, 0, 1]) :]] for _ in "ri"]
    return tuple(draw.values(part, dtype) for part in parts)
