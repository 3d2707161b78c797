"""Stands in for ``bisheng`` and ``ld.lld``, which turn a kernel's LLVM IR into a card's binary.

Huawei's compiler in the triton-ascend wheel calls them, in a folder that also holds its input.
This starts three times for each kernel, so it runs without the site's packages, and ours too.
"""

import os
import re
import sys
from pathlib import Path


def write_binary(folder: Path, binary: Path, final: Path | None) -> None:
    import json
    import subprocess

    stages = {"final": final.read_text()} if final else {}
    for source in folder.glob("*.ttadapter.mlir"):
        command = "bishengir-opt", "--mlir-print-op-generic", "--mlir-print-local-scope", source
        stages["linalg"] = subprocess.check_output(command, text=True)
    binary.write_text(json.dumps({"ascend-emulate": stages}))


def write_host_library(source: Path, library: Path) -> None:
    """Write the library that tells Triton how much workspace and how many locks a launch needs."""
    constants = re.findall(r"define i\d+ @(\w+)\(\).*\n +ret i\d+ (-?\d+)", source.read_text())
    # Only the profiler needs the task type, and most kernels have no other constant.
    if any("task_type" not in name for name, _ in constants):
        import shlex
        import subprocess

        text = "".join(f"long {name}(void) {{ return {value}L; }}\n" for name, value in constants)
        compiler = shlex.split(os.environ.get("CXX") or "c++")
        command = *compiler, "-xc", "-", "-shared", "-fPIC", "-o", str(library)
        subprocess.run(command, input=text, text=True, check=True)


def main(tool: str, *arguments: str) -> None:
    output = Path(arguments[arguments.index("-o") + 1])
    inputs = [Path(each) for each in arguments if each.endswith((".ll", ".o"))]
    if tool == "ld.lld":
        output.write_bytes(next(each for each in inputs if each.exists()).read_bytes())
    elif "--shared" in arguments:
        write_host_library(inputs[0], output)
    else:
        runs = "--cce-aicore-arch=dav-c220-vec" in arguments and "-enable-mix=true" not in arguments
        write_binary(output.parent, output, inputs[0] if runs else None)


if __name__ == "__main__":
    main(*sys.argv[1:])
