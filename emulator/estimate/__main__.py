"""Prints the path of a kernel's host build, or the reason it has none. The runtime calls this."""

import importlib.metadata
import json
import os
import shlex
import sys
from pathlib import Path

from ascend_builder import cached, run
from ascend_emulator.estimate import vendor_library
from ascend_emulator.kernels.program import Unmodelled

_HERE = Path(__file__).parent
_MAKERS = "__main__", "instructions", "instrumentation", "linking", "../kernels/source_lines"


def host_build(final: str) -> Path:
    def build(folder: Path) -> None:
        # Import late, so that a cached kernel does not wait for LLVM to load.
        import llvmlite.binding as llvm

        from ascend_emulator.estimate.instrumentation import instrumented
        from ascend_emulator.estimate.linking import host_machine, optimised

        module = llvm.parse_assembly(instrumented(*optimised(final)))
        module.verify()
        (folder / "kernel.o").write_bytes(host_machine(0).emit_object(module))
        compiler = shlex.split(os.environ.get("CXX") or "c++")
        run(*compiler, "-shared", "kernel.o", "-lascendcl", "-o", "kernel.so", folder=folder)
        (folder / "kernel.o").unlink()

    inputs = (
        final,
        importlib.metadata.version("llvmlite"),
        [vendor_library.identity(bitcode) for bitcode in vendor_library.bitcode_files()],
        [(_HERE / f"{name}.py").read_bytes() for name in _MAKERS],
    )
    return cached("replay", inputs, build) / "kernel.so"


if __name__ == "__main__":
    binary = json.loads(Path(sys.argv[1]).read_text())
    try:
        print(host_build(binary["ascend-emulate"]["final"]), end="")
    except Unmodelled as error:
        print(f"the estimator does not model {error}", end="")
        sys.exit(1)
    except importlib.metadata.PackageNotFoundError:
        print("an estimate needs llvmlite: pip install llvmlite", end="")
        sys.exit(1)
