"""nms_rotated: drop rotated boxes that overlap better ones."""

from typing import SupportsFloat, SupportsIndex

from torch import Tensor

from ascend_ops.box_iou_rotated import reference as iou
from ascend_ops.library import Operator, cpu, fx_node, has_proxy, widened
from ascend_ops.meta.nms_rotated import nms_rotated as rule
from ascend_ops.nms import NMS
from ascend_ops.shared.nms import (
    ARGUMENTS,
    data_dependent_fake,
    greedy_nms,
    run_nms_kernel,
    schema_arguments,
)


def nms_rotated(
    boxes: Tensor,
    scores: Tensor,
    iou_threshold: SupportsFloat,
    idxs: Tensor | None = None,
    *,
    max_output: SupportsIndex | None = None,
) -> Tensor:
    """Performs :func:`nms` on rotated boxes, with the IoU of :func:`box_iou_rotated`.

    Args:
        boxes (Tensor[N, 5]): rows of (centre x, centre y, width, height, degrees
            counter-clockwise), of any real dtype.
        scores (Tensor[N]): the score of each box, of any float dtype.
        iou_threshold: the IoU above which a box is dropped, usually between 0 and 1.
        idxs (Tensor[N]): optional categories, as in :func:`batched_nms`.
        max_output: if given, NMS stops when it has kept this many boxes.

    Returns:
        The int64 indices of the kept boxes, by descending score, on the device of ``boxes``.
    """
    if has_proxy(boxes, scores, iou_threshold, idxs, max_output):
        return fx_node(nms_rotated, boxes, scores, iou_threshold, idxs, max_output=max_output)
    arguments = schema_arguments("nms_rotated", boxes, scores, idxs, iou_threshold, max_output)
    return NMS_ROTATED.fast_call(*arguments)


def reference(
    boxes: Tensor, scores: Tensor, idxs: Tensor | None, iou_threshold: float, max_output: int | None
) -> Tensor:
    boxes = widened(boxes)
    return greedy_nms(lambda a, b: iou(boxes[a], boxes[b]), scores, idxs, iou_threshold, max_output)


NMS_ROTATED = Operator(
    f"ascend_ops::nms_rotated({ARGUMENTS}, SymInt? max_output=None) -> Tensor",
    rule,
    reference,
    data_dependent_fake("nms_rotated", rule),
    refuses=NMS.refuses,
)
NMS_ROTATED.derivatives(of=[])


@NMS_ROTATED.cpu_kernel
def _on_cpu(
    out: Tensor,
    boxes: Tensor,
    scores: Tensor,
    idxs: Tensor | None,
    iou_threshold: float,
    max_output: int | None,
) -> None:
    out.resize_(run_nms_kernel(cpu.kernels.nms_rotated, out, boxes, scores, idxs, iou_threshold))
