import torch
from fuzzing.draw import true_result


def var_mean(draw):
    shape = draw.shape()
    dims = draw.sample(range(len(shape)), draw.randint(0, len(shape)))
    dims = [dim - draw.choice([0, len(shape)]) for dim in dims]
    return draw.values(shape), dims, draw.choice([0.0, 1.0, 2.5]), draw.random() < 0.5


def var_mean_backward(draw):
    input, dims, correction, _ = var_mean(draw)
    kept = list(input.sum(dims).shape)
    mean, grad_variance, grad_mean = (draw.values(kept, input.dtype) for _ in range(3))
    return input, mean, grad_variance, draw.choice([grad_mean, None]), dims, correction


def settle_var_mean_backward(input, mean, grad_variance, grad_mean, dims, correction):
    mean = true_result(mean, lambda: torch.ops.ascend_ops.var_mean(input, dims, 0.0, False)[1])
    return input, mean, grad_variance, grad_mean, dims, correction
