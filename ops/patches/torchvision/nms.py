"""torchvision's nms and batched_nms."""

import math
from collections.abc import Callable
from contextlib import ExitStack

import torch
from torch import Tensor

from ascend_ops.library.private import override_fake, scoped_library
from ascend_ops.meta.checks import FLOATS, REALS, known
from ascend_ops.nms import NMS
from ascend_ops.patches.patch import replace_attribute
from ascend_ops.patches.torchvision._functions import export_test
from ascend_ops.patches.torchvision._patch import PATCH, replaces

BatchedNms = Callable[[Tensor, Tensor, Tensor, float], Tensor]


@replaces("nms")
def _nms(boxes: Tensor, scores: Tensor, threshold: float) -> Tensor:
    return NMS.op(boxes, scores, None, _comparable(threshold))


@PATCH.step
def _allow_any_count(undo: ExitStack) -> None:
    """Replaces torchvision's shape rule, which asserts that at least two boxes are kept."""

    def fake(boxes: Tensor, scores: Tensor, threshold: float) -> Tensor:
        return NMS.fake(boxes, scores, None, _comparable(threshold), None)

    library = undo.enter_context(scoped_library("torchvision", "IMPL"))
    undo.callback(override_fake(library, "torchvision::nms", fake))


@PATCH.step
def _replace_batched_nms(undo: ExitStack) -> None:
    """Replaces the two functions that batched_nms looks up at each call. It is not an operator."""
    from torchvision.ops import boxes

    by_offsets, by_loop = boxes._batched_nms_coordinate_trick, boxes._batched_nms_vanilla
    for name, ours in (
        ("_batched_nms_coordinate_trick", _batched_nms(by_offsets, by_offsets, _by_wide_offsets)),
        ("_batched_nms_vanilla", _batched_nms(by_loop, by_offsets, by_loop)),
    ):
        replace_attribute(undo, boxes, name, ours)


def _batched_nms(original: BatchedNms, by_offsets: BatchedNms, scripted: BatchedNms) -> BatchedNms:
    is_exporting = export_test()

    def batched_nms(boxes: Tensor, scores: Tensor, idxs: Tensor, iou_threshold: float) -> Tensor:
        # Scripts, traces and exported programs may run in processes that lack our operator.
        if torch.jit.is_scripting():
            if boxes.numel() > 0 and boxes.device.type in ["cpu", "npu"]:
                return scripted(boxes, scores, idxs, iou_threshold)
        elif _is_plain(boxes, scores, idxs):
            if not (torch.jit.is_tracing() or is_exporting()):
                categories = idxs.to(boxes.device, None if idxs.dtype in REALS else torch.uint8)
                return NMS.op(boxes, scores, categories, _comparable(iou_threshold))
            if torch.onnx.is_in_onnx_export():  # ONNX's NMS takes no float64 boxes
                lowest = torch.cat([boxes.flatten(), boxes.new_zeros(1)]).min()
                return by_offsets(boxes - lowest, scores, idxs, iou_threshold)
            return _by_wide_offsets(boxes, scores, idxs, iou_threshold)
        return original(boxes, scores, idxs, iou_threshold)

    return batched_nms


def _by_wide_offsets(boxes: Tensor, scores: Tensor, idxs: Tensor, iou_threshold: float) -> Tensor:
    """Computes our result with one torchvision::nms call, in code that TorchScript accepts.

    The boxes of each category are shifted to a separate region. The shift is done in float64, and
    therefore on the host, so that no box is rounded.
    """
    corners = boxes.cpu()
    categories = idxs.cpu() if idxs.is_floating_point() else idxs.cpu().long()
    if boxes.dtype != torch.float64:
        corners = corners.float()
        if 0 < iou_threshold < 1:
            # Our IoU is rounded to float32, so it exceeds the threshold from halfway to the next
            # float32 number.
            spacing = math.ldexp(1.0, math.frexp(iou_threshold)[1] - 24)
            iou_threshold = (math.floor(iou_threshold / spacing) + 0.5) * spacing
    corners = corners.double()
    if iou_threshold < 0:  # all boxes of a category suppress each other, but no other boxes
        corners, iou_threshold = torch.zeros_like(corners) + corners.new_ones(4).cumsum(0), 0.0

    rank = torch.unique(categories, return_inverse=True)[1]
    reach = torch.cat(
        [corners.nan_to_num(0.0, 0.0, 0.0).abs().flatten(), corners.new_ones(1)]
    ).max()
    moved = corners + (rank * 4 * reach.ceil())[:, None]
    kept = torch.ops.torchvision.nms(moved, scores.cpu().double(), iou_threshold)
    return kept.to(boxes.device)


def _is_plain(boxes: Tensor, scores: Tensor, idxs: Tensor) -> bool:
    """Returns whether our operator takes this call.

    torchvision's own code handles the others, such as empty boxes of any shape, or a single
    category for all boxes.
    """
    return (
        all(isinstance(tensor, Tensor) for tensor in (boxes, scores, idxs))
        and boxes.device.type in ("cpu", "npu")
        and (boxes.dim(), scores.dim(), idxs.dim()) == (2, 1, 1)
        and boxes.dtype in REALS
        and scores.dtype in FLOATS
        and idxs.dtype in (*REALS, torch.bool)
        and scores.device == boxes.device
        and (torch.jit.is_tracing() or _sizes_fit(boxes, scores, idxs))
    )


def _sizes_fit(boxes: Tensor, scores: Tensor, idxs: Tensor) -> bool:
    count = boxes.shape[0]
    faults = count == 0, boxes.shape[1] != 4, scores.shape[0] != count, idxs.shape[0] != count
    return not any(map(known, faults))


def _comparable(threshold: float) -> float:
    """Replaces a NaN threshold with infinity, since no IoU is above either."""
    return math.inf if threshold != threshold else threshold
