"""soft_nms: lower the scores of boxes that overlap better ones."""

import math
from typing import Any, SupportsFloat

import torch
from torch import Tensor

from ascend_ops.library import Operator, as_float, check_tensor, cpu, fx_node, has_proxy, widened
from ascend_ops.meta.soft_nms import soft_nms as rule
from ascend_ops.nms import NMS
from ascend_ops.shared.nms import data_dependent_fake


def soft_nms(
    boxes: Tensor,
    scores: Tensor,
    iou_threshold: SupportsFloat = 0.3,
    *,
    method: str = "linear",
    sigma: SupportsFloat = 0.5,
    min_score: SupportsFloat = 1e-3,
) -> tuple[Tensor, Tensor]:
    """Performs Soft-NMS, which lowers the scores of overlapping boxes.

    Each step takes the best remaining box, multiplies the other scores by a factor, and drops the
    boxes below ``min_score``. The steps repeat until no box is left. The lowest index wins a tie.
    The arithmetic is float32, or float64 if either tensor is float64. The results have no gradient.

    Args:
        boxes (Tensor[N, 4]): rows of (x1, y1, x2, y2), of any real dtype.
        scores (Tensor[N]): the score of each box, of any float dtype.
        iou_threshold: the smallest IoU at which the linear method lowers a score.
        method: ``"linear"`` multiplies by ``1 - IoU``, and ``"gaussian"`` by
            ``exp(-IoU**2 / sigma)``.
        sigma: the width of the Gaussian. A larger value lowers scores less.
        min_score: a box is dropped when its score is below this value. The first box is always
            taken.

    Returns:
        The int64 indices in the order taken, and their final scores in the dtype of ``scores``.
    """
    if has_proxy(boxes, scores, iou_threshold, method, sigma, min_score):
        return fx_node(
            soft_nms, boxes, scores, iou_threshold, method=method, sigma=sigma, min_score=min_score
        )
    op = "soft_nms"
    check_tensor(op, "boxes", boxes)
    check_tensor(op, "scores", scores)
    if not isinstance(method, str):
        raise TypeError(f"{op}: method must be a string, got {method!r}")
    return SOFT_NMS.fast_call(
        boxes,
        scores,
        as_float(op, "iou_threshold", iou_threshold),
        method,
        as_float(op, "sigma", sigma),
        as_float(op, "min_score", min_score),
    )


def reference(
    boxes: Tensor, scores: Tensor, iou_threshold: float, method: str, sigma: float, min_score: float
) -> tuple[Tensor, Tensor]:
    boxes, scores = _in_one_dtype(boxes, scores)
    threshold, floor = scores.new_tensor([iou_threshold, min_score])
    low, high = boxes[:, :2], boxes[:, 2:]
    areas = (high - low).prod(1)
    has_area = (high[:, 0] > low[:, 0]) & (areas > 0) & areas.isfinite()

    def factors(taken: Tensor, others: Tensor) -> Tensor:
        sides = torch.minimum(high[taken], high[others]) - torch.maximum(low[taken], low[others])
        shared = sides.clamp(min=0).prod(1)
        iou = shared / (areas[taken] + areas[others] - shared)
        iou = torch.where(has_area[taken] & has_area[others], iou, 0)
        if method == "gaussian":
            return _power_of_two(iou * iou * (-1 / math.log(2) / sigma))
        return torch.where(iou >= threshold, 1 - iou, 1)

    left, scores = torch.arange(len(boxes), device=boxes.device), scores.clone()
    order = [left[:0]]
    while len(left) > 0:
        taken = left[scores[left].argmax()]  # the first maximum; NaN is the highest
        order.append(taken[None])
        left = left[(left != taken) & ~(scores[left] < floor)]
        before = scores[left]
        scores[left] = torch.where(before.isfinite(), before * factors(taken, left), before)
        left = left[~(scores[left] < floor)]
    indices = torch.cat(order)
    return indices, scores[indices]


def _power_of_two(exponent: Tensor) -> Tensor:
    """Returns 2**exponent for exponents up to 0, with the same bits on every machine.

    The last bit of a library's result differs between machines, and could reorder boxes.
    """
    is_double = exponent.dtype is torch.float64
    degree, bias, fraction_bits = (13, 1023, 52) if is_double else (7, 127, 23)
    exponent = exponent.clamp(min=-bias)  # the power of -bias comes out as 0 below
    whole = exponent.round()
    taylor = [1.0]
    for power in range(1, degree + 1):
        taylor.append(taylor[-1] * math.log(2) / power)
    rest, series = exponent - whole, torch.full_like(exponent, taylor.pop())
    for coefficient in reversed(taylor):
        series = series * rest + coefficient
    bits = (whole + bias).to(torch.int64 if is_double else torch.int32) << fraction_bits
    return series * bits.view(exponent.dtype)


def _in_one_dtype(boxes: Tensor, scores: Tensor) -> tuple[Tensor, Tensor]:
    if torch.float64 in (boxes.dtype, scores.dtype):
        return boxes.double(), scores.double()
    return widened(boxes), widened(scores)


_fake_indices = data_dependent_fake("soft_nms", lambda boxes, **rest: rule(boxes, **rest)[0])


def _fake(scores: Tensor, **arguments: Any) -> tuple[Tensor, Tensor]:
    indices = _fake_indices(scores=scores, **arguments)
    return indices, scores.new_empty(indices.shape)


SOFT_NMS = Operator(
    "ascend_ops::soft_nms(Tensor boxes, Tensor scores, float iou_threshold, str method,"
    " float sigma, float min_score) -> (Tensor, Tensor)",
    rule,
    reference,
    _fake,
    refuses=NMS.refuses | {"onnx": "ONNX's NonMaxSuppression cannot lower scores"},
)
SOFT_NMS.derivatives(of=[])


@SOFT_NMS.cpu_kernel
def _on_cpu(
    out: tuple[Tensor, Tensor],
    boxes: Tensor,
    scores: Tensor,
    iou_threshold: float,
    method: str,
    sigma: float,
    min_score: float,
) -> None:
    indices, final = out
    boxes, scores = _in_one_dtype(boxes, scores)
    wide = final if final.dtype is scores.dtype else scores.new_empty(len(scores))
    settings = method == "gaussian", iou_threshold, sigma, min_score
    count = cpu.run_interruptibly(cpu.kernels.soft_nms, indices, wide, boxes, scores, *settings)
    indices.resize_(count)
    final.resize_(count)
    if wide is not final:
        final.copy_(wide[:count])
