"""What an operator is, apart from how it runs: its schema, shape rule and reference."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from ascend_ops.library import private
from ascend_ops.library.nested import tensors_in
from ascend_ops.library.registration import define
from ascend_ops.library.signature import Call, Signature


class Definition:
    """The part of an `Operator` that its derivatives, vmap rule and routes build on."""

    def __init__(
        self,
        schema: str,
        rule: Callable[..., Any],
        reference: Callable[..., Any],
        fake: Callable[..., Any] | None,
        known_as: Sequence[str] | None,
        refuses: Mapping[str, str] | None,
    ) -> None:
        self.signature = signature = Signature(private.parse_schema(schema))
        self.rule = signature.adapt("the rule", rule)
        self.reference = signature.adapt("the reference", reference)
        self.has_data_dependent_size = fake is not None
        self.fake = signature.adapt("fake", fake or rule)
        self.op = define(schema)
        self.name = self.op.name().partition("::")[2]
        self.known_as = (self.name,) if known_as is None else tuple(known_as)
        self.refuses = dict(refuses or {})

    def __repr__(self) -> str:
        return f"<Operator {self.op.name()}>"

    def dispatch(self, *call: Any) -> Any:
        """Calls `op`, given every argument by position."""
        args, kwargs = self.signature.split(call)
        return self.op(*args, **kwargs)

    def fast_call(self, *args: Any, **kwargs: Any) -> Any:
        """Calls `op`. `Operator` overrides this to skip the dispatcher where it can."""
        return self.op(*args, **kwargs)

    def fill_from_reference(self, out: Any, *call: Any) -> None:
        """Copies the reference's results into `out`, which has the rule's strides and dtypes."""
        for target, value in zip(tensors_in(out), self.reference_like(out, call), strict=True):
            if self.has_data_dependent_size:
                target.resize_(value.shape)
            target.copy_(value)

    def reference_like(self, out: Any, call: Call) -> list[Tensor]:
        """Returns the reference's results, and raises if they do not fit the tensors in `out`."""
        with private.without_autocast():
            results = self.reference(*call)
        values = tensors_in(list(results) if isinstance(results, tuple) else results)
        targets = tensors_in(out)
        if len(values) != len(targets) or not all(map(self._fits, values, targets)):
            gave, wanted = ([f"{t.dtype} {list(t.shape)}" for t in ts] for ts in (values, targets))
            raise RuntimeError(
                f"{self.op.name()}: the reference gave {', '.join(gave) or repr(results)}, "
                f"where the rule allocated {', '.join(wanted)}"
            )
        return values

    def _fits(self, value: Tensor, target: Tensor) -> bool:
        if not torch.can_cast(value.dtype, target.dtype):
            return False
        return (
            value.dim() == target.dim()
            if self.has_data_dependent_size
            else value.shape == target.shape
        )
