"""Shape rules: the one place that says which calls are valid and what they return.

A rule validates its arguments, reading no data and keeping sizes symbolic, and returns
uninitialised outputs. For fake and meta tensors that is the whole operator; on a device, a kernel
then fills them. The rules of the two views return a shape instead.
"""

from ascend_ops.meta.complex import broadcast_shape, complex, ordered_sum
from ascend_ops.meta.multiclass_nms import multiclass_nms
from ascend_ops.meta.nms import nms, padded_nms
from ascend_ops.meta.reshape import reshape_shape, resolve_shape
from ascend_ops.meta.roi import (
    is_channels_last,
    roi_align,
    roi_align_backward,
    roi_align_rotated,
    roi_align_rotated_backward,
    roi_pool,
    roi_pool_backward,
    roi_pool_with_argmax,
)
from ascend_ops.meta.unsqueeze import unsqueeze_axes
from ascend_ops.meta.var_mean import reduced_dims, var_mean, var_mean_backward

__all__ = [
    "broadcast_shape",
    "complex",
    "is_channels_last",
    "multiclass_nms",
    "nms",
    "ordered_sum",
    "padded_nms",
    "reduced_dims",
    "reshape_shape",
    "resolve_shape",
    "roi_align",
    "roi_align_backward",
    "roi_align_rotated",
    "roi_align_rotated_backward",
    "roi_pool",
    "roi_pool_backward",
    "roi_pool_with_argmax",
    "unsqueeze_axes",
    "var_mean",
    "var_mean_backward",
]
