"""The aclnn calls that the kernels make. Each fills its first arguments."""

import functools
from types import SimpleNamespace
from typing import Any

from ascend_ops.library.aclnn import Aclnn


@functools.cache
def aclnn() -> Any:
    complex = Aclnn("aclnnComplex", "Tensor real, Tensor imag, Tensor out")
    var_mean = Aclnn("aclnnVarMean", "Tensor x, int[] dims, int64 c, bool k, Tensor v, Tensor m")
    rest = "int64 height, int64 width, float scale, int64 ratio, bool aligned, Tensor(NCHW) out"
    forward = Aclnn("aclnnRoiAlignV2", f"Tensor(NCHW) input, Tensor boxes, {rest}")
    backward = Aclnn("aclnnRoiAlignV2Backward", f"Tensor(NCHW) grad, Tensor boxes, int[] s, {rest}")
    return SimpleNamespace(
        complex=lambda out, *parts: complex(*parts, out),
        var_mean=lambda variance, mean, *given: var_mean(*given, variance, mean),
        roi_align=lambda out, x, boxes, *how: forward(x, boxes, *out.shape[2:], *how, out),
        roi_align_backward=lambda out, grad, boxes, *how: backward(
            grad, boxes, out.shape, *grad.shape[2:], *how, out
        ),
    )
