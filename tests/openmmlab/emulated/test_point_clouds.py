"""MMCV's operators on voxels, 3-D boxes and sets of points, against loops over the points."""

import itertools

import numpy as np
import pytest
import shapely
import torch
from mmcv import ops
from openmmlab import formulas
from openmmlab.comparing import (
    assert_as_formula,
    assert_near,
    assert_second_derivatives_as_on_cpu,
    assert_takes_numpy_numbers,
)
from support.on_both import normal

POINTS = normal(2, 40, 3)
CENTRES = torch.cat([POINTS[:, :2], normal(2, 3, 3), torch.full((2, 1, 3), 9.0)], 1)
FEATURES = normal(2, 4, 40)
# The last holds no point.
BOXES = torch.tensor(
    [
        [0.2, 0.1, -1.0, 3.0, 1.5, 1.8, 0.6],
        [-0.4, 0.3, -0.3, 1.1, 2.9, 2.0, -2.0],
        [0.3, 0.2, 1.5, 2.8, 1.6, 1.0, 0.5],
        [9.0, 9.0, 0.0, 1.0, 1.0, 1.0, 0.0],
    ]
)
GRID = [0.5, 1.0, 2.0], [-1, -2, -2, 1, 2, 2]


def cell_of(point):
    cell = np.floor((point[:3].numpy() - np.float32(GRID[1][:3])) / np.float32(GRID[0]))
    return tuple(map(int, cell[::-1])) if ((cell >= 0) & (cell < [4, 4, 2])).all() else (-1,) * 3


@pytest.mark.parametrize("training", [True, False])
def test_hard_voxelization(training, device):
    points, members = normal(60, 4), {}
    for point in points:
        members.setdefault(cell_of(point), []).append(point)
    del members[-1, -1, -1]
    kept = list(members)[: 5 if training else 100]
    layer = ops.Voxelization(*GRID, max_num_points=2, max_voxels=(5, 100)).train(training)
    voxels, cells, counts = layer(points.to(device))
    assert cells.dtype is counts.dtype is torch.int32 and cells.tolist() == list(map(list, kept))
    assert counts.tolist() == [min(len(members[cell]), 2) for cell in kept]
    expected = [torch.stack([*members[cell], torch.zeros(4)][:2]) for cell in kept]
    assert torch.equal(voxels.cpu(), torch.stack(expected))


def test_dynamic_voxelization(device):
    cells = ops.Voxelization(*map(np.array, GRID), max_num_points=-1)(POINTS[0].to(device))
    assert cells.dtype is torch.int32
    assert cells.tolist() == [list(cell_of(point)) for point in POINTS[0]]


@pytest.mark.parametrize(("columns", "average"), [(3, True), (4, False)])
@pytest.mark.parametrize("lowest", [-1, 0])
def test_dynamic_scatter(columns, average, lowest, device):
    cells = (normal(50, columns) + 0.5).floor().clamp(lowest, 1).int()
    cells[:, -3:] *= 70_000  # so that keys need 64 bits
    distinct = sorted({tuple(row) for row in cells.tolist() if min(row) >= 0})
    layer = ops.DynamicScatter(*GRID, average)

    def formula(rows, cells):
        groups = [rows[(cells == torch.tensor(cell)).all(1)] for cell in distinct]
        return torch.stack([group.mean(0) if average else group.amax(0) for group in groups])

    cost = assert_as_formula(lambda *a: layer(*a)[0], formula, [normal(50, 2)], [cells], device)
    assert cost.on_ai_cpu == 0 and cost.waits <= 1
    found = layer(normal(50, 2).to(device), cells.to(device))[1]
    assert found.dtype is torch.int32 and found.tolist() == list(map(list, distinct))


@pytest.mark.parametrize("points", [0, 3])
def test_dynamic_scatter_without_a_cell(points, device):
    rows = torch.ones(points, 2, device=device, requires_grad=True)
    cells = torch.full((points, 4), -1, dtype=torch.int32, device=device)
    reduced, found = ops.DynamicScatter(*GRID, False)(rows, cells)
    assert (reduced.shape, found.shape) == ((0, 2), (0, 4))
    assert not torch.autograd.grad(reduced.sum(), rows)[0].cpu().any()


