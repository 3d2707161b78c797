"""Counts what each of our operators asks of the emulated NPU."""

from typing import Any

from torch.utils._python_dispatch import TorchDispatchMode

import ascend_emulator


class Traffic(TorchDispatchMode):
    """Within its block, `lines` gains a line for each call of an ascend_ops operator."""

    def __init__(self) -> None:
        super().__init__()
        self.lines: list[str] = []

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if op.namespace != "ascend_ops":
            return op(*args, **kwargs or {})
        with ascend_emulator.costs() as costs:
            result = op(*args, **kwargs or {})
        self.lines.append(
            f"{op.name()}: launches {costs.launches}; bytes read and written {costs.traffic:,}, "
            f"to the host {costs.to_host:,}, from the host {costs.to_device:,}"
        )
        return result
