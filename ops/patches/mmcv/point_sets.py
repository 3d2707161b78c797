"""MMCV's operators for PointNet++ and similar models, as compositions of stock operators."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor
from torch.nn import functional as F

from ascend_ops.library import as_float, as_int
from ascend_ops.library.precision import widened
from ascend_ops.meta.checks import check_shape, require
from ascend_ops.patches.mmcv._patch import replaces
from ascend_ops.patches.mmcv._picking import first_true, pick

_CHUNK_PAIRS = 2**22


@replaces("furthest_point_sample", "furthest_point_sample", "FurthestPointSampling")
def furthest_point_sample(points_xyz: Tensor, num_points: int) -> Tensor:
    op = "furthest_point_sample"
    check_shape(op, "points_xyz", points_xyz, ["B", "N", 3])
    axes = widened(points_xyz.detach()).transpose(1, 2).contiguous()

    def distances_from(point: Tensor) -> Tensor:
        return (axes - axes.gather(2, point[:, None].expand(-1, 3, 1))).square_().sum(1)

    return _furthest(op, axes[:, 0], num_points, distances_from)


@replaces(
    "furthest_point_sample", "furthest_point_sample_with_dist", "FurthestPointSamplingWithDist"
)
def furthest_point_sample_with_dist(points_dist: Tensor, num_points: int) -> Tensor:
    op = "furthest_point_sample_with_dist"
    check_shape(op, "points_dist", points_dist, ["B", "N", *points_dist.shape[1:2]])
    table = widened(points_dist.detach())

    def distances_from(point: Tensor) -> Tensor:
        return table.gather(1, point[:, None].expand(-1, 1, table.shape[2]))[:, 0]

    return _furthest(op, table.diagonal(0, 1, 2), num_points, distances_from)


def _furthest(
    op: str, like: Tensor, count: int, distances_from: Callable[[Tensor], Tensor]
) -> Tensor:
    """Starts at point 0, then repeatedly picks the point furthest from all picked points.

    `like` is [B, N], and gives the sizes, the dtype and the device.
    """
    count = as_int(op, "num_points", count, symbolic=True)
    most = "0 for an empty cloud" if like.shape[1] == 0 else "0 or more"
    require(
        count == 0 or (count > 0 and like.shape[1] > 0),
        lambda: f"{op}: num_points must be {most}, got {count}",
    )
    chosen, nearest = [like.new_zeros(len(like), 1, dtype=torch.long)], like.new_full([], 1e10)
    for _ in range(count - 1):
        nearest = nearest.minimum(distances_from(chosen[-1]).nan_to_num(0))
        chosen.append(nearest.argmax(1, keepdim=True))
    return torch.cat(chosen, 1)[:, :count].int()


def _squared_distances(op: str, centres: Tensor, points: Tensor) -> Iterator[Tensor]:
    """Yields the squared distances [B, centres, points] for one chunk of centres at a time.

    A matrix product would be too inexact for nearby points. DGCNN and SA-SSD pass more than three
    columns, which MMCV's kernels split into rows of three.
    """
    check_shape(op, "the points", points, ["B", "N", "D"])
    batch, count, axes = points.shape
    check_shape(op, "the centres", centres, [batch, "M", axes])
    columns = widened(points.detach()).permute(2, 0, 1).contiguous()[:, :, None]
    for part in widened(centres.detach()).split(max(_CHUNK_PAIRS // max(batch * count, 1), 1), 1):
        total = columns.new_zeros(batch, part.shape[1], count)
        for axis in range(axes):
            total += (columns[axis] - part[..., axis, None]).square_()
        yield total


@replaces("ball_query", "ball_query", "BallQuery")
def ball_query(
    min_radius: float,
    max_radius: float,
    sample_num: int,
    xyz: Tensor,
    center_xyz: Tensor,
    xyz_batch_cnt: Tensor | None = None,
    center_xyz_batch_cnt: Tensor | None = None,
) -> Tensor:
    """Returns the indices of the first points in each ball, padded with the first of them."""
    op = "ball_query"
    min_radius = as_float(op, "min_radius", min_radius)
    max_radius = as_float(op, "max_radius", max_radius)
    sample_num = as_int(op, "sample_num", sample_num)
    require(sample_num > 0, lambda: f"{op}: sample_num must be positive, got {sample_num}")
    require(
        min_radius < max_radius,
        lambda: f"{op}: min_radius must be below max_radius, got {min_radius} and {max_radius}",
    )

    def query(points: Tensor, centres: Tensor, inner: float, if_empty: int) -> Tensor:
        masks = (
            (squares < max_radius**2) & ((squares >= inner**2) | (squares == 0))
            for squares in _squared_distances(op, centres, points)
        )
        found, absent = torch.cat([first_true(m, sample_num) for m in masks], 1), points.shape[1]
        found = torch.where(found == absent, found[..., :1], found)
        found[..., 0].masked_fill_(found[..., 0] == absent, if_empty)
        return found.masked_fill(found == absent, 0)

    if xyz_batch_cnt is None or center_xyz_batch_cnt is None:
        return query(xyz, center_xyz, min_radius, 0)
    clouds = _clouds(op, xyz, xyz_batch_cnt, center_xyz, center_xyz_batch_cnt)
    return torch.cat([query(points, centres, 0, -1)[0] for points, centres in clouds])


def _clouds(
    op: str, first: Tensor, first_counts: Tensor, second: Tensor, second_counts: Tensor
) -> Iterator[tuple[Tensor, Tensor]]:
    """Splits two stacked tensors by point cloud, and yields each pair as batches of size 1."""
    check_shape(op, "the counts", second_counts, [len(first_counts)])
    stacks, counts = (first, second), torch.stack([first_counts, second_counts]).tolist()
    for rows, sizes in zip(stacks, counts, strict=True):
        if sum(sizes) != len(rows) or min(sizes, default=-1) < 0:
            raise ValueError(f"{op}: the counts must add up to {len(rows)} rows, got {sizes}")
    return zip(first[None].split(counts[0], 1), second[None].split(counts[1], 1), strict=True)


@replaces("knn", "knn", "KNN")
def knn(k: int, xyz: Tensor, center_xyz: Tensor | None = None, transposed: bool = False) -> Tensor:
    k = as_int("knn", "k", k)
    require(k > 0, lambda: f"knn: k must be positive, got {k}")
    centres = xyz if center_xyz is None else center_xyz
    if transposed:
        xyz, centres = xyz.mT, centres.mT
    parts = _squared_distances("knn", centres, xyz)
    found = torch.cat([p.topk(min(k, p.shape[2]), largest=False).indices for p in parts], 1).int()
    return F.pad(found, (0, k - found.shape[2])).mT.contiguous()


@replaces("three_nn", "three_nn", "ThreeNN")
def three_nn(target: Tensor, source: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the distances and indices of the three nearest points. The lower index wins a tie.

    With fewer than three points, the missing ones have index 0 and an infinite distance.
    """

    def three(squares: Tensor) -> Iterator[Tensor]:
        squares = F.pad(squares, (0, 1), value=torch.inf).nan_to_num_(torch.inf, torch.inf)
        nearest = []
        for _ in range(3):
            nearest.append(squares.min(2, keepdim=True))
            squares.scatter_(2, nearest[-1].indices, torch.inf)
        return (torch.cat(tensors, 2) for tensors in zip(*nearest, strict=True))

    parts = map(three, _squared_distances("three_nn", target, source))
    squares, indices = (torch.cat(tensors, 1) for tensors in zip(*parts, strict=True))
    return squares.sqrt().to(target.dtype), indices.int()


