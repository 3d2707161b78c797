"""NMS on more boxes than the table has, where a search tree passes over most pairs."""

import os
import signal
import threading

import numpy as np
import pytest
import torch

import ascend_ops
from ascend_ops.testing import CPU_KERNELS, use_cpu_kernel, verify_outputs
from ascend_ops.testing.rows.nms import BATCHED_NMS
from ascend_ops.testing.table import Call, normal


def scene(count, scale=1.0):
    """Mostly small boxes, with some huge, some long and some without area."""
    values = normal(count, 4, dtype=torch.float64)
    low, size = 150 * values[:, :2], 10 * (values[:, 2:] / 3).exp()
    size[::97] *= 40
    size[1::89, 0] *= 100
    size[2::83, 1] *= -1
    size[3::79, 0] = torch.nan
    return torch.cat([low, low + size], 1) * scale


@pytest.fixture
def two_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


@pytest.mark.parametrize(
    ("threshold", "dtype", "scale", "categories", "limit"),
    [
        (0.0, torch.float32, 1, 1, None),
        (0.3, torch.float32, 1, 1, None),
        (0.7, torch.float64, 1, 1, None),
        (0.3, torch.float32, 1e-23, 1, None),  # areas are subnormal
        (0.3, torch.float32, 1e18, 1, None),  # or overflow
        (0.1, torch.float32, 1, 7, None),
        (0.0, torch.float32, 1, 2, 60),
    ],
)
def test_the_kept_set_is_that_of_all_pairs(threshold, dtype, scale, categories, limit, two_threads):
    count = 4500
    idxs = torch.arange(count) % categories
    call = Call("", scene(count, scale).to(dtype), normal(count).half(), idxs, threshold)
    call.kwargs["max_output"] = limit
    results = []
    for kernel in CPU_KERNELS[1:]:
        with use_cpu_kernel(kernel):
            results += BATCHED_NMS.run(call)

    verify_outputs(BATCHED_NMS, call, results[:1])
    assert all(result.equal(results[0]) for result in results)


def iou(a, b):
    """Each step rounds to the boxes' dtype."""
    shared = (np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2])).clip(0).prod()
    return shared / ((a[2:] - a[:2]).prod() + (b[2:] - b[:2]).prod() - shared)


@pytest.mark.parametrize(
    ("dtype", "scale"), [(np.float32, 1), (np.float32, 1e-23), (np.float64, 1e150)]
)
@pytest.mark.parametrize("change", [1e-6, 0.3, 0.95])
def test_the_tree_finds_a_pair_that_is_barely_above_the_threshold(dtype, scale, change):
    """Equal copies fill the tree, so its bounds are those of one box."""
    box = np.array([-9, -17, -2, -6])
    apart = np.arange(400)[:, None] * 10 + [0, 0, 8, 8]
    # Each side moves out and in, and the whole box moves along each axis.
    moves = np.vstack([np.eye(4), [[1, 0, 1, 0], [0, 1, 0, 1]]]) * [7, 11, 7, 11] * change
    scores = -torch.arange(701.0)
    for move in (*moves, *-moves):
        boxes = (np.vstack([box, apart, np.tile(box + move, (300, 1))]) * scale).astype(dtype)
        overlap = iou(boxes[0], boxes[-1])
        if not 0 < overlap < 1:  # as subnormal areas may round
            continue
        for threshold, count in (np.nextafter(overlap, dtype(0)), 401), (overlap, 402):
            for kernel in CPU_KERNELS[1:]:
                with use_cpu_kernel(kernel):
                    kept = ascend_ops.nms(torch.from_numpy(boxes), scores, float(threshold))
                assert kept.equal(torch.arange(count)), (move, kernel)


@pytest.mark.parametrize("kind", ["equal", "nested", "crossing", "without area"])
def test_boxes_that_are_hard_to_part(kind):
    """The best 400 lie apart, so that the others go into a tree."""
    steps = torch.arange(600.0)[:, None]
    halves = (3 * normal(1200, 2)).exp()
    bars = steps * torch.tensor([1, 0, 1, 0]) + torch.tensor([0, 0, 3, 600])
    hard = {
        "equal": torch.tensor([0.0, 0, 5, 5]).repeat(1200, 1),
        "nested": torch.cat([-halves, halves], 1),
        "crossing": torch.cat([bars, bars[:, [1, 0, 3, 2]]]),
        "without area": torch.zeros(1200, 4),
    }[kind]
    boxes = torch.cat([steps[:400] * -10 - torch.tensor([9, 9, 1, 1]), hard])
    scores = torch.cat([torch.full((400,), 9.0), normal(1200)])
    call = Call("", boxes, scores, torch.zeros(1600, dtype=torch.int64), 0.4)

    for kernel in CPU_KERNELS[1:]:
        with use_cpu_kernel(kernel):
            verify_outputs(BATCHED_NMS, call, BATCHED_NMS.run(call))


def test_threads_join_a_long_call_and_change_nothing(two_threads):
    arguments = scene(60_000), normal(60_000), 0.5
    shared = ascend_ops.nms(*arguments)
    torch.set_num_threads(1)

    assert shared.equal(ascend_ops.nms(*arguments))


def test_each_of_200_000_boxes_meets_its_twin(two_threads):
    cells = torch.cartesian_prod(torch.arange(400.0), torch.arange(250.0)) * 10
    boxes = torch.cat([cells, cells + 8], 1)
    scores = normal(len(boxes))

    kept = ascend_ops.nms(torch.cat([boxes, boxes + 0.5]), torch.cat([scores, scores - 1]), 0.5)

    assert kept.equal(scores.argsort(descending=True, stable=True))


@pytest.mark.parametrize(
    ("function", "columns", "count", "categories"),
    [
        ("nms", 4, 1_000_000, 1),
        ("nms", 4, 2_000_000, 125),
        ("nms_rotated", 5, 1_000_000, 1),
        ("nms_rotated", 5, 1_000_000, 250),
    ],
)
def test_ctrl_c_ends_a_long_call(function, columns, count, categories, two_threads):
    """Equal boxes at a threshold of 1 are the worst case."""
    boxes = torch.tensor([0, 0, 4, 2, 30.0])[:columns].expand(count, -1)
    run = ascend_ops.nms_rotated if function == "nms_rotated" else ascend_ops.batched_nms
    arguments = {"scores": torch.ones(count), "idxs": torch.arange(count) % categories}
    timer = threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT))
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt) as raised:
            timer.start()
            run(boxes, iou_threshold=1.0, **arguments)
    finally:
        timer.cancel()
        signal.signal(signal.SIGINT, previous)

    assert raised.traceback[-1].name == "run_interruptibly"
    assert len(run(boxes[:2], torch.ones(2), idxs=torch.ones(2), iou_threshold=0.5)) == 1
