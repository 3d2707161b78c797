"""Builds csrc/npu against the installed torch_npu on first use, and loads it."""

import importlib
import importlib.resources
import threading
import warnings
from pathlib import Path

import torch

_LIBRARY = "libascend_ops_npu.so"

_loading = threading.Lock()
_outcome: list[str | None] = []


def build() -> Path:
    """Build the launcher unless it is cached, and return its path. Needs no card."""
    from ascend_builder import (
        BuildError,
        Compiler,
        Installation,
        Source,
        cached,
        find_package,
        read_sources,
    )

    host, plugin = find_package("torch"), find_package("torch_npu")
    assert host is not None
    if plugin is None:
        raise ModuleNotFoundError(
            f"the NPU kernels need torch_npu: pip install 'torch-npu=={host.minor}.*'",
            name="torch_npu",
        )
    installation = Installation(host, plugin)
    root = Path(str(importlib.resources.files("ascend_ops.npu_sources"))).resolve()
    sources = [Source.joined(read_sources([root]), root)]

    def link(folder: Path) -> None:
        compiler = Compiler(installation, "-O1")
        objects = compiler.compile(sources)
        compiler.link(folder / _LIBRARY, *objects, "-ltorch_npu", "-ltorch_cpu", "-lc10")

    inputs = installation.identity(), sources, Path(__file__).read_bytes()
    try:
        return cached("launcher", inputs, link) / _LIBRARY
    except (BuildError, OSError) as error:
        raise BuildError(f"could not build the NPU launcher: {error}") from None


def load() -> str | None:
    """Load the launcher.

    Return None, or the reason for a failure. A process tries and warns once.
    """
    with _loading:
        if not _outcome:
            try:
                importlib.import_module("torch_npu")
                torch.ops.load_library(build())
            except (ImportError, OSError, RuntimeError) as error:
                _outcome.append(str(error).splitlines()[0].rstrip(":"))
                if not isinstance(error, ImportError):  # without torch_npu, nothing is lost
                    warnings.warn(
                        "ascend_ops cannot make aclnn calls, so its operators take their other "
                        f"routes: {error.__cause__ or error}",
                        RuntimeWarning,
                        stacklevel=2,
                    )
            else:
                _outcome.append(None)
        return _outcome[0]