@replaces("three_interpolate", "three_interpolate", "ThreeInterpolate")
def three_interpolate(features: Tensor, indices: Tensor, weight: Tensor) -> Tensor:
    """Returns the weighted sum of three features. As in MMCV, `weight` gets no gradient."""
    op = "three_interpolate"
    check_shape(op, "features", features, ["B", "C", "M"])
    check_shape(op, "indices", indices, [len(features), "N", 3])
    check_shape(op, "weight", weight, indices.shape)
    terms = pick(op, widened(features), indices) * weight.detach()[:, None]
    return terms.sum(3).to(features.dtype)


@replaces("gather_points", "gather_points", "GatherPoints")
def gather_points(features: Tensor, indices: Tensor) -> Tensor:
    check_shape("gather_points", "features", features, ["B", "C", "N"])
    check_shape("gather_points", "indices", indices, [len(features), "M"])
    return pick("gather_points", features, indices)


@replaces("group_points", "grouping_operation", "GroupingOperation")
def grouping_operation(
    features: Tensor,
    indices: Tensor,
    features_batch_cnt: Tensor | None = None,
    indices_batch_cnt: Tensor | None = None,
) -> Tensor:
    op = "grouping_operation"
    if features_batch_cnt is None or indices_batch_cnt is None:
        check_shape(op, "features", features, ["B", "C", "N"])
        check_shape(op, "indices", indices, [len(features), "M", "K"])
        return pick(op, features, indices)
    check_shape(op, "features", features, ["N", "C"])
    check_shape(op, "indices", indices, ["M", "K"])
    # An index past the end of its cloud gives zeros. Models pass 0 for a ball in an empty cloud.
    groups = [
        pick(op, F.pad(rows.mT, (0, 1)), own.clamp(max=rows.shape[1]))[0].transpose(0, 1)
        for rows, own in _clouds(op, features, features_batch_cnt, indices, indices_batch_cnt)
    ]
    return torch.cat(groups).contiguous()


@replaces("assign_score_withk", "assign_score_withk", "AssignScoreWithK")
def assign_score_withk(
    scores: Tensor,
    point_features: Tensor,
    center_features: Tensor,
    knn_idx: Tensor,
    aggregate: str = "sum",
) -> Tensor:
    """Returns each neighbour's features minus its centre's, summed with `scores` as weights.

    `aggregate` is ignored, as in MMCV.
    """
    op = "assign_score_withk"
    check_shape(op, "point_features", point_features, ["B", "N", "M", "C"])
    check_shape(op, "center_features", center_features, point_features.shape)
    batch, points, banks, channels = point_features.shape
    check_shape(op, "knn_idx", knn_idx, [batch, "centres", "K"])
    check_shape(op, "scores", scores, [*knn_idx.shape, banks])
    is_inside = (knn_idx >= 0) & (knn_idx < points)
    indices, weights = knn_idx * is_inside, (scores * is_inside[..., None]).to(point_features.dtype)
    output = point_features.new_zeros(batch, channels, *knn_idx.shape[1:])
    for bank in range(banks):
        neighbours = pick(op, point_features[:, :, bank].mT, indices)
        centres = pick(op, center_features[:, :, bank].mT, indices[..., :1])
        output = output + (neighbours - centres) * weights[:, None, ..., bank]
    return output
