"""Runs Triton-Ascend's kernels. docs/emulator-triton.md describes the two stages.

``toolchain`` stands in for CANN's last compiler and keeps a kernel's IR as its binary. At the first
launch, ``__main__`` translates that into a ``program`` for the C++ in ``machine/``.
"""
