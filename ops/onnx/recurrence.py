"""The loop over time of ONNX's RNN, GRU and LSTM, and the operators that hide it from compilers.

A traced loop would be unrolled, and tied to one sequence length. As an operator it is one node.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

NAME = "ascend_ops_onnx::recurrence"


class Activation(NamedTuple):
    function: Callable[[Tensor, float, float], Tensor]
    alpha: float | None = None  # the default, or None if the activation takes no alpha
    beta: float | None = None


ACTIVATIONS = {
    "Sigmoid": Activation(lambda x, a, b: x.sigmoid()),
    "Tanh": Activation(lambda x, a, b: x.tanh()),
    "Relu": Activation(lambda x, a, b: x.relu()),
    "Affine": Activation(lambda x, a, b: a * x + b, 1.0, 0.0),
    "LeakyRelu": Activation(lambda x, a, b: F.leaky_relu(x, a), 0.01),
    "ThresholdedRelu": Activation(lambda x, a, b: x.masked_fill(x < a, 0), 1.0),
    "ScaledTanh": Activation(lambda x, a, b: a * (b * x).tanh(), 1.0, 1.0),
    "HardSigmoid": Activation(lambda x, a, b: (a * x + b).clamp(0, 1), 0.2, 0.5),
    "Elu": Activation(lambda x, a, b: F.elu(x, a), 1.0),
    "Softsign": Activation(lambda x, a, b: F.softsign(x)),
    "Softplus": Activation(lambda x, a, b: F.softplus(x, threshold=40)),
}


class Layer(NamedTuple):
    """A node's inputs and attributes with ``layout=0``, in the order of the operator's schema."""

    x: Tensor  # [steps, batch, inputs]
    w: Tensor  # [directions, gates * hidden, inputs]
    r: Tensor  # [directions, gates * hidden, hidden]
    bias: Tensor | None
    sequence_lens: Tensor | None
    initial_h: Tensor | None
    initial_c: Tensor | None
    peepholes: Tensor | None
    node_type: str
    direction: str
    activations: Sequence[str]  # those of the first direction, then of the second
    alphas: Sequence[float]  # one for each activation, as are the betas
    betas: Sequence[float]
    clip: float | None
    linear_before_reset: bool
    input_forget: bool

    def activate(self, which: int, x: Tensor, clipped: bool = True) -> Tensor:
        """Applies ONNX's activation f, g or h (`which` is 0, 1 or 2) to [directions, batch, n]."""
        if clipped and self.clip is not None:
            x = x.clamp(-self.clip, self.clip)
        places = range(which, len(self.activations), len(self.activations) // len(x))
        each = [(self.activations[i], self.alphas[i], self.betas[i]) for i in places]
        parts = [x] if len(set(each)) == 1 else x.split(1)
        results = [
            ACTIVATIONS[name].function(part, alpha, beta)
            for part, (name, alpha, beta) in zip(parts, each, strict=False)
        ]
        return results[0] if len(results) == 1 else torch.cat(results)

    def in_running_order(self, values: Tensor) -> Tensor:
        """Flips the time axis of [steps, directions, ...] values, in the reverse direction only."""
        if self.direction == "bidirectional":
            return torch.stack([values[:, 0], values[:, 1].flip(0)], dim=1)
        return values.flip(0) if self.direction == "reverse" else values


# Each cell takes one step's projected input and the states, as [directions, batch, n].
State = tuple[Tensor, ...]


def _rnn_cell(layer: Layer, projected: Tensor, h: Tensor) -> State:
    return (layer.activate(0, projected + h @ layer.r.mT),)


def _gru_cell(layer: Layer, projected: Tensor, h: Tensor) -> State:
    size = h.shape[2]
    gates, candidate = projected.split([2 * size, size], dim=2)
    gate_weights, candidate_weights = layer.r.mT.split([2 * size, size], dim=2)
    update, reset = layer.activate(0, gates + h @ gate_weights).chunk(2, dim=2)
    recurrent = (h if layer.linear_before_reset else reset * h) @ candidate_weights
    if layer.bias is not None:
        recurrent = recurrent + layer.bias[:, None, 5 * size :]
    if layer.linear_before_reset:
        recurrent = reset * recurrent
    return ((1 - update) * layer.activate(1, candidate + recurrent) + update * h,)


def _lstm_cell(layer: Layer, projected: Tensor, h: Tensor, c: Tensor) -> State:
    i, o, f, candidate = (projected + h @ layer.r.mT).chunk(4, dim=2)
    if layer.peepholes is not None:
        into_i, into_o, into_f = layer.peepholes[:, None].chunk(3, dim=2)
        i, f = i + into_i * c, f + into_f * c
    i = layer.activate(0, i)
    f = 1 - i if layer.input_forget else layer.activate(0, f)
    c = f * c + i * layer.activate(1, candidate)
    if layer.peepholes is not None:
        o = o + into_o * c
    return layer.activate(0, o) * layer.activate(2, c, clipped=False), c


_CELLS: dict[str, Callable[..., State]] = {"RNN": _rnn_cell, "GRU": _gru_cell, "LSTM": _lstm_cell}


def run(*arguments: Any) -> list[Tensor]:
    """Returns Y, Y_h and an LSTM's Y_c.

    The arguments are the fields of a `Layer`. 16-bit floats are computed in float32.
    """
    dtype = arguments[0].dtype
    wide = torch.promote_types(dtype, torch.float32)
    layer = Layer._make(a.to(wide) if _is_float(a) else a for a in arguments)
    x, (steps, batch, _), (directions, _, size) = layer.x, layer.x.shape, layer.r.shape
    zeros = x.new_zeros(directions, batch, size)
    initial = [layer.initial_h, layer.initial_c][: 2 if layer.node_type == "LSTM" else 1]
    valid = _valid_steps(layer)
    if not steps:
        return [x.new_zeros(shape, dtype=dtype) for shape in _result_shapes(layer)]
    if valid is not None:
        x = x.where(valid[:, 0], 0)  # so that NaN in the padding reaches no gradient
        valid = layer.in_running_order(valid.expand(-1, directions, -1, -1))

    projected = (x @ layer.w.flatten(0, 1).T).unflatten(2, layer.w.shape[:2])
    if layer.bias is not None:
        of_input, of_state = layer.bias.chunk(2, dim=1)
        if layer.node_type == "GRU":  # its cell adds the last third, maybe inside the reset gate
            of_state = F.pad(of_state[:, : 2 * size], (0, size))
        projected = projected + (of_input + of_state)

    states: State = tuple(zeros if state is None else state for state in initial)
    outputs = []
    for step, inputs in enumerate(layer.in_running_order(projected.transpose(1, 2)).unbind()):
        new = _CELLS[layer.node_type](layer, inputs, *states)
        if valid is not None:
            new = tuple(a.where(valid[step], b) for a, b in zip(new, states, strict=True))
        states = new
        outputs.append(states[0])
    y = torch.stack(outputs)
    if valid is not None:  # as in ONNX Runtime, a sequence of length 0 ends in states of 0
        y, states = y.where(valid, 0), tuple(state.where(valid.any(0), 0) for state in states)
    return [result.to(dtype).contiguous() for result in (layer.in_running_order(y), *states)]


def _is_float(value: Any) -> bool:
    return isinstance(value, Tensor) and value.is_floating_point()


def _valid_steps(layer: Layer) -> Tensor | None:
    """Returns a [steps, 1, batch, 1] mask of the steps within each sequence, or None if all are."""
    if layer.sequence_lens is None:
        return None
    steps, lengths = len(layer.x), layer.sequence_lens.tolist()
    if bad := [length for length in lengths if not 0 <= length <= steps]:
        raise ValueError(f"{layer.node_type}: sequence_lens must be in [0, {steps}], got {bad[0]}")
    if all(length == steps for length in lengths):
        return None
    step = torch.arange(steps, device=layer.x.device)
    return (step[:, None] < layer.sequence_lens.to(layer.x.device))[:, None, :, None]


def _result_shapes(layer: Layer) -> list[tuple[int, ...]]:
    state = layer.r.shape[0], layer.x.shape[1], layer.r.shape[2]
    return [(layer.x.shape[0], *state), *[state] * (2 if layer.node_type == "LSTM" else 1)]


def _fake(*arguments: Any) -> list[Tensor]:
    return [arguments[0].new_empty(shape) for shape in _result_shapes(Layer(*arguments))]


def _gradients(grads: list[Tensor], *arguments: Any) -> list[Tensor]:
    """Returns the gradient of each float tensor.

    It reruns the loop, so the forward saves no intermediate values.
    """

    def of_floats(*floats: Tensor) -> list[Tensor]:
        given = iter(floats)
        return run(*(next(given) if _is_float(each) else each for each in arguments))

    pullback = torch.func.vjp(of_floats, *filter(_is_float, arguments))[1]
    return [grad.clone(memory_format=torch.contiguous_format) for grad in pullback(list(grads))]


def _fake_gradients(grads: list[Tensor], *arguments: Any) -> list[Tensor]:
    return [each.new_empty(each.shape) for each in filter(_is_float, arguments)]


def _save(ctx: Any, inputs: tuple[Any, ...], output: list[Tensor]) -> None:
    first_attribute = Layer._fields.index("node_type")
    ctx.save_for_backward(*inputs[:first_attribute])
    ctx.attributes = inputs[first_attribute:]


def _backward(ctx: Any, grads: list[Tensor]) -> tuple[Tensor | None, ...]:
    arguments = *ctx.saved_tensors, *ctx.attributes
    gradients = iter(torch.ops.ascend_ops_onnx.recurrence_backward(grads, *arguments))
    return tuple(next(gradients) if _is_float(each) else None for each in arguments)


_LAYER = (
    "Tensor x, Tensor w, Tensor r, Tensor? bias, Tensor? sequence_lens, Tensor? initial_h,"
    " Tensor? initial_c, Tensor? peepholes, str node_type, str direction, str[] activations,"
    " float[] alphas, float[] betas, float? clip, bool linear_before_reset, bool input_forget"
)
torch.library.define(NAME, f"({_LAYER}) -> Tensor[]")
torch.library.impl(NAME, "default", run)
torch.library.register_fake(NAME, _fake)
torch.library.register_autograd(NAME, _backward, setup_context=_save)
torch.library.define(f"{NAME}_backward", f"(Tensor[] grads, {_LAYER}) -> Tensor[]")
torch.library.impl(f"{NAME}_backward", "default", _gradients)
torch.library.register_fake(f"{NAME}_backward", _fake_gradients)
