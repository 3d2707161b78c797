"""RNN, GRU and LSTM: their attributes, layouts and shapes. The loop is in ``recurrence.py``."""

from collections.abc import Sequence
from functools import partial
from typing import Annotated, Literal

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import guard_or_false

from ascend_ops.onnx import recurrence
from ascend_ops.onnx.recurrence import ACTIVATIONS
from ascend_ops.onnx.signature import Constraint, Converter, Flag, OptionalNoGradTensor

_GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
_DEFAULT_ACTIVATIONS = {
    "RNN": ("Tanh",),
    "GRU": ("Sigmoid", "Tanh"),
    "LSTM": ("Sigmoid", "Tanh", "Tanh"),
}
_SPELLINGS = {name.lower(): name for name in ACTIVATIONS}  # exporters differ in case

Activations = Annotated[
    Sequence[str],
    Constraint(
        f"among {list(ACTIVATIONS)}", lambda names: all(n.lower() in _SPELLINGS for n in names)
    ),
]


def _recurrent(
    node_type: str,
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Tensor | None = None,
    sequence_lens: OptionalNoGradTensor = None,
    initial_h: Tensor | None = None,
    initial_c: Tensor | None = None,
    peepholes: Tensor | None = None,
    *,
    hidden_size: int | None = None,
    direction: Literal["forward", "reverse", "bidirectional"] = "forward",
    layout: Flag = 0,
    activations: Activations = (),
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    clip: Annotated[float | None, Constraint("positive", lambda clip: clip > 0)] = None,
    linear_before_reset: int = 0,
    input_forget: Flag = 0,
) -> tuple[Tensor, ...]:
    """Runs an RNN, GRU or LSTM node.

    ONNX's checker has already rejected inputs and attributes that belong to another of the three
    types.
    """
    if x.dim() != 3 or r.dim() != 3:
        raise ValueError(
            f"{node_type}: X and R must have 3 dimensions, got {list(x.shape)} and {list(r.shape)}"
        )
    directions, batch = 2 if direction == "bidirectional" else 1, x.shape[1 - layout]
    size = r.shape[2] if hidden_size is None else hidden_size
    rows = _GATES[node_type] * size
    state = [batch, directions, size] if layout else [directions, batch, size]
    _check_shape(node_type, "W", w, [directions, rows, x.shape[2]])
    _check_shape(node_type, "R", r, [directions, rows, size])
    _check_shape(node_type, "B", bias, [directions, 2 * rows])
    _check_shape(node_type, "sequence_lens", sequence_lens, [batch])
    _check_shape(node_type, "initial_h", initial_h, state)
    _check_shape(node_type, "initial_c", initial_c, state)
    _check_shape(node_type, "P", peepholes, [directions, 3 * size])

    if layout:
        x = x.transpose(0, 1)
        initial_h, initial_c = (
            h if h is None else h.transpose(0, 1) for h in (initial_h, initial_c)
        )
    names = _activation_names(node_type, activations, directions)
    alphas = _parameters([ACTIVATIONS[name].alpha for name in names], activation_alpha)
    betas = _parameters([ACTIVATIONS[name].beta for name in names], activation_beta)
    tensors = x, w, r, bias, sequence_lens, initial_h, initial_c, peepholes
    options = clip, bool(linear_before_reset), bool(input_forget)
    # A direct call supports derivatives of any order, and its backward does not rerun the loop.
    run = torch.ops.ascend_ops_onnx.recurrence if torch.compiler.is_compiling() else recurrence.run
    y, *states = run(*tensors, node_type, direction, names, alphas, betas, *options)
    if layout:
        return y.permute(2, 0, 1, 3), *[final.transpose(0, 1) for final in states]
    return y, *states


def _check_shape(node_type: str, name: str, tensor: Tensor | None, shape: list[int]) -> None:
    if tensor is not None and (
        tensor.dim() != len(shape)
        or any(guard_or_false(n != m) for n, m in zip(tensor.shape, shape, strict=True))
    ):
        raise ValueError(f"{node_type}: {name} must have shape {shape}, got {list(tensor.shape)}")


def _activation_names(node_type: str, given: Sequence[str], directions: int) -> list[str]:
    defaults = _DEFAULT_ACTIVATIONS[node_type] * directions
    if node_type == "RNN" and len(given) == 2:  # ONNX's own default has two, for any direction
        given = given[:directions]
    if given and len(given) != len(defaults):
        raise ValueError(
            f"{node_type}: activations must hold {len(defaults)} names, got {list(given)}"
        )
    return [_SPELLINGS[name.lower()] for name in given or defaults]


def _parameters(defaults: list[float | None], given: Sequence[float]) -> list[float]:
    """Returns a value for each activation. `given` goes, in order, to those that take a value."""
    values, used = [], 0
    for default in defaults:
        if default is None:
            values.append(0.0)
        else:
            values.append(given[used] if used < len(given) else default)
            used += 1
    return values


CONVERTERS: dict[str, Converter] = {kind: partial(_recurrent, kind) for kind in _GATES}
