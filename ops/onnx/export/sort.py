"""A stable sort, which torch cannot translate. Exported static detectors contain one."""

from ascend_ops.onnx.export._nodes import Value, op, shape_of
from ascend_ops.onnx.export._table import translates


@translates("aten::sort.stable")
def _stable_sort(
    x: Value, stable: bool | None = None, dim: int = -1, descending: bool = False
) -> tuple[Value, Value]:
    """TopK is stable by definition. As in torch's own sort, the runtime decides where NaN goes."""
    if len(x.shape) == 0:
        return op.Identity(x), op.Constant(value_int=0)
    axis = dim % len(x.shape)
    values, indices = op.TopK(x, shape_of(x, [axis]), axis=axis, largest=descending)
    return values, indices
