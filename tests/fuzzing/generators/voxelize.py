from fuzzing.draw import EXTREMES


def voxel_cells(draw):
    points = draw.values([draw.size(300), draw.choice([3, 4, 5, 5, 17])])
    if points.is_contiguous():
        draw.sprinkled(points, [value for value in EXTREMES if not abs(value) > 6e4])
    reach = draw.choice([0.5, 2.0, 9.0])
    size = [reach * draw.choice([1.0, 0.3, 0.05, 2**-19]) for _ in range(3)]
    return points, size, [-reach] * 3 + [reach] * 3


def voxelize(draw):
    return *voxel_cells(draw), draw.choice([1, 2, 5, 70]), draw.size(200)


padded_voxelize = voxelize
