"""What the time of our operators depends on, where the sizes of their tensors do not tell."""

import math
from collections.abc import Sequence

from torch import Tensor

from ascend_ops import meta
from ascend_ops.meta.multi_scale_roi_align import per_level
from ascend_ops.meta.roi import is_rotated
from ascend_ops.multi_scale_roi_align import MULTI_SCALE_ROI_ALIGN, MULTI_SCALE_ROI_ALIGN_BACKWARD
from ascend_ops.multiclass_nms import MULTICLASS_NMS
from ascend_ops.nms import NMS, PADDED_NMS
from ascend_ops.nms_rotated import NMS_ROTATED
from ascend_ops.roi_align import ROI_ALIGN, ROI_ALIGN_BACKWARD
from ascend_ops.roi_align_rotated import ROI_ALIGN_ROTATED, ROI_ALIGN_ROTATED_BACKWARD
from ascend_ops.roi_pool import ROI_POOL, ROI_POOL_BACKWARD, ROI_POOL_WITH_ARGMAX
from ascend_ops.tuning.kinds import work_of
from ascend_ops.var_mean import VAR_MEAN


def _pooling(map_size: Sequence[int], boxes: Tensor, bins: Sequence[int]) -> tuple[int, ...]:
    images, channels, height, width = map_size
    return len(boxes), channels, images * height * width, math.prod(bins)


@work_of(ROI_ALIGN)
@work_of(ROI_ALIGN_ROTATED)
@work_of(ROI_POOL)
@work_of(ROI_POOL_WITH_ARGMAX)
def _forward(input: Tensor, boxes: Tensor, output_size: Sequence[int]) -> tuple[int, ...]:
    return _pooling(input.shape, boxes, output_size)


@work_of(ROI_ALIGN_BACKWARD)
@work_of(ROI_ALIGN_ROTATED_BACKWARD)
@work_of(ROI_POOL_BACKWARD)
def _backward(grad: Tensor, boxes: Tensor, input_size: Sequence[int]) -> tuple[int, ...]:
    return _pooling(input_size, boxes, grad.shape[2:])


def _pyramid(sizes: Sequence[Sequence[int]], boxes: Tensor, bins: Sequence[int]) -> tuple[int, ...]:
    """Returns the measures for a feature pyramid.

    The last one keeps calls with rotated boxes far from calls with upright boxes.
    """
    count, channels, _, bin_count = _pooling(sizes[0], boxes, bins)
    pixels = sum(images * height * width for images, _, height, width in sizes)
    return count, channels, pixels, bin_count, 2**20 * is_rotated(boxes)


@work_of(MULTI_SCALE_ROI_ALIGN)
def _pyramid_forward(
    features: Sequence[Tensor], boxes: Tensor, output_size: Sequence[int]
) -> tuple[int, ...]:
    return _pyramid([each.shape for each in features], boxes, output_size)


@work_of(MULTI_SCALE_ROI_ALIGN_BACKWARD)
def _pyramid_backward(grad: Tensor, boxes: Tensor, input_sizes: Sequence[int]) -> tuple[int, ...]:
    return _pyramid(per_level(input_sizes, 4), boxes, grad.shape[2:])


@work_of(NMS)
@work_of(NMS_ROTATED)
def _suppression(boxes: Tensor, max_output: int | None) -> tuple[int, ...]:
    return len(boxes), len(boxes) if max_output is None else min(max_output, len(boxes))


@work_of(PADDED_NMS)
def _padded_suppression(scores: Tensor, max_output: int) -> tuple[int, ...]:
    """Returns the number of images, the boxes per image, and how many of them can be kept."""
    return math.prod(scores.shape[:-1]), scores.shape[-1], min(max_output, scores.shape[-1])


@work_of(MULTICLASS_NMS)
def _multiclass_suppression(scores: Tensor, max_output: int) -> tuple[int, ...]:
    images, rows, classes = scores.shape
    return images, rows * classes, min(max_output, rows * classes)


@work_of(VAR_MEAN)
def _reduction(input: Tensor, dim: Sequence[int]) -> tuple[int, ...]:
    """Returns the number of results, the terms per result, and the smallest reduced stride."""
    reduced = meta.reduced_dims(input.dim(), dim)
    terms = math.prod(input.shape[d] for d in reduced)
    stride = min((input.stride(d) for d in reduced), default=1)
    return input.numel() // max(terms, 1), terms, stride