def footprint(x, y, z, length, width, height, yaw):
    return formulas.rectangle(x, y, length, width, yaw)


def holds(box, point):
    """With z at the bottom."""
    box, (x, y, z) = box.tolist(), point.tolist()
    return box[2] <= z <= box[2] + box[5] and footprint(*box).contains(shapely.Point(x, y))


def test_points_in_boxes(device):
    boxes = torch.stack([BOXES, BOXES.flip(0)])
    inside = [[[holds(box, p) for box in boxes[b]] for p in POINTS[b]] for b in range(2)]
    first = [[row.index(True) if any(row) else -1 for row in cloud] for cloud in inside]
    for name, expected in ("all", inside), ("cpu", inside), ("part", first):
        actual = getattr(ops, f"points_in_boxes_{name}")(POINTS.to(device), boxes.to(device))
        assert actual.dtype is torch.int32 and actual.tolist() == expected


def test_overlaps_of_3d_boxes(device):
    areas, ious = torch.zeros(2, 2, 4)
    for (i, a), (j, b) in itertools.product(*map(enumerate, (BOXES[:2].tolist(), BOXES.tolist()))):
        areas[i, j] = (footprint(*a) & footprint(*b)).area
        height = min(a[2] + a[5] / 2, b[2] + b[5] / 2) - max(a[2] - a[5] / 2, b[2] - b[5] / 2)
        shared = areas[i, j].item() * max(height, 0)
        ious[i, j] = shared / (np.prod(a[3:6]) + np.prod(b[3:6]) - shared)
    boxes = BOXES.to(device)
    assert_near(ops.boxes_overlap_bev(boxes[:2], boxes).cpu(), areas)
    assert_near(ops.boxes_iou3d(boxes[:2], boxes).cpu(), ious)
    assert ops.boxes_iou3d(boxes[:0], boxes).shape == (0, 4)


@pytest.mark.parametrize("name", ["nms3d", "nms3d_normal"])
def test_nms_of_3d_boxes(name, device):
    boxes = normal(24, 7) * torch.tensor([2, 2, 9, 0, 0, 0, 2]) + torch.tensor(
        [0, 0, 0, 5, 2, 1, 0]
    )
    shape_of = footprint if name == "nms3d" else lambda *row: footprint(*row[:6], 0)
    expected = formulas.greedy(formulas.overlaps(shape_of, boxes, boxes), normal(24), 0.2)
    boxes, scores = boxes.to(device), normal(24).to(device)
    assert getattr(ops, name)(boxes, scores, 0.2).tolist() == expected
    assert getattr(ops, name)(boxes[:0], scores[:0], 0.2).tolist() == []


@pytest.mark.parametrize("mode", ["max", "avg"])
def test_roiaware_pooling(mode, device):
    def formula(rows, boxes, points):
        pooled = rows.new_zeros(4, 2, 3, 1, rows.shape[1])
        for (index, box), i, j in itertools.product(enumerate(boxes), range(2), range(3)):
            part = box / torch.tensor([1, 1, 1, 2, 3, 1, 1])
            shift = torch.complex((i - 0.5) * part[3], (j - 1) * part[4]) * (1j * box[6]).exp()
            part[:2] += torch.view_as_real(shift)
            if members := [k for k, point in enumerate(points) if holds(part, point)][:2]:
                group = rows[members]
                pooled[index, i, j] = group.amax(0) if mode == "max" else group.mean(0)
        return pooled

    layer = ops.RoIAwarePool3d((2, 3, 1), max_pts_per_voxel=3, mode=mode)
    given = [normal(80, 2)], [BOXES, POINTS.flatten(0, 1)]
    assert_as_formula(lambda rows, *others: layer(*others, rows), formula, *given, device)
    assert not layer(*(t.to(device) for t in (BOXES[3:], POINTS[0], POINTS[0]))).cpu().any()


