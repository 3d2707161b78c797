"""soft_nms by hand, and on more boxes than the table has, where its tree has several levels."""

import math
import os
import signal
import threading

import numpy as np
import pytest
import torch

import ascend_ops
from ascend_ops.meta.soft_nms import METHODS
from ascend_ops.testing import CPU_KERNELS, use_cpu_kernel, verify_outputs
from ascend_ops.testing.rows.soft_nms import SOFT_NMS
from ascend_ops.testing.table import Call, normal


@pytest.mark.parametrize(
    ("settings", "indices", "scores"),
    [
        ({}, [0, 2, 1], [0.9, 0.5, 0.8 / 4]),
        ({"iou_threshold": 0.25}, [0, 2, 1], [0.9, 0.5, 0.8 / 4]),
        ({"iou_threshold": 0.2}, [0, 2, 1], [0.9, 0.5 * 4 / 5, 0.8 / 4]),
        ({"min_score": 0.3}, [0, 2], [0.9, 0.5]),
        (
            {"method": "gaussian"},
            [0, 2, 1],
            [0.9, 0.5 * math.exp(-2 / 25), 0.8 * math.exp(-9 / 8)],
        ),
    ],
)
def test_scores_worked_out_by_hand(settings, indices, scores):
    """The first box's IoU is 3/4 with the second and 1/5 with the third. Those two only touch."""
    boxes = torch.tensor([[0, 0, 4, 1], [0, 0, 3, 1], [3, 0, 5, 1]])

    taken, final = ascend_ops.soft_nms(boxes, torch.tensor([0.9, 0.8, 0.5]), **settings)

    assert taken.tolist() == indices
    assert final.tolist() == pytest.approx(scores, rel=3e-7)


def scene(count, dtype):
    """Boxes of many sizes, some without area. Many scores are equal."""
    values = normal(count, 5, dtype=torch.float64)
    low, size = 60 * values[:, :2], 20 * (values[:, 2:4] / 2).exp()
    size[::97] *= 20
    size[2::83, 1] *= -1
    size[3::79, 0] = torch.nan
    return torch.cat([low, low + size], 1).to(dtype), (values[:, 4].sigmoid() * 50).round() / 50


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("method", METHODS)
def test_every_kernel_gives_the_same_bits_and_the_answer_of_all_pairs(method, dtype):
    boxes, scores = scene(1500, dtype)
    call = Call("", boxes, scores.to(dtype), 0.1, method=method, min_score=0.02)
    results = []
    for kernel in CPU_KERNELS:
        with use_cpu_kernel(kernel):
            results.append(SOFT_NMS.run(call))

    assert 300 < len(results[0][0]) < 1400
    verify_outputs(SOFT_NMS, call, results[0])
    for result in results[1:]:
        torch.testing.assert_close(result, results[0], rtol=0, atol=0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("sigma", [0.02, 0.5, 40])
def test_each_of_40_000_twins_is_lowered_by_the_exponential(sigma, dtype):
    count = 40_000
    cells = torch.cartesian_prod(torch.arange(200), torch.arange(200)) * 2000
    first = torch.cat([cells, cells + 1024], 1)
    widths = torch.arange(count) % 1024 + 1
    twins = first.clone()
    twins[:, 2] = twins[:, 0] + widths
    scores = torch.tensor([2, 1], dtype=dtype).repeat_interleave(count)

    taken, final = ascend_ops.soft_nms(
        torch.cat([first, twins]), scores, method="gaussian", sigma=sigma, min_score=0
    )

    exponents = (widths.numpy() / 1024) ** 2 / sigma
    order = np.argsort(exponents, kind="stable")
    if sigma < 1 or dtype is torch.float64:  # or else neighbouring widths round to one score
        assert taken.tolist() == [*range(count), *(count + order)]
    errors = final[count:].numpy() / np.exp(-exponents[taken[count:].numpy() - count]) - 1
    assert (abs(errors) <= torch.finfo(dtype).eps * (2 + 2 * exponents[order])).all()


def test_ctrl_c_ends_a_long_call():
    """Equal boxes that are never dropped are the worst case."""
    boxes = torch.tensor([0, 0, 4, 2.0]).expand(1_000_000, 4)
    timer = threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT))
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            timer.start()
            ascend_ops.soft_nms(boxes, boxes[:, 2], min_score=0)
    finally:
        timer.cancel()
        signal.signal(signal.SIGINT, previous)
