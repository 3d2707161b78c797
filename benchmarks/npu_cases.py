"""The calls whose costs docs/npu-costs.md gives."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import scans
import torch
from frustums import lifted
from inputs import ROI, proposals, roi_inputs

from ascend_ops.testing import TABLE, Call, Row
from ascend_ops.testing.rows.box_iou_rotated import near_pairs, rotated_boxes
from ascend_ops.testing.table import is_inexact
from ascend_ops.testing.verify import trainable

ROWS = {row.name: row for row in TABLE}


def cases() -> Iterator[tuple[Row, Call]]:
    torch.manual_seed(0)
    x = torch.randn(8192, 768)
    chosen = [
        ("reshape", Call("of a transpose", x.T, [-1])),
        ("complex", Call("8192x768", x, x)),
        ("var_mean", Call("8192x768", x, 1)),
        ("var_mean", Call("of everything", x)),
    ]
    for case in ("vgg", "fpn"):
        map, rois, scale = roi_inputs(*ROI[case])
        last = map.contiguous(memory_format=torch.channels_last)
        for name, sampling in ("roi_pool", ()), ("roi_align", (2,)):
            chosen.append((name, Call(f"{case}, NCHW", map, rois, 7, scale, *sampling)))
            if case == "vgg":
                chosen.append((name, Call("vgg, channels_last", last, rois, 7, scale, *sampling)))
    chosen += _pyramids_and_rotated_boxes()
    boxes, scores, idxs = proposals(6000), torch.rand(6000), torch.randint(80, [6000])
    chosen += [
        ("nms", Call("6000 boxes", boxes, scores, 0.7)),
        ("batched_nms", Call("6000 boxes", boxes, scores, idxs, 0.7)),
        ("padded_nms", Call("300 of 6000", boxes, scores, 0.7, 300)),
    ]
    deformed = [
        torch.randn(size) for size in ((1, 128, 76, 100), (1, 18, 76, 100), (128, 128, 3, 3))
    ]
    chosen.append(("deform_conv2d", Call("128x76x100", *deformed, padding=1)))
    lists = rotated_boxes(20, 1024), rotated_boxes(100_000, 1024, seed=1)
    chosen.append(("box_iou_rotated", Call("20x100000", *lists)))
    chosen.append(("box_iou_rotated", Call("2000 pairs", *near_pairs(2000), paired=True)))
    chosen += _voxels()
    chosen += _reductions_by_group()
    chosen += _points_in_boxes()
    chosen += _sparse_layers()
    yield from ((ROWS[name], call) for name, call in chosen)
    for row in TABLE:  # any other operator, on the middle one of its workloads
        if row.name not in dict(chosen) and (workloads := list(row.workloads())):
            yield row, workloads[len(workloads) // 2]


def _pyramids_and_rotated_boxes() -> Iterator[tuple[str, Call]]:
    strides = 4, 8, 16, 32
    planes = [torch.randn(1, 256, 800 // stride, 1344 // stride) for stride in strides]
    pixels = [each.contiguous(memory_format=torch.channels_last) for each in planes]
    corners, scales = proposals(1000), [1 / stride for stride in strides]
    low, high = corners.split(2, dim=1)
    rotated = torch.cat([(low + high) / 2, high - low, torch.rand(1000, 1) * 180], 1)
    for layout, maps in ("NCHW", planes), ("channels_last", pixels):
        yield "multi_scale_roi_align", Call(f"1000 boxes, {layout}", maps, [corners], 7, scales, 2)
        yield "roi_align_rotated", Call(f"1000 boxes, {layout}", maps[1], [rotated], 7, 1 / 8, 2)


def _voxels() -> Iterator[tuple[str, Call]]:
    points = scans.scan()
    yield "voxel_cells", Call("278000 points", points, *scans.CENTERPOINT[:2])
    yield "voxelize", Call("278000 points", points, *scans.CENTERPOINT)
    yield "voxelize", Call("in one cell", scans.one_cell(), *scans.CENTERPOINT)
    yield "padded_voxelize", Call("40000 pillars", points, *scans.PILLARS)


def _reductions_by_group() -> Iterator[tuple[str, Call]]:
    rows, index = torch.randn(258_000, 64), torch.randint(30_000, [258_000])
    yield "scatter_rows", Call("max of 258000x64 into 30000", rows, index, 30_000, "max")
    yield "scatter_rows", Call("sum of 258000x64 into 30000", rows, index, 30_000)
    yield "scatter_rows", Call("mean of 258000x64 into 30000", rows, index, 30_000, "mean")
    yield "scatter_rows", Call("max of one group", rows, index * 0, 30_000, "max")
    yield "bev_pool", Call("1.7 million points", *lifted())


def _points_in_boxes() -> Iterator[tuple[str, Call]]:
    scene = scans.scan(columns=3)[None], scans.objects()[None]
    yield "points_in_boxes", Call("278000x100", *scene)
    yield "points_in_boxes", Call("278000x100, first", *scene, first=True)


def _sparse_layers() -> Iterator[tuple[str, Call]]:
    for name, scene, inputs, outputs, settings in [
        ("submanifold, 107000x16", scans.sites(107_000), 16, 16, {"submanifold": True}),
        ("submanifold, 53000x64", scans.sites(53_000, 2), 64, 64, {"submanifold": True}),
        ("strided, 107000x16", scans.sites(107_000), 16, 32, {"stride": 2, "padding": 1}),
    ]:
        features, weight = torch.randn(len(scene[0]), inputs), torch.randn(outputs, inputs, 3, 3, 3)
        yield "sparse_conv3d", Call(name, features, *scene, weight, **settings)


def other_sizes() -> Iterator[tuple[Row, Call]]:
    """The vgg case with one thing changed, to find where a pooling's time falls off a cliff."""
    (_, _, height, width), stride, _, sides = ROI["vgg"]
    changes = [{"channels": count} for count in (3, 64, 2048)]
    changes += [{"boxes": count} for count in (1, 8, 5000)]
    for change in [*changes, {"dtype": torch.float16}, {"sampling_ratio": 0}]:
        torch.manual_seed(0)
        shape = 1, change.get("channels", 512), height, width
        x, rois, scale = roi_inputs(shape, stride, change.get("boxes", 300), sides)
        x = x.to(change.get("dtype", x.dtype), memory_format=torch.channels_last)
        name = "with {}={}".format(*change.popitem())
        ratio = 0 if "sampling" in name else 2
        yield ROWS["roi_align"], Call(name, x, rois, 7, scale, ratio)
        if ratio:
            yield ROWS["roi_pool"], Call(name, x, rois, 7, scale)
    shape, stride, _, sides = ROI["fpn"]
    x, rois, scale = roi_inputs(shape, stride, 8, sides)
    yield ROWS["roi_align"], Call("with 8 boxes on fpn in NCHW", x, rois, 7, scale, 2)


def backward_of(row: Row, call: Call) -> tuple[Callable[[], Any], int] | None:
    """Runs the forward. Returns the backward and the bytes of its gradients, if it has one."""
    trained, leaves = trainable(row, call)
    if not leaves or row.name in ("reshape", "complex"):  # whose gradients are views
        return None
    ends = [end for end in row.run(trained) if is_inexact(end)]
    backward = partial(torch.autograd.grad, ends, leaves, ends, retain_graph=True)
    return backward, sum(end.nbytes for end in ends)
