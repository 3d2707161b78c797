"""Checks that the installed torch and torch_npu can run on the emulator."""

from ascend_builder import Installation, find_package


class EmulatorError(Exception):
    """Why the emulator cannot start."""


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
    return Installation(torch, torch_npu)


def _advice(minor: str) -> str:
    return (
        f"Install the CPU build of torch {minor} (see pytorch.org) and the torch_npu that goes "
        f"with it: pip install 'torch-npu=={minor}.*'"
    )
