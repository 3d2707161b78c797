"""The errors that a bridge raises for operators that list it in `Operator.refuses`."""

from collections.abc import Callable
from typing import Any, NoReturn

from ascend_ops.library.operator import OPERATORS

# What the user can do instead, by the key in `refuses`.
ADVICE = {
    "onnx": "call it outside the exported model",
    "torchair": "call it outside the compiled function, or use torch.compile's default backend",
    "dtensor": "call it on whole tensors, from full_tensor()",
}


def refusals(bridge: str) -> dict[Any, Callable[..., NoReturn]]:
    """Maps each `torch.ops` overload that refuses `bridge` to a function that raises the error."""

    def raising(message: str) -> Callable[..., NoReturn]:
        def refuse(*args: Any, **kwargs: Any) -> NoReturn:
            raise NotImplementedError(message)

        return refuse

    return {
        operator.op: raising(
            f"{' and '.join(operator.known_as) or operator.name}: {reason}; {ADVICE[bridge]}"
        )
        for operator in OPERATORS.values()
        if (reason := operator.refuses.get(bridge))
    }
