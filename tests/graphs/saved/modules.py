"""The source of `v0.1-modules.pt` and `v0.1-state.pt`: `python modules.py FOLDER` saves them anew.

Users have files like those. If one stops loading, fix the package; do not save it again.
"""

import sys
from pathlib import Path

import torch

import ascend_ops


def model():
    return torch.nn.ModuleDict(
        {
            "scale": torch.nn.Conv2d(1, 1, 1, bias=False),
            "pool": ascend_ops.RoIPool((1, 2), (0.5, 1.0)),
            "align": ascend_ops.RoIAlign(2, 1.0, 1, aligned=True),
        }
    )


if __name__ == "__main__":
    saved = model()
    torch.nn.init.constant_(saved.scale.weight, 2)
    names = [name for name in ascend_ops.__all__ if name.islower() and "patch" not in name]
    functions = [getattr(ascend_ops, name) for name in names]
    torch.save((saved, functions), Path(sys.argv[1]) / "v0.1-modules.pt")
    torch.save(saved.state_dict(), Path(sys.argv[1]) / "v0.1-state.pt")
