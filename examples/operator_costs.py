"""Estimates what each of our operators would cost on the emulated NPU."""

from typing import Any

from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import ascend_emulator
from ascend_emulator.estimate import COSTS, estimating


class OperatorCosts(TorchDispatchMode):
    """A context manager that appends two lines to `lines` for each ascend_ops operator call."""

    def __init__(self) -> None:
        super().__init__()
        self.lines: list[str] = []

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if op.namespace != "ascend_ops":
            return op(*args, **kwargs or {})
        with estimating(), ascend_emulator.costs() as costs:
            result = op(*args, **kwargs or {})
        least_bytes = sum(
            getattr(leaf, "nbytes", 0) for leaf in tree_leaves((args, kwargs, result))
        )
        self.lines += [
            f"{op.name()}: {_time(costs, least_bytes)}",
            f"  launches {costs.launches}; bytes read and written {costs.traffic:,}, "
            f"to the host {costs.to_host:,}, from the host {costs.to_device:,}",
        ]
        return result


def _rounded(microseconds: float) -> str:
    return f"{microseconds:,.0f}" if microseconds >= 10 else f"{microseconds:.2g}"


def _time(costs: ascend_emulator.Costs, least_bytes: int) -> str:
    if costs.not_estimated:
        return (
            f"no estimate, as {next(filter(None, (c.get('not_estimated') for c in costs.trace)))}"
        )
    floor = f"floor {_rounded(least_bytes / COSTS['memory_bytes_per_us'].usual)} µs"
    others = f"at least {_rounded(costs.lower_bound_us)} µs in aclnn calls"
    if not costs.estimated_us:
        return f"{others}; {floor}"
    spread = f"{costs.estimated_kind_us:,.0f} to {costs.estimated_harsh_us:,.0f}"
    kernels = f"estimated {costs.estimated_us:,.0f} µs ({spread})"
    return f"{kernels}, and {others}; {floor}" if costs.lower_bound_us else f"{kernels}; {floor}"
