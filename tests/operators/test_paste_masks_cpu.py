"""What the table's sizes cannot show of paste_masks."""

import math

import torch

from ascend_ops import paste_masks
from ascend_ops.testing.table import normal


def test_the_thread_count_changes_nothing():
    """The threads' shares end inside boxes."""
    masks, grad = normal(3, 1, 28, 28).requires_grad_(), normal(3, 1, 500, 701, seed=1)
    boxes = torch.tensor([[-20, 30, 650, 480], [5, 5, math.nan, 9], [300, 100, 900, 700]])
    threads, runs = torch.get_num_threads(), []
    try:
        for count in (1, 2, 7):
            torch.set_num_threads(count)
            pasted = paste_masks(masks, boxes, (500, 701))
            runs.append((pasted, *torch.autograd.grad(pasted, masks, grad)))
    finally:
        torch.set_num_threads(threads)
    torch.testing.assert_close(runs[1:], runs[:-1], rtol=0, atol=0, equal_nan=True)


def test_float64_boxes_are_cut_before_any_rounding():
    box = torch.tensor([[1 - 1e-12, 0, 3 - 1e-12, 0]], dtype=torch.float64)
    assert paste_masks(torch.ones(1, 1, 1, 1), box, (1, 5), 0).flatten().tolist() == [1, 1, 1, 0, 0]


def test_a_gradient_outside_the_box_does_not_reach_the_mask():
    masks, box = torch.ones(1, 1, 2, 2, requires_grad=True), torch.tensor([[1, 1, 2, 2]])
    grad = torch.full((1, 1, 4, 4), math.nan)
    grad[0, 0, 1:3, 1:3] = inside = torch.tensor([[1.0, 2], [3, 4]])
    paste_masks(masks, box, (4, 4), padding=0).backward(grad)
    assert torch.equal(masks.grad[0, 0], inside)


def test_a_box_that_is_not_finite_has_no_tangent():
    masks, box = torch.ones(1, 1, 2, 2), torch.tensor([[0, 0, math.inf, 2]])
    pasted, tangent = torch.func.jvp(lambda m: paste_masks(m, box, (3, 3)), (masks,), (masks,))
    assert pasted.isnan().all() and not tangent.any()
