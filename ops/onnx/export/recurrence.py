"""Writes the operator that a loaded RNN, GRU or LSTM calls back as the same ONNX node."""

from typing import Any

from ascend_ops.onnx import recurrence
from ascend_ops.onnx.export._nodes import Value, op
from ascend_ops.onnx.export._table import translates


@translates(recurrence.NAME)
def _recurrence(*arguments: Any) -> tuple[Value, ...]:
    layer = recurrence.Layer(*arguments)
    tensors = [layer.x, layer.w, layer.r, layer.bias, layer.sequence_lens, layer.initial_h]
    options = {}
    if layer.node_type == "LSTM":
        tensors += [layer.initial_c, layer.peepholes]
        options["input_forget"] = int(layer.input_forget)
    elif layer.node_type == "GRU":
        options["linear_before_reset"] = int(layer.linear_before_reset)
    defaults = [recurrence.ACTIVATIONS[name] for name in layer.activations]
    alphas = [a for a, each in zip(layer.alphas, defaults, strict=True) if each.alpha is not None]
    betas = [b for b, each in zip(layer.betas, defaults, strict=True) if each.beta is not None]
    results = getattr(op, layer.node_type)(
        *tensors,
        hidden_size=layer.r.shape[2],
        direction=layer.direction,
        activations=list(layer.activations),
        activation_alpha=alphas or None,
        activation_beta=betas or None,
        clip=layer.clip,
        **options,
    )
    return tuple(results)
