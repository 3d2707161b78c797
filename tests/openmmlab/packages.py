"""Where `make` installs OpenMMLab's packages, and the helpers that shrink their configs."""

import sys
from pathlib import Path

from support.documentation import ROOT
from support.emulation import TORCHVISION

OPENMMLAB = Path(sys.prefix) / "openmmlab"
SEARCH_PATH = [str(OPENMMLAB), str(TORCHVISION), str(ROOT / "benchmarks")]
MMDET3D = Path(sys.prefix) / "mmdet3d"  # with the older MMCV and MMDetection that it demands


def config_file(name, folder=OPENMMLAB):
    (path,) = folder.glob(f"mm*/.mim/configs/{name}.py")
    return path
