"""Describes which routes each operator has on a chip. Nothing here starts the device."""

import functools
from dataclasses import dataclass

import torch

from ascend_ops.library import Operator
from ascend_ops.library.chips import Chip, current_chip, soc_name
from ascend_ops.library.operator import OPERATORS
from ascend_ops.library.registration import VIEWS
from ascend_ops.npu.fused.launch import CHIPS as FUSED_CHIPS
from ascend_ops.npu.fused.launch import why_no_triton


@dataclass(frozen=True)
class Description:
    """The result of `describe`. Print it for a readable summary.

    Attributes:
        chip: the chip's family, or None if no NPU is usable.
        soc: the chip's full name, or "" if no NPU is usable.
        emulated: whether the emulator is active.
        routes: for each operator, the names of its routes in the order in which they are tried.
        why_unusable: why no NPU is usable, or None if one is.
    """

    chip: Chip | None
    soc: str
    emulated: bool
    routes: dict[str, str]
    why_unusable: str | None = None

    def __str__(self) -> str:
        if self.chip is None:
            return f"No NPU is usable: {self.why_unusable}"
        runtime = "emulated: no Ascend hardware is involved" if self.emulated else "not emulated"
        width = max(map(len, self.routes)) + 2
        lines = [f"  {operator:<{width}}{route}" for operator, route in self.routes.items()]
        if self.chip.name in FUSED_CHIPS and (reason := why_no_triton()):
            lines.append(f"The fused routes decline every call, because {reason}.")
        return "\n".join([f"NPU: {self.chip.name} ({self.soc}), {runtime}", *lines])


def describe() -> Description:
    """Returns this machine's chip, whether it is emulated, and each operator's routes.

    Print the result for a readable summary.
    """
    import ascend_emulator

    if reason := _why_unusable():
        return Description(None, "", False, {}, reason)
    chip = current_chip()
    return Description(chip, soc_name(), ascend_emulator.is_active(), routes_on(chip))


def supports(operator: str, dtype: torch.dtype) -> bool:
    """Returns whether this machine's chip can run `operator` on a first tensor of `dtype`.

    Args:
        operator: a name that `describe()` lists, such as "roi_pool" or "mine::rms_norm".
        dtype: the dtype of the operator's first tensor argument.
    """
    operators = _by_public_name()
    if operator not in operators:
        raise ValueError(f"supports: operator must be one of {list(operators)}, got {operator!r}")
    if not isinstance(dtype, torch.dtype):
        raise TypeError(f"supports: dtype must be a torch.dtype, got {dtype!r}")
    if _why_unusable():
        return False
    found = operators[operator]
    return found is None or any(
        not route.why_not_dtype(current_chip(), dtype) for route in found.routes
    )


def routes_on(chip: Chip) -> dict[str, str]:
    """Returns each operator's routes on `chip`, in the order in which they are tried."""

    def routes(operator: Operator | None) -> str:
        if operator is None:
            return "view"
        return ", ".join(route.name for route in operator.routes if route.is_on(chip)) or "none"

    return {name: routes(operator) for name, operator in _by_public_name().items()}


@functools.cache  # after a failed import of torch_npu, a second one would give another error
def _why_unusable() -> str | None:
    try:
        import torch_npu
    except (ImportError, OSError, RuntimeError) as error:
        if isinstance(error, ModuleNotFoundError) and error.name == "torch_npu":
            return "torch_npu is not installed."
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        return (
            f"torch_npu cannot be imported ({cause}). It needs CANN: source the set_env.sh of "
            "your installation, or run the program under ascend-emulate."
        )
    return None if torch_npu.npu.is_available() else "torch_npu finds no card."


def _by_public_name() -> dict[str, Operator | None]:
    """Returns the operators by their public names. The value is None for a view operator."""
    found: dict[str, Operator | None] = dict.fromkeys(VIEWS)
    for operator in OPERATORS.values():
        for name in operator.known_as:
            found.setdefault(f"{operator.op.namespace}::{name}", operator)
    return {
        name.removeprefix("ascend_ops::").replace("_backward", " backward"): found[name]
        for name in sorted(found)
    }
