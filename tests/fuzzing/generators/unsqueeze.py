def unsqueeze(draw):
    shape, count = draw.shape(), draw.randint(0, 3)
    return draw.values(shape), draw.sample(range(len(shape) + count), count)
