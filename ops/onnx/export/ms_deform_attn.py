"""ms_deform_attn as a GridSample for each level, with the heads in its batch."""

from collections.abc import Sequence

from ascend_ops.onnx.export._nodes import (
    Value,
    as_vector,
    cast,
    compute_dtype,
    constant,
    op,
    reshaped,
    shape_of,
    slice_axis,
)
from ascend_ops.onnx.export._table import translates


@translates("ascend_ops::ms_deform_attn", lowest_opset=16)
def _ms_deform_attn(
    value: Value,
    spatial_shapes: Sequence[int | Value],
    sampling_locations: Value,
    attention_weights: Value,
) -> Value:
    dtype = compute_dtype(value)
    images, heads, depth = (shape_of(value, [dim]) for dim in (0, 2, 3))
    queries, points = (shape_of(attention_weights, [dim]) for dim in (1, 4))
    pairs, one = op.Mul(images, heads), constant([1])

    maps = op.Transpose(cast(value, value.dtype, dtype), perm=[0, 2, 3, 1])
    locations = cast(sampling_locations, sampling_locations.dtype, dtype)
    # GridSample does not define the result for a non-finite location, so its weight becomes NaN.
    nan_or_zero = op.ReduceSum(op.Sub(locations, locations), constant([5]), keepdims=0)
    weights = op.Add(cast(attention_weights, attention_weights.dtype, dtype), nan_or_zero)
    weights = op.Transpose(weights, perm=[3, 0, 2, 1, 4])
    near = op.Min(op.Max(locations, constant(-1, dtype)), constant(2, dtype))
    grids = op.Transpose(op.Sub(op.Add(near, near), constant(1, dtype)), perm=[3, 0, 2, 1, 4, 5])

    total, end = op.Expand(constant(0, dtype), op.Concat(pairs, depth, queries, axis=0)), 0
    sizes = list(map(as_vector, spatial_shapes))
    for level, (height, width) in enumerate(zip(sizes[::2], sizes[1::2], strict=True)):
        start, end = end, op.Add(end if level else constant([0]), op.Mul(height, width))
        samples = op.GridSample(
            reshaped(slice_axis(maps, 3, start, end), pairs, depth, height, width),
            reshaped(op.Gather(grids, constant(level)), pairs, queries, points, constant([2])),
        )
        shares = reshaped(op.Gather(weights, constant(level)), pairs, one, queries, points)
        total = op.Add(total, op.ReduceSum(op.Mul(samples, shares), constant([3]), keepdims=0))
    total = reshaped(total, images, op.Mul(heads, depth), queries)
    return cast(op.Transpose(total, perm=[0, 2, 1]), dtype, value.dtype)