def test_roipoint_pooling(device):
    rows, expected = torch.cat([POINTS, FEATURES.mT], 2), torch.zeros(2, 4, 8, 7)
    for b, (index, box) in itertools.product(range(2), enumerate(BOXES)):
        if members := [k for k, point in enumerate(POINTS[b]) if holds(box, point)]:
            expected[b, index] = rows[b, (members * 8)[:8]]
    given = POINTS, FEATURES.mT, BOXES.expand(2, -1, -1)
    pooled, is_empty = ops.RoIPointPool3d(8)(*(tensor.to(device) for tensor in given))
    assert torch.equal(pooled.cpu(), expected)
    assert is_empty.tolist() == (expected == 0).flatten(2).all(2).tolist()


def test_roipoint_pooling_does_not_round_the_points_to_the_features_dtype(device):
    points, features = POINTS.to(device), FEATURES.mT.half().to(device)
    boxes, layer = BOXES.expand(2, -1, -1).to(device), ops.RoIPointPool3d(8)
    expected = layer(points, features.float(), boxes)[0]
    assert_near(layer(points, features, boxes)[0].cpu(), expected.cpu(), tolerance=0)


def distances(centres, points):
    return np.linalg.norm(centres.numpy()[..., None, :] - points.numpy()[..., None, :, :], axis=-1)


def test_furthest_points(device):
    table, expected = distances(POINTS, POINTS), [[0], [0]]
    for (chosen, own), _ in itertools.product(zip(expected, table, strict=True), range(5)):
        chosen.append(own[chosen].min(0).argmax())
    assert ops.furthest_point_sample(POINTS.to(device), 6).tolist() == expected
    assert (
        ops.furthest_point_sample_with_dist(torch.tensor(table).to(device), 6).tolist() == expected
    )


def test_nearest_points(device, monkeypatch):
    monkeypatch.setattr("ascend_ops.patches.mmcv.point_sets._CHUNK_PAIRS", 320)
    table, points, centres = distances(CENTRES, POINTS), POINTS.to(device), CENTRES.to(device)
    expected = table.argsort(2)
    assert ops.knn(5, points.mT, centres.mT, True).mT.tolist() == expected[..., :5].tolist()
    by_features = distances(FEATURES.mT, FEATURES.mT).argsort(2)[..., :2]
    assert ops.knn(2, FEATURES.mT.to(device)).mT.tolist() == by_features.tolist()
    lengths, indices = ops.three_nn(centres, points)
    assert indices.dtype is torch.int32 and indices.tolist() == expected[..., :3].tolist()
    assert_near(lengths.cpu().numpy(), np.sort(table)[..., :3])
    assert ops.three_nn(centres, points[:, :2])[0][..., 2].cpu().isinf().all()
    assert ops.three_nn(centres, points * 0)[1].tolist() == [[[0, 1, 2]] * 6] * 2


def test_ball_query(device):
    def balls(centres, points, inner, if_empty):
        for row in distances(centres, points):
            found = np.flatnonzero((row == 0) | ((row >= inner) & (row < 1.2))).tolist()
            yield (found + found[:1] * 4 or [if_empty, 0, 0, 0])[:4]

    actual = ops.ball_query(0.7, 1.2, 4, POINTS.to(device), CENTRES.to(device))
    assert actual.tolist() == [list(balls(CENTRES[b], POINTS[b], 0.7, 0)) for b in range(2)]
    points, centres = POINTS[0], CENTRES[0]
    counts = torch.tensor([[3, 0, 37], [2, 1, 3]], dtype=torch.int32, device=device)
    actual = ops.ball_query(0.7, 1.2, 4, points.to(device), centres.to(device), *counts)
    clouds = zip(centres.split([2, 1, 3]), points.split([3, 0, 37]), strict=True)
    assert actual.tolist() == [ball for cloud in clouds for ball in balls(*cloud, 0, -1)]


INDICES = normal(2, 5, 40).argsort(2)[..., :3].int()
CLOUD = torch.arange(2)[:, None, None]
COUNTS = torch.tensor([[40, 40], [5, 5]], dtype=torch.int32)


