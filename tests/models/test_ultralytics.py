"""Ultralytics changes torch when it is imported, so it has a process of its own."""

import os
from pathlib import Path

import pytest
from support.documentation import ROOT
from support.emulation import TORCH_NPU, TORCHVISION, emulate_python


@pytest.mark.slow
def test_yolo_predicts_with_our_nms_and_trains_without_the_network(tmp_path):
    folders = ROOT / "tests", TORCH_NPU, TORCHVISION, TORCHVISION.with_name("ultralytics")

    emulate_python(
        *("-m", "ascend_ops", "run", Path(__file__).with_name("programs") / "yolo.py"),
        cwd=tmp_path,
        PYTHONPATH=os.pathsep.join(map(str, folders)),
        YOLO_OFFLINE="1",  # which also turns its analytics off
        YOLO_AUTOINSTALL="0",
        YOLO_CONFIG_DIR=str(tmp_path),
    )
