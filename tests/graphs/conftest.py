import copy
import functools

import pytest
import torch


@pytest.fixture(autouse=True)
def fresh_compiler_and_seed():
    torch.compiler.reset()
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def torchs_operators_are_listed_once(monkeypatch):
    """A fifth of a small export goes to listing them again for each namespace."""
    from torch._export import utils

    list_them = functools.cache(utils._materialize_cpp_cia_ops)
    monkeypatch.setattr(utils, "_materialize_cpp_cia_ops", list_them)


@pytest.fixture(scope="session", autouse=True)
def torchs_translations_are_read_once():
    """Half of a small export goes to parsing the source of torch's own 500 translations."""
    from torch.onnx._internal.exporter._registration import ONNXRegistry

    read = functools.cache(ONNXRegistry.from_torchlib)

    def from_torchlib(_, *args, **kwargs):
        registry = copy.copy(read(*args, **kwargs))
        registry.functions = {op: list(each) for op, each in registry.functions.items()}
        return registry

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ONNXRegistry, "from_torchlib", classmethod(from_torchlib))
        yield
