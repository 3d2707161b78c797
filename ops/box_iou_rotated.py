"""box_iou_rotated: how much rotated boxes overlap. docs/rotated.md has the method."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from ascend_ops.library import Operator, as_bool, check_tensor, cpu, fx_node, has_proxy
from ascend_ops.library.batching import sample_by_sample
from ascend_ops.meta import box_iou_rotated as rules
from ascend_ops.shared.long_sums import PairwiseSum
from ascend_ops.shared.rotated_overlap import Boxes, new_tangents, overlap, read_boxes, tangents
from ascend_ops.shared.rotated_slopes import as_rows, slopes

_OP = "box_iou_rotated"
_PAIRS_AT_ONCE = 2**19  # about 250 bytes of scratch memory each, or 500 for the gradient
_DIVISORS = {"iou": ("union", "union"), "iof": ("boxes", "others")}  # for boxes1 and boxes2


def box_iou_rotated(
    boxes1: Tensor, boxes2: Tensor, *, paired: bool = False, mode: str = "iou"
) -> Tensor:
    """Returns the intersection over union (IoU) of every pair of rotated boxes.

    Both arguments get gradients. A box without area, or with a value that is not finite, overlaps
    nothing.

    Args:
        boxes1 (Tensor[N, 5]): rows of (centre x, centre y, width, height, degrees), of any real
            dtype. With y pointing down, as in an image, the angle is counter-clockwise.
        boxes2 (Tensor[M, 5]): boxes in the same format as ``boxes1``.
        paired: if true, compares each box only with the box in the same row of the other tensor. M
            must then equal N.
        mode: ``"iou"`` divides the intersection by the area of the union. ``"iof"`` divides it by
            the area of the box from ``boxes1``.

    Returns:
        Tensor[N, M], or [N] if paired: values in [0, 1]. The dtype is float64 if either argument is
        float64, and otherwise float32.
    """
    if has_proxy(boxes1, boxes2, paired, mode):
        return fx_node(box_iou_rotated, boxes1, boxes2, paired=paired, mode=mode)
    check_tensor(_OP, "boxes1", boxes1)
    check_tensor(_OP, "boxes2", boxes2)
    if not isinstance(mode, str):
        raise TypeError(f"{_OP}: mode must be 'iou' or 'iof', got {mode!r}")
    return BOX_IOU_ROTATED.fast_call(boxes1, boxes2, as_bool(_OP, "paired", paired), mode)


def reference(boxes1: Tensor, boxes2: Tensor, paired: bool = False, mode: str = "iou") -> Tensor:
    out = rules.box_iou_rotated(boxes1, boxes2, paired, mode)
    fill_in_blocks(out, boxes1, boxes2, paired, mode)
    return out


def fill_in_blocks(out: Tensor, boxes1: Tensor, boxes2: Tensor, paired: bool, mode: str) -> None:
    if out.numel() == 0:
        return
    first, second = _read(boxes1, boxes2, tangents(out.device, out.dtype))
    for band in _blocks(first, second, paired, _PAIRS_AT_ONCE):
        for place, a, b in band:
            out[place].copy_(overlap(a, b, mode))


def backward_reference(
    grad: Tensor,
    ious: Tensor,
    boxes: Tensor,
    others: Tensor,
    paired: bool,
    divisor: str,
    table_for: Callable[[torch.device, torch.dtype], Tensor] = new_tangents,
) -> Tensor:
    if ious.numel() == 0:
        return ious.new_zeros(boxes.shape)
    first, second = _read(boxes, others, table_for(ious.device, ious.dtype))
    totals = []
    for band in _blocks(first, second, paired, _PAIRS_AT_ONCE // 2):
        parts = (slopes(a, b, ious[place], grad[place], divisor) for place, a, b in band)
        totals.append(next(parts) if paired else PairwiseSum(part.sum(2) for part in parts).total())
    return as_rows(Boxes(*first), torch.cat(totals, 1))


def _read(boxes1: Tensor, boxes2: Tensor, table: Tensor) -> tuple[Tensor, ...]:
    """Reads both sets of boxes together, which halves the number of launches."""
    fields = read_boxes(torch.cat([boxes1.to(table.dtype), boxes2.to(table.dtype)]), table)
    return fields.split([len(boxes1), len(boxes2)], 1)


def _blocks(
    first: Tensor, second: Tensor, paired: bool, pairs: int
) -> Iterator[list[tuple[Any, Boxes, Boxes]]]:
    """Yields a list of blocks for each band of rows.

    A block is an index into the result, and two sets of boxes that broadcast.
    """
    width = 1 if paired else min(second.shape[1], pairs)
    for rows in _slices(first.shape[1], pairs // width):
        if paired:
            yield [(rows, Boxes(*first[:, rows]), Boxes(*second[:, rows]))]
        else:
            yield [
                ((rows, columns), Boxes(*first[:, rows, None]), Boxes(*second[:, None, columns]))
                for columns in _slices(second.shape[1], width)
            ]


def _slices(length: int, step: int) -> list[slice]:
    return [slice(start, start + step) for start in range(0, length, step)]


_REFUSES = {
    "torchair": "GE's RotatedIou is not known to have our accuracy",
    "npu float64": "the chips compute in float32",
}
BOX_IOU_ROTATED = Operator(
    "ascend_ops::box_iou_rotated(Tensor boxes1, Tensor boxes2, bool paired=False, "
    'str mode="iou") -> Tensor',
    rules.box_iou_rotated,
    reference,
    refuses=_REFUSES,
)
# Computes the gradient of `boxes`. Swap `boxes` and `others` to get the other gradient.
BOX_IOU_ROTATED_BACKWARD = Operator(
    "ascend_ops::box_iou_rotated_backward(Tensor grad, Tensor ious, Tensor boxes, Tensor others, "
    "bool paired, str divisor) -> Tensor",
    rules.box_iou_rotated_backward,
    backward_reference,
    refuses=_REFUSES,
)


@BOX_IOU_ROTATED.cpu_kernel
def _on_cpu(out: Tensor, boxes1: Tensor, boxes2: Tensor, paired: bool, mode: str) -> None:
    if not boxes1.dtype is boxes2.dtype is out.dtype:
        boxes1, boxes2 = boxes1.to(out.dtype), boxes2.to(out.dtype)
    cpu.kernels.box_iou_rotated(cpu.width, out, boxes1, boxes2, paired, mode == "iof")


@BOX_IOU_ROTATED_BACKWARD.cpu_kernel
def _backward_on_cpu(
    out: Tensor,
    grad: Tensor,
    ious: Tensor,
    boxes: Tensor,
    others: Tensor,
    paired: bool,
    divisor: str,
) -> None:
    boxes, others, number = boxes.to(out.dtype), others.to(out.dtype), rules.DIVISORS.index(divisor)
    cpu.kernels.box_iou_rotated_backward(cpu.width, out, grad, ious, boxes, others, paired, number)


@BOX_IOU_ROTATED.vmap
def _batched(
    size: int, batched: set[str], boxes1: Tensor, boxes2: Tensor, paired: bool, mode: str
) -> Tensor:
    if paired:
        boxes1, boxes2 = (boxes.expand(size, -1, -1) for boxes in (boxes1, boxes2))
        boxes2 = boxes2.flatten(0, 1)
    elif batched == {"boxes2"}:
        ious = BOX_IOU_ROTATED.fast_call(boxes1, boxes2.flatten(0, 1), paired, mode)
        return ious.unflatten(1, boxes2.shape[:2]).movedim(1, 0)
    elif "boxes2" in batched:
        arguments = {"boxes1": boxes1, "boxes2": boxes2, "paired": paired, "mode": mode}
        return sample_by_sample(BOX_IOU_ROTATED, size, batched, arguments)
    ious = BOX_IOU_ROTATED.fast_call(boxes1.flatten(0, 1), boxes2, paired, mode)
    return ious.unflatten(0, boxes1.shape[:2])


def _backward(
    grad: Tensor,
    ious: Tensor,
    boxes1: Tensor,
    boxes2: Tensor,
    paired: bool,
    mode: str,
    needs_grad: tuple[bool, bool],
) -> tuple[Tensor | None, Tensor | None]:
    gradient, divisors = BOX_IOU_ROTATED_BACKWARD.fast_call, _DIVISORS[mode]
    first = gradient(grad, ious, boxes1, boxes2, paired, divisors[0]) if needs_grad[0] else None
    if not needs_grad[1]:
        return first, None
    if not paired:
        grad, ious = grad.t(), ious.t()
    return first, gradient(grad, ious, boxes2, boxes1, paired, divisors[1])


def _jvp(
    changes: tuple[Tensor, Tensor],
    ious: Tensor,
    boxes1: Tensor,
    boxes2: Tensor,
    paired: bool,
    mode: str,
) -> Tensor:
    """Computes the tangent with a paired backward call, which gives each pair's derivatives."""
    if not paired:
        changes, boxes1 = (changes[0][:, None], changes[1]), boxes1[:, None]
    shape, flat = (*ious.shape, 5), ious.flatten()
    boxes1, boxes2 = (boxes.expand(shape).flatten(0, -2) for boxes in (boxes1, boxes2))
    first, second = (
        BOX_IOU_ROTATED_BACKWARD.op(torch.ones_like(flat), flat, *sides, True, divisor).view(shape)
        for sides, divisor in zip(
            ((boxes1, boxes2), (boxes2, boxes1)), _DIVISORS[mode], strict=True
        )
    )
    return (first * changes[0] + second * changes[1]).sum(-1)


BOX_IOU_ROTATED.derivatives(
    ["boxes1", "boxes2"], backward=_backward, jvp=_jvp, save=lambda ious: {"ious": ious}
)


@torch.library.custom_op("ascend_ops_errors::zero_or_raise", mutates_args=())
def _zero_or_raise(grad: Tensor) -> Tensor:
    """Serves as the backward of box_iou_rotated in programs that version 0.2 saved."""
    if grad.any():
        raise NotImplementedError(f"{_OP}: this program was saved without the derivative")
    return grad.new_zeros(())


_zero_or_raise.register_fake(lambda grad: grad.new_empty(()))
