def var_mean(draw):
    shape = draw.shape()
    dims = draw.sample(range(len(shape)), draw.randint(0, len(shape)))
    dims = [dim - draw.choice([0, len(shape)]) for dim in dims]
    return draw.values(shape), dims, draw.choice([0.0, 1.0, 2.5]), draw.random() < 0.5
