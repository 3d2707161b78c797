import torch


def indices(draw, count, limit, low=-1):
    """Now and then with one that is out of range."""
    dtype = draw.choice([torch.int32, torch.int64])
    index = torch.randint(low, max(limit, low + 1), (count,), dtype=dtype)
    if draw.random() < 0.3:
        draw.sprinkled(index, [-1, limit, torch.iinfo(dtype).min, torch.iinfo(dtype).max])
    return draw.scattered(index)


def length(draw):
    """At times enough for a run to be cut into pieces."""
    return draw.choice([*[draw.size(40)] * 30, 200, 9000])


def group_count(draw):
    """At times so many that they are sorted by digits."""
    return draw.choice([*[draw.size()] * 9, 3000])


def scatter_rows_with_argmax(draw):
    count, groups = length(draw), group_count(draw)
    return draw.values([count, draw.size(40)]), indices(draw, count, groups), groups


def scatter_rows(draw):
    return *scatter_rows_with_argmax(draw), draw.choice(["sum", "mean", "max"])


def scatter_rows_backward(draw):
    rows, index, groups, reduce = scatter_rows(draw)
    grad = draw.values([groups, rows.shape[1]])
    argmax = torch.randint(-2, len(rows) + 2, grad.shape, dtype=torch.int32)
    return grad, index, draw.scattered(argmax) if reduce == "max" else None, reduce
