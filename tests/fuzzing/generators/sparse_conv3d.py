import torch

from ascend_ops.meta.checks import FLOATS


def _triple(draw, *values):
    return [draw.choice(values) for _ in range(3)]


def _sites(draw, grid, strays):
    """Distinct and crowded, at either end of each axis, but for a few `strays`."""
    count = draw.choice([draw.size(), draw.randint(0, 400)])
    sites = (torch.rand(count, 4) * torch.tensor([min(size, 9) for size in grid])).long()
    if draw.random() < 0.5:
        sites = torch.tensor(grid) - 1 - sites
    sites = sites.unique(dim=0)
    sites = sites if draw.random() < 0.3 else sites[torch.randperm(len(sites))]
    if draw.random() < strays:
        draw.sprinkled(sites, [-1, 0, 1, *grid, 2**31 - 1, -(2**31), 2**63 - 1, -(2**63)])
    return draw.scattered(sites.to(draw.choice([torch.int32, torch.int64])))


def _geometry(draw):
    shape = _triple(draw, 1, 2, 5, 9, 12, draw.choice([7, 2**14]))
    if draw.random() < 0.1:
        shape[draw.randrange(3)] = 2**31 - 1
    samples = draw.choice([1, 1, 3])
    window = (
        draw.choice([[3, 3, 3], _triple(draw, 1, 2, 3, 3, 5)]),
        _triple(draw, 1, 1, 2, 3, draw.choice([4, 2**16])),
        _triple(draw, 0, 1, 1, 3, draw.choice([2, 2, 2**31 - 1])),
        _triple(draw, 1, 1, 1, 2, draw.choice([3, 2**16])),
    )
    return [samples, *shape], draw.choice([None, samples, samples]), window


def sparse_sites(draw):
    grid, batch_size, window = _geometry(draw)
    output_shape = draw.choice([grid[1:], _triple(draw, 1, 4, 30, 2**14)])
    transposed = draw.random() < 0.4
    return _sites(draw, grid, 0.3), grid[1:], batch_size, output_shape, *window, transposed


def sparse_neighbours(draw):
    grid, batch_size, window = _geometry(draw)
    targets = draw.choice([None, _sites(draw, grid, 1)])
    return _sites(draw, grid, 0.3), targets, grid[1:], batch_size, *window


def sparse_reverse(draw):
    targets, rows = (
        draw.choice([draw.size(), draw.size(), draw.randint(0, 600)]) for _ in range(2)
    )
    taps = draw.choice([1, 3, 8, 27, 27, 45])
    table = torch.rand(max(targets, rows), taps).argsort(0)[:targets]
    table[(table >= rows) | (torch.rand(targets, taps) < draw.random())] = -1
    if draw.random() < 0.3:
        draw.sprinkled(table, [-(2**31), -2, 0, rows, 2**31 - 1])
    return draw.scattered(table.int()), rows


def _convolution(draw):
    (table, rows), dtype = sparse_reverse(draw), draw.choice(FLOATS)
    inputs, outputs = draw.choice([draw.size(), draw.size(), 16, 70]), draw.size(40)
    # Small, so that the longest sums keep the fuzzer's absolute tolerance.
    features = draw.scattered(draw.values([rows, inputs], dtype) / 4)
    return features, table, outputs, dtype


def sparse_product(draw):
    features, table, outputs, dtype = _convolution(draw)
    weight = draw.values([table.shape[1], features.shape[1], outputs], dtype)
    return features, table, weight, draw.choice([None, draw.values([outputs], dtype)]), False


def sparse_weight_grad(draw):
    features, table, outputs, dtype = _convolution(draw)
    return features, table, draw.values([len(table), outputs], dtype), False
