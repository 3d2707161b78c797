from fuzzing.generators import scatter_rows as rows


def bev_pool_depth_grad(draw):
    count, cells = rows.length(draw), rows.group_count(draw)
    depths, pixels, channels = draw.size(40), draw.size(), draw.size(40)
    indices = (rows.indices(draw, count, limit, low=0) for limit in (depths, pixels))
    tables = draw.values([cells, channels]), draw.values([pixels, channels])
    return *tables, *indices, rows.indices(draw, count, cells), depths


def bev_pool(draw):
    grad, features, depth_index, feature_index, cell_index, depths = bev_pool_depth_grad(draw)
    depth, depth_index = draw.choice([(None, None), *[(draw.values([depths]), depth_index)] * 3])
    if draw.random() < 0.3:
        return depth, grad, depth_index, cell_index, feature_index, len(features), True
    return depth, features, depth_index, feature_index, cell_index, len(grad), False
