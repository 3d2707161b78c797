"""Checks that the installed torch and torch_npu can run on the emulator."""

import re
from collections.abc import Iterable
from pathlib import Path

from ascend_builder import Installation, find_package


class EmulatorError(Exception):
    """Raised when the emulator cannot start."""


def find_installation() -> Installation:
    """Return the two packages, or raise an error that says what to install."""
    torch = find_package("torch")
    if torch is None:
        raise EmulatorError(f"torch is not installed. {_advice('2.13')}")
    advice = _advice(torch.minor)
    if any((torch.folder / "lib" / f"libtorch_{gpu}.so").exists() for gpu in ("cuda", "hip")):
        raise EmulatorError(
            f"torch {torch.version} is a CUDA or ROCm build, and torch_npu needs the CPU build. "
            + advice
        )
    torch_npu = find_package("torch_npu")
    if torch_npu is None:
        raise EmulatorError(f"torch_npu is not installed. {advice}")
    if torch_npu.minor != torch.minor:
        raise EmulatorError(
            f"torch_npu {torch_npu.version} is not for torch {torch.version}. {advice}"
        )
    ours = _pybind_abi(torch.folder.glob("lib/libtorch_python.so"))
    theirs = _pybind_abi(torch_npu.folder.glob("_C*.so"))
    if ours and theirs and ours != theirs:
        raise EmulatorError(
            f"this build of torch has pybind11's ABI {ours} and torch_npu has {theirs}, so "
            f"importing them would crash. {advice}"
        )
    return Installation(torch, torch_npu)


def _pybind_abi(libraries: Iterable[Path]) -> int | None:
    """Return the pybind11 ABI version. conda-forge builds torch with its own pybind11."""
    pattern = re.compile(rb"__pybind11_internals_v(\d+)")
    for library in libraries:
        if found := pattern.search(library.read_bytes()):
            return int(found[1])
    return None


def _advice(minor: str) -> str:
    return (
        f"Install the CPU build of torch {minor} (see pytorch.org) and the torch_npu that goes "
        f"with it: pip install 'torch-npu=={minor}.*'"
    )
