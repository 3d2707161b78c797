"""Models of MMDetection3D, from its own configs, on the NPU against the CPU."""

import copy
import importlib
import sys
from operator import attrgetter
from types import ModuleType

import numpy as np
import openmmlab_models as small
import openmmlab_scenes as scenes
import pytest
import torch
from mmdet3d.models.data_preprocessors.voxelize import dynamic_scatter_3d
from models.training import assert_gradients_are_the_cpus
from openmmlab import formulas
from openmmlab.packages import MMDET3D, config_file
from support.documentation import blocks

from ascend_ops.patches.mmcv._patch import _replacements
from ascend_ops.testing import recorded_kernels

pytestmark = pytest.mark.slow

# With the operators that each must reach.
DETECTORS = {
    "pointpillars/pointpillars_hv_secfpn_8xb6-160e_kitti-3d-3class": {"voxelize", "nms_rotated"},
    "centerpoint/centerpoint_voxel01_second_secfpn_8xb4-cyclic-20e_nus-3d": {"sparse_product"},
    "dynamic_voxelization/second_dv_secfpn_8xb6-80e_kitti-3d-car": {"scatter_rows"},
    "sassd/sassd_8xb6-80e_kitti-3d-3class": {"sparse_product"},
}


@pytest.fixture(scope="module", params=DETECTORS, ids=lambda name: name.split("/")[0])
def detector(request):
    config = scenes.small_config(config_file(request.param, MMDET3D))
    model, data = small.build(config), scenes.batch(config, side=64, points=300)
    # With its first statistics, a batch norm lets the scores fade until they tie.
    for layer in model.modules():
        if hasattr(layer, "running_mean"):
            layer.momentum = 1.0
    with torch.no_grad():
        small.losses(model, data)
    return model, data, DETECTORS[request.param]


def test_predictions(detector):
    model, data, operators = detector
    with recorded_kernels() as kernels:
        found = small.predictions(copy.deepcopy(model).to("npu"), data)
    assert operators <= {operator.name for operator, _ in kernels}
    for actual, expected in zip(found, small.predictions(model, data), strict=True):
        actual, expected = (
            (boxes.bboxes_3d.tensor, boxes.scores_3d, boxes.labels_3d)
            for boxes in (actual.pred_instances_3d, expected.pred_instances_3d)
        )
        assert len(expected[0]) > 0 and actual[0].is_npu
        torch.testing.assert_close(actual, expected, rtol=1e-3, atol=1e-3, check_device=False)


def test_gradients(detector):
    model, data, _ = detector
    assert_gradients_are_the_cpus(model, lambda model, _: small.losses(model, data)["loss"])


@pytest.mark.parametrize("device", ["cpu", "npu"])
def test_its_own_scatter_gives_each_points_voxel(device):
    cells = torch.tensor([[1, 0, 0], [0, -1, 0], [0, 2, 3], [1, 0, 0]], device=device).int()
    results = dynamic_scatter_3d(torch.arange(4.0, device=device)[:, None], cells, "mean", True)
    expected = [[[2], [1.5]], [[0, 2, 3], [1, 0, 0]], [1, -1, 0, 1]]
    assert [tensor.tolist() for tensor in results] == expected


def test_every_replaced_name_exists():
    """The patch passes over a name that a release lacks, and so over a misspelt one."""
    for module, replacements in _replacements.items():
        if module.startswith(("mmcv.", "mmdet3d.models.")):
            for name, *_ in replacements:
                assert callable(attrgetter(name)(importlib.import_module(module)))


@pytest.fixture
def kitti(monkeypatch):
    """Without its package's other metrics, which import the datasets' own libraries."""
    for name in ("mmdet3d.evaluation", "mmdet3d.evaluation.functional"):
        package = ModuleType(name)
        package.__path__ = [str(MMDET3D.joinpath(*name.split(".")))]
        monkeypatch.setitem(sys.modules, name, package)
    return importlib.import_module("mmdet3d.evaluation.functional.kitti_utils.eval")


def test_the_overlaps_of_kittis_metric(kitti):
    # In a camera's frame: the middle of the bottom, then length, height, width and the yaw.
    boxes = np.array([[0, 2, 9, 4, 2, 1.5, 0.5], [0.7, 1.5, 8.6, 3, 1, 2, 0.9]])
    rows = boxes[:, [0, 2, 3, 5, 6]]
    first, second = (formulas.rectangle(*row[:4], -row[4]) for row in rows)
    shared = (first & second).area
    for criterion, whole in enumerate([(first | second).area, second.area, first.area, 1], -1):
        overlap = kitti.bev_box_overlap(rows[:1], rows[1:], criterion)
        assert overlap.item() == pytest.approx(shared / whole, rel=1e-5)
    iou = kitti.d3_box_overlap(boxes[:1], boxes[1:]).item()
    assert iou == pytest.approx(shared / (12 + 6 - shared), rel=1e-5)


def test_the_page_of_docs():
    _, program = blocks("python", "docs/openmmlab.md")
    exec(program, {})
