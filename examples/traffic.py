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
        with ascend_emulator.record() as calls:
            result = op(*args, **kwargs or {})
        launches = [call["read"] + call["written"] for call in calls if "read" in call]
        to_host, to_device = (
            sum(call["bytes"] for call in calls if call.get("kind") == kind)
            for kind in ("d2h", "h2d")
        )
        self.lines.append(
            f"{op.name()}: {len(launches)} launches read and write {sum(launches):,} bytes; "
            f"{to_host:,} go to the host and {to_device:,} come from it"
        )
        return result
