"""Every Python started under `run` imports this file, so any Python version must parse it."""

import importlib
import os
import sys

# Another environment may lack ascend_ops, or have another release of it.
if sys.prefix == os.environ.get("ASCEND_OPS_RUN_PREFIX"):
    importlib.import_module("ascend_ops_import_hook").install()

# Import the sitecustomize that this file hides. If there is none, Python ignores the error.
sys.path[:] = [folder for folder in sys.path if folder != os.path.dirname(__file__)]
_kept_alive = sys.modules.pop("sitecustomize")
importlib.import_module("sitecustomize")
