"""The features by which `tune` tells calls apart, and the distance between two calls."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from torch import Tensor

from ascend_ops.library.nested import tensors_in
from ascend_ops.library.operator import Function, Operator
from ascend_ops.library.signature import Call

_measures: dict[Operator, Callable[..., Sequence[int]]] = {}


class Kind(NamedTuple):
    """The features of one call of an operator."""

    dtype: str  # of the first tensor
    # Whether the first tensor is contiguous, then whether each argument is None or False.
    flags: tuple[bool, ...]
    work: tuple[int, ...]  # see `work_of`

    def distance(self, other: "Kind") -> tuple[int, float]:
        """Returns how many flags differ, and how far apart the sizes are.

        Each size counts separately, so that a large feature map cannot hide the number of boxes.
        """
        ratios = ((a + 1) / (b + 1) for a, b in zip(self.work, other.work, strict=False))
        unlike = sum(a != b for a, b in zip(self.flags, other.flags, strict=False))
        return unlike, sum(math.log(ratio) ** 2 for ratio in ratios)


def work_of(operator: Operator) -> Callable[[Function], Function]:
    """Decorates a function that returns the integer sizes on which a call's time depends.

    The function receives the arguments that it names, and must not read tensor data. For an
    operator without such a function, the sizes are the numbers of elements in each tensor argument.
    """

    def register(measure: Function) -> Function:
        _measures[operator] = operator.signature.adapt("work_of", measure)
        return measure

    return register


def kind_of(operator: Operator, call: Call) -> Kind:
    first = tensors_in(call)[0]
    flags = first.is_contiguous(), *(value is None or value is False for value in call)
    measure = _measures.get(operator)
    work = measure(*call) if measure else map(_elements, call)
    return Kind(str(first.dtype).removeprefix("torch."), flags, tuple(map(int, work)))


def _elements(argument: Any) -> int:
    return sum(map(Tensor.numel, tensors_in(argument)))
