"""Registers the operators with optional libraries, once the program has imported those itself."""

import importlib
import sys

_BRIDGES = {
    "torch.distributed.tensor": "ascend_ops.dtensor",
    "torchair._ge_concrete_graph.fx2ge_converter": "ascend_ops.torchair",
}


def load_bridges() -> None:
    """Both libraries run an operator on fake tensors before they look for its rule."""
    for library, bridge in _BRIDGES.items():
        if library in sys.modules and bridge not in sys.modules:
            importlib.import_module(bridge)
