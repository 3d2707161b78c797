"""The module that holds a loaded graph's tensors. Pickles name this class, so it stays here."""

from typing import Any

import torch
from torch import Tensor

from ascend_ops.onnx import migration, records
from ascend_ops.onnx.interpreter import Interpreter


class OnnxModule(torch.nn.Module):
    """An ONNX graph, as :func:`ascend_ops.onnx.load` returns it."""

    _device_marker: Tensor

    def __init__(
        self,
        program: records.Program,
        stored: dict[str, Tensor],
        from_definitions: dict[str, Tensor],
    ) -> None:
        super().__init__()
        self._interpreter = Interpreter(program)
        tensors = stored | from_definitions
        self._attributes = {name: _identifier(index, name) for index, name in enumerate(tensors)}
        self._stored = tuple(self._attributes.values())
        for name, tensor in tensors.items():
            if isinstance(tensor, torch.nn.Parameter):
                self.register_parameter(self._attributes[name], tensor)
            else:
                # ONNX's definitions change between releases, so their constants are not saved.
                self.register_buffer(self._attributes[name], tensor, persistent=name in stored)
        self.register_buffer("_device_marker", torch.empty(0), persistent=False)

    def initializer(self, name: str) -> Tensor:
        """Returns the parameter or buffer that the file calls ``name``."""
        if name not in self._attributes:
            raise KeyError(f"onnx: the module holds no tensor named {name!r}")
        return getattr(self, self._attributes[name])

    def forward(self, *inputs: Tensor) -> Tensor | tuple[Tensor, ...]:
        # A graph has many small constants, and a module is slow to find its attributes.
        buffers: dict[str, Any] = {} if torch.compiler.is_compiling() else self._buffers
        marker, *stored = [
            buffers[name] if name in buffers else getattr(self, name)
            for name in ("_device_marker", *self._stored)
        ]
        results = self._interpreter.run(inputs, stored, marker.device)
        return results[0] if len(results) == 1 else tuple(results)

    def extra_repr(self) -> str:
        program = self._interpreter.program
        inputs = [declared["name"] for declared in program["inputs"]]
        return f"inputs={inputs}, nodes={len(program['steps'])}"

    def __getstate__(self) -> dict[str, Any]:
        state: dict[str, Any] = super().__getstate__()
        state["program"] = state.pop("_interpreter").program
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = migration.upgrade_module_state(state)
        state["_interpreter"] = Interpreter(state.pop("program"))
        super().__setstate__(state)

    def _load_from_state_dict(
        self, state_dict: dict[str, Any], prefix: str, *args: Any, **kwargs: Any
    ) -> None:
        saved = {
            name: key
            for name, key in self._attributes.items()
            if key not in self._non_persistent_buffers_set
        }
        migration.upgrade_state_dict(state_dict, prefix, saved)
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)


def _identifier(index: int, name: str) -> str:
    """Returns a name that is unique, safe in generated code, and recognisable in a state dict."""
    return f"t{index}_" + "".join(c if c.isascii() and c.isalnum() else "_" for c in name[:80])


migration.define_former_names()
