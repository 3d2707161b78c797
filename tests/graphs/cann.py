"""Runs an ONNX file with the meaning that CANN publishes for its nodes. It is not ATC.

The sources are the ONNX plugins of CANN's ops-cv, ops-nn and ops-math, and Huawei's list of ONNX
operators. Nodes for which those give no other meaning run in ONNX's reference evaluator.
"""

import numpy as np
import onnx
import torch
from graphs.helpers import onnx_runtime, parse
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun

# The types in our graphs that CANN's importer knows up to opset 18. It knows MaxRoiPool and
# RoiAlign too, but they lead to kernels with other answers.
REGISTERED = {
    *("ArgMax", "GatherElements", "GreaterOrEqual", "LessOrEqual", "Neg", "Or", "Sin", "Sqrt"),
    *("Abs", "Add", "And", "Cast", "Ceil", "Clip", "Concat", "Constant", "CumSum", "Div", "Equal"),
    *("Expand", "Floor", "Gather", "Greater", "GridSample", "Identity", "IsNaN", "Less", "MatMul"),
    *("Max", "Min", "Mul", "NonMaxSuppression", "NonZero", "Not", "Pad", "Range", "ReduceMax"),
    *("ReduceProd", "ReduceSum", "Reshape", "ScatterElements", "Shape", "Sign", "Slice", "Split"),
    *("Squeeze", "Sub", "TopK", "Transpose", "Unsqueeze", "Where", "Exp", "Log", "Pow"),
    *("Mod", "Round"),
}


class NonMaxSuppression(OpRun):
    """Every class of every image gets as many rows as the limit, and the unused ones hold -1."""

    op_domain = ""

    def _run(self, boxes, scores, limit, iou, least=None, center_point_box=0):
        least = np.float32(-np.inf) if least is None else least
        model = parse(
            f"""(float[] b, float[] s, int64[] n, float[] i, float[] t) => (int64[] y) {{
            y = NonMaxSuppression<center_point_box={center_point_box}>(b, s, n, i, t) }}"""
        )
        (rows,) = onnx_runtime(model)(*map(torch.tensor, (boxes, scores, limit, iou, least)))
        assert limit.item() <= 700
        padded = np.full((*scores.shape[:2], limit.item(), 3), -1)
        for image, label in np.ndindex(scores.shape[:2]):
            own = rows[(rows[:, 0] == image) & (rows[:, 1] == label)]
            padded[image, label, : len(own)] = own.numpy()
        return (padded.reshape(-1, 3),)


def cann_runtime(model):
    """A ModelProto as a function from tensors to a tuple of tensors."""
    assert model.opset_import[0].version <= 18
    assert {node.op_type for node in model.graph.node} <= REGISTERED
    for node in model.graph.node:
        if node.op_type == "GridSample":  # its plugin knows no defaults
            attributes = {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute}
            assert (attributes["mode"], attributes["padding_mode"]) == (b"bilinear", b"zeros")
    evaluator = ReferenceEvaluator(model, new_ops=[NonMaxSuppression])

    def run(*inputs):
        feed = {v.name: x.detach().numpy() for v, x in zip(model.graph.input, inputs, strict=True)}
        with np.errstate(all="ignore"):
            return tuple(map(torch.tensor, evaluator.run(None, feed)))

    return run