def grouped(features, indices):
    return features.mT[CLOUD, indices].permute(0, 3, 1, 2)


def paconv(scores, points, centres, indices):
    differences = points[CLOUD, indices] - centres[CLOUD, indices[..., :1]]
    return torch.einsum("bnkm,bnkmc->bcnk", scores, differences)


GATHERS = {
    "grouping": (ops.grouping_operation, grouped, [FEATURES], [INDICES]),
    "stacked": (
        lambda x, i, counts: ops.grouping_operation(x.mT.flatten(0, 1), i.flatten(0, 1), *counts),
        lambda x, i, _: grouped(x, i).transpose(1, 2).flatten(0, 1),
        [FEATURES],
        [INDICES, COUNTS],
    ),
    "gather_points": (
        lambda x, i: ops.gather_points(x, i[..., 0]),
        lambda x, i: grouped(x, i)[..., 0],
        [FEATURES],
        [INDICES],
    ),
    "three_interpolate": (
        ops.three_interpolate,
        lambda x, i, weights: torch.einsum("bcnk,bnk->bcn", grouped(x, i), weights),
        [FEATURES],
        [INDICES, normal(2, 5, 3)],
    ),
    "assign_score_withk": (
        ops.assign_score_withk,
        paconv,
        [normal(2, 5, 3, 2), *normal(2, 2, 40, 2, 4)],
        [INDICES.long()],
    ),
}


@pytest.mark.parametrize("name", GATHERS)
def test_gathers(name, device):
    assert assert_as_formula(*GATHERS[name], device).waits <= (name == "stacked")


@pytest.mark.parametrize("name", ["grouping", "gather_points"])
def test_second_derivatives_of_gathers(name):
    ours, _, trained, fixed = GATHERS[name]
    assert_second_derivatives_as_on_cpu(ours, trained, fixed)


WITH_SETTINGS = {
    "roiaware": lambda i, f: ops.RoIAwarePool3d(i(2), i(3))(BOXES, POINTS[0], POINTS[1]),
    "roiaware-3": lambda i, f: ops.RoIAwarePool3d(i([2, 1, 3]))(BOXES, POINTS[0], POINTS[1]),
    "roipoint": lambda i, f: ops.RoIPointPool3d(i(4))(POINTS, POINTS, BOXES.expand(2, -1, -1)),
    "furthest": lambda i, f: [ops.furthest_point_sample(POINTS, i(count)) for count in (0, 3)],
    "ball_query": lambda i, f: ops.ball_query(f(0.5), f(1.25), i(4), POINTS, CENTRES),
    "knn": lambda i, f: ops.knn(i(3), POINTS, CENTRES),
}


@pytest.mark.parametrize("name", WITH_SETTINGS)
def test_settings_may_be_numpy_numbers(name):
    assert_takes_numpy_numbers(WITH_SETTINGS[name])


HUGE = torch.full((1, 3), 2**30, dtype=torch.int32)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: ops.dynamic_scatter(normal(1, 2), HUGE), ValueError, r"at most 2\^60 cells"),
        (lambda: ops.dynamic_scatter(normal(2, 2), HUGE), ValueError, r"coors.*\[2, D\]"),
        (lambda: ops.points_in_boxes_all(POINTS, BOXES), ValueError, r"boxes.*\[2, M, 7\]"),
        (lambda: ops.nms3d(BOXES[:, :5], BOXES[:, 0], 0.5), ValueError, r"nms3d.*\[N, 7\]"),
        (lambda: ops.grouping_operation(FEATURES, INDICES + 40), IndexError, r"\[0, 40\), got"),
        (lambda: ops.furthest_point_sample(POINTS[:, :0], 1), ValueError, "empty cloud, got 1"),
        (lambda: ops.ball_query(0, 1, 2, POINTS[0], POINTS[0], *COUNTS), ValueError, "add up to"),
    ],
)
def test_errors_name_the_cause(call, error, message):
    with pytest.raises(error, match=message):
        call()
