"""sigmoid_focal_loss from Exp and Log. A runtime's own Sigmoid may lose small probabilities."""

import math

import numpy as np

from ascend_ops.onnx.export._nodes import (
    DataType,
    Value,
    axes,
    cast,
    clamp,
    constant,
    op,
    shape_of,
)
from ascend_ops.onnx.export._table import translates
from ascend_ops.sigmoid_focal_loss import class_weights

DOUBLE = DataType.DOUBLE


@translates("ascend_ops::sigmoid_focal_loss", lowest_opset=15)
def _sigmoid_focal_loss(
    inputs: Value, targets: Value, alpha: float, gamma: float, reduction: str
) -> Value:
    dtype = DOUBLE if DOUBLE in (inputs.dtype, targets.dtype) else DataType.FLOAT
    has_labels = targets.dtype == DataType.INT64
    positive = (
        _one_hot(targets, inputs, dtype) if has_labels else cast(targets, targets.dtype, dtype)
    )
    loss = _losses(cast(inputs, inputs.dtype, dtype), positive, alpha, gamma, dtype)
    result = inputs.dtype if has_labels or inputs.dtype == targets.dtype else dtype
    if reduction == "none":
        return cast(loss, dtype, result)
    total = op.ReduceSum(cast(loss, dtype, DOUBLE), keepdims=0)
    if reduction == "mean":
        total = op.Div(total, op.Cast(op.ReduceProd(shape_of(inputs), keepdims=0), to=DOUBLE))
    return cast(total, DOUBLE, result)


def _one_hot(labels: Value, inputs: Value, dtype: DataType) -> Value:
    """Returns one-hot rows. A graph cannot raise, so a bad label gives a row of NaN."""
    last = len(inputs.shape) - 1
    classes = op.Squeeze(shape_of(inputs, [last]), axes(0))
    labels = op.Unsqueeze(labels, axes(last))
    rows = op.Cast(op.Equal(labels, op.Range(constant(0), classes, constant(1))), to=dtype)
    is_known = op.Equal(clamp(labels, constant(0), classes), labels)
    return op.Where(is_known, rows, constant(math.nan, dtype))


def _losses(logit: Value, positive: Value, alpha: float, gamma: float, dtype: DataType) -> Value:
    zero, one = constant(0, dtype), constant(1, dtype)
    negative, is_up = op.Sub(one, positive), op.Greater(logit, zero)
    # Avoid Abs: when a loaded model is trained, the gradient at 0 must follow the same branch.
    size = op.Where(is_up, logit, op.Sub(zero, logit))
    right, wrong = op.Where(is_up, positive, negative), op.Where(is_up, negative, positive)
    odds = op.Exp(op.Sub(zero, size))
    total = op.Add(one, odds)
    rounded_off = op.Sub(odds, op.Sub(total, one))
    log1p = op.Add(op.Log(total), op.Div(rounded_off, total))
    finite = clamp(size, zero, constant(np.finfo(dtype.numpy()).max, dtype))
    entropy = op.Add(log1p, op.Mul(wrong, op.Where(op.Equal(wrong, zero), finite, size)))
    miss = op.Div(op.Add(wrong, op.Mul(right, odds)), total)
    of_negative, of_positive = (constant(weight, dtype) for weight in class_weights(alpha))
    weight = op.Add(op.Mul(negative, of_negative), op.Mul(positive, of_positive))
    return op.Mul(op.Mul(weight, op.Pow(miss, constant(gamma, dtype))), entropy)
