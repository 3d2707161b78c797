"""deform_conv2d can be split by image, or by output channel if it has one group."""

from collections.abc import Sequence
from typing import Any

from torch.distributed.tensor import Partial, Placement, Shard

from ascend_ops.dtensor._rules import OPS, WHOLE, Choices, rule

_FIRST, _CHANNEL, _SUM = Shard(0), Shard(1), Partial()


def _given(tensors: Sequence[Any], *placements: Placement) -> list[Any]:
    pairs = zip(tensors, placements, strict=True)
    return [None if tensor is None else placement for tensor, placement in pairs]


@rule(OPS.deform_conv2d.default)
def _forward(input: Any, offset: Any, weight: Any, bias: Any, mask: Any, *_: Any) -> Choices:
    tensors = input, offset, weight, bias, mask
    choices: Choices = [
        ([WHOLE], _given(tensors, *[WHOLE] * 5)),
        ([_FIRST], _given(tensors, _FIRST, _FIRST, WHOLE, WHOLE, _FIRST)),
    ]
    if input.shape[1] == weight.shape[1]:
        choices.append(([_CHANNEL], _given(tensors, WHOLE, WHOLE, _FIRST, _FIRST, WHOLE)))
    return choices


@rule(OPS.deform_conv2d_backward.default)
def _backward(grad: Any, input: Any, offset: Any, weight: Any, mask: Any, *rest: Any) -> Choices:
    tensors = grad, input, offset, weight, mask

    def results(*placements: Placement) -> list[Placement]:
        pairs = zip(rest[-1], placements, strict=True)
        return [placement if wanted else WHOLE for wanted, placement in pairs]

    by_image = _FIRST, _FIRST, WHOLE, _FIRST
    choices: Choices = [
        ([WHOLE] * 4, _given(tensors, *[WHOLE] * 5)),
        (results(_FIRST, _FIRST, _SUM, _FIRST), _given(tensors, _FIRST, *by_image)),
    ]
    if input.shape[1] == weight.shape[1]:
        by_output = _given(tensors, _CHANNEL, WHOLE, WHOLE, _FIRST, WHOLE)
        choices.append((results(_SUM, _SUM, _FIRST, _SUM), by_output))
    return choices
