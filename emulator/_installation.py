"""Finds torch and torch_npu without importing them, which cannot work before the build."""

import importlib.util
import runpy
from pathlib import Path
from typing import NamedTuple


class EmulatorError(Exception):
    """Why the emulator cannot start."""


class Package(NamedTuple):
    folder: Path
    version: str


class Installation(NamedTuple):
    torch: Package
    torch_npu: Package


def find_installation() -> Installation:
    """Return the two packages, or raise an error that says what to install."""
    torch = _find("torch")
    if torch is None:
        raise EmulatorError(f"torch is not installed. {_advice('2.13')}")
    advice = _advice(_minor(torch))
    if any((torch.folder / "lib" / f"libtorch_{gpu}.so").exists() for gpu in ("cuda", "hip")):
        raise EmulatorError(
            f"torch {torch.version} is a CUDA or ROCm build, and torch_npu needs the CPU build. "
            + advice
        )
    torch_npu = _find("torch_npu")
    if torch_npu is None:
        raise EmulatorError(f"torch_npu is not installed. {advice}")
    if _minor(torch_npu) != _minor(torch):
        raise EmulatorError(
            f"torch_npu {torch_npu.version} is not for torch {torch.version}. {advice}"
        )
    return Installation(torch, torch_npu)


def _find(name: str) -> Package | None:
    spec = importlib.util.find_spec(name)
    if spec is None or spec.origin is None:
        return None
    folder = Path(spec.origin).parent.resolve()
    return Package(folder, runpy.run_path(str(folder / "version.py"))["__version__"])


def _minor(package: Package) -> str:
    return ".".join(package.version.split(".")[:2])


def _advice(minor: str) -> str:
    return (
        f"Install the CPU build of torch {minor} (see pytorch.org) and the torch_npu that goes "
        f"with it: pip install 'torch-npu=={minor}.*'"
    )
