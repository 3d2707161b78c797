"""box_iou_rotated beside torchvision's box_iou. OpenVINO and ONNX Runtime have none."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import torch
import torchvision
from interfaces import Usage
from measure import Case
from torch import Tensor

import ascend_ops
from ascend_ops.patches.mmcv import iou as mmcv
from ascend_ops.shared.rotated_overlap import Boxes, overlap, read_boxes, tangents
from ascend_ops.testing import Call
from ascend_ops.testing.rows.box_iou_rotated import near_pairs, rotated_boxes


def iou_case(name: str, rows: int, columns: int, extent: float = 1024) -> Case:
    return _case(name, rotated_boxes(rows, extent), rotated_boxes(columns, extent, seed=1))


def _case(name: str, *boxes: Tensor) -> Case:
    theirs = partial(torchvision.ops.box_iou, *boxes, fmt="cxcywhr")
    ours = partial(ascend_ops.box_iou_rotated, *boxes)
    # The tolerance is for torchvision, which drops or doubles a corner that lies near another.
    return Case("box_iou_rotated", name, ours, {"torchvision": theirs}, tolerance=0.05)


def loss_case(name: str, boxes: tuple[Tensor, Tensor], trained: int, paired: bool = True) -> Case:
    """With gradients for the first `trained` lists. No peer has any, so ours meets plain torch."""
    leaves = [each.requires_grad_() for each in boxes[:trained]]
    grad = torch.rand(len(boxes[0])) if paired else torch.rand(len(boxes[0]), len(boxes[1]))

    def in_plain_torch() -> Tensor:
        fields = read_boxes(torch.cat(boxes), tangents(grad.device, grad.dtype))
        a, b = fields.split([len(each) for each in boxes], 1)
        return overlap(Boxes(*(a if paired else a[..., None])), Boxes(*b), "iou")

    def with_backward(forward: Callable[[], Tensor]) -> Callable[[], tuple[Tensor, ...]]:
        return lambda: torch.autograd.grad(forward(), leaves, grad)

    ours = with_backward(partial(ascend_ops.box_iou_rotated, *boxes, paired=paired))
    peers = {"autograd": with_backward(in_plain_torch)}
    return Case("box_iou_rotated", f"{name}, with backward", ours, peers, tolerance=1e-3)


def headline() -> Iterator[Case]:
    yield replace(iou_case("1000 x 1000", 1000, 1000), targets={"peer": 10})
    yield replace(loss_case("2000 pairs", near_pairs(2000), 2), targets={"peer": 10})


def tiny() -> Iterator[Case]:
    yield iou_case("tiny", 2, 2)


def cliffs() -> Iterator[Case]:
    yield iou_case("all overlap", 300, 300, extent=10)
    yield iou_case("20 x 50000", 20, 50_000)
    yield iou_case("50000 x 20", 50_000, 20)
    yield iou_case("50000 x 1", 50_000, 1)
    yield loss_case("20 pairs", near_pairs(20), 1)
    yield loss_case("100000 pairs", near_pairs(100_000), 1)
    lists = rotated_boxes(300, 1024), rotated_boxes(1000, 1024, seed=1)
    yield loss_case("300 x 1000", lists, 2, paired=False)


def growth(factor: int) -> Iterator[Case]:
    yield iou_case("rows", 2000 * factor, 5000)


def usages() -> Iterator[Usage]:
    theirs = partial(torchvision.ops.box_iou, fmt="cxcywhr")
    for name, rows, columns in ("small", 15, 40), ("large", 250, 3000):
        call = Call(name, rotated_boxes(rows, 700), rotated_boxes(columns, 700, seed=1))
        in_radians = (torch.cat([b[:, :4], -b[:, 4:].deg2rad()], 1) for b in call.tensors)
        patched = partial(mmcv.box_iou_rotated, *in_radians)
        yield Usage(
            "box_iou_rotated",
            call,
            "torchvision",
            theirs,
            0.05,
            has_gradient=False,
            can_be_exported=False,
            mmcv=patched,
        )
