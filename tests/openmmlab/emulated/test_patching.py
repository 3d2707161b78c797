"""What patch_mmcv() reaches, whatever was imported first, and what it leaves alone."""

import os
import pickle
import subprocess
import sys

import mmcv.ops
import pytest
import torch
from mmcv.ops import roi_align as imported_under_another_name
from mmengine.utils.dl_utils import mmcv_full_available
from openmmlab import formulas
from openmmlab.packages import SEARCH_PATH
from support.on_both import normal
from torch.nn import functional as F

import ascend_emulator
import ascend_ops
from ascend_ops.testing import recorded_kernels

RAMP, ROI = torch.arange(16.0).view(1, 1, 4, 4), torch.tensor([[0.0, 1, 1, 3, 3]])


def operators_of(call):
    with recorded_kernels() as kernels:
        result = call()
    return result, [operator.name for operator, _ in kernels]


def test_undoing():
    layer = mmcv.ops.RoIAlign(1)
    ascend_ops.patch_mmcv()  # a second time
    ascend_ops.unpatch_mmcv()
    try:
        assert not mmcv_full_available()
        for call in (
            lambda: layer(RAMP, ROI),
            lambda: imported_under_another_name(RAMP, ROI, 1),
            lambda: mmcv.ops.nms(ROI[:, 1:], ROI[:, 0], 0.5),
        ):
            with pytest.raises(NotImplementedError, match="has been undone"):
                call()
    finally:
        ascend_ops.patch_mmcv()
    assert mmcv_full_available()
    assert layer(RAMP, ROI).item() == imported_under_another_name(RAMP, ROI, 1).item() == 7.5


def test_pickles_name_only_mmcv():
    parts = mmcv.ops.DeformConv2dPack(2, 2, 3), mmcv.ops.roi_align, mmcv.ops.batched_nms
    pickled = pickle.dumps(parts)
    assert b"ascend_ops" not in pickled
    assert pickle.loads(pickled)[1:] == parts[1:]


def test_the_attention_module_runs_ours_once(device):
    layer = mmcv.ops.MultiScaleDeformableAttention(8, 2, 1, 2, batch_first=True).to(device)
    inputs = {
        "query": normal(1, 6, 8),
        "reference_points": normal(1, 6, 1, 2).sigmoid(),
        "spatial_shapes": torch.tensor([[2, 3]]),
        "level_start_index": torch.tensor([0]),
    }
    inputs = {name: tensor.to(device) for name, tensor in inputs.items()}
    _, ran = operators_of(lambda: layer(**inputs).sum().backward())
    assert ran == ["ms_deform_attn", "ms_deform_attn_backward"]


@pytest.mark.parametrize("stats_mode", ["default", "N"])
def test_sync_batch_norm_of_two_equal_ranks(stats_mode, device, monkeypatch):
    monkeypatch.setattr(torch.distributed, "get_world_size", lambda group: 2)
    monkeypatch.setattr(torch.distributed, "all_reduce", lambda values, group: values.mul_(2))
    ours, plain = mmcv.ops.SyncBatchNorm(3, stats_mode=stats_mode), torch.nn.BatchNorm2d(3)
    plain.load_state_dict(ours.state_dict())

    def step(layer, device, ranks):
        x = (normal(2, 3, 4, 5) + 3).to(device).requires_grad_()
        y = layer.to(device)(x.repeat(ranks, 1, 1, 1))
        (y.sin().sum() / ranks).backward()
        results = y[:2], x.grad, layer.weight.grad, layer.bias.grad, *layer.buffers()
        return [tensor.cpu() for tensor in results]

    torch.testing.assert_close(step(ours, device, 1), step(plain, "cpu", 2), rtol=1e-4, atol=1e-4)


@pytest.fixture(scope="module")
def registry():
    ascend_ops.patch_torchvision()  # MMRotate imports it
    import mmrotate.models  # noqa: F401
    from mmrotate.registry import MODELS

    return MODELS


@pytest.mark.slow
def test_mmdetections_focal_loss(registry, device):
    layer = registry.build({"type": "mmdet.FocalLoss", "gamma": 1.5, "loss_weight": 2})
    logits, labels, weights = normal(5, 3), torch.tensor([0, 3, 2, 3, 1]), normal(5).abs()
    given = [tensor.to(device) for tensor in (logits, labels, weights)]
    loss, ran = operators_of(lambda: layer(*given, avg_factor=4))
    expected = formulas.sigmoid_focal_loss(logits, labels, 1.5, 0.25) * weights[:, None]
    assert ran == ["sigmoid_focal_loss"]
    assert loss.item() == pytest.approx(2 * expected.sum().item() / 4, rel=1e-5)
    one_hot = F.one_hot(labels)[:, :3].to(device)
    assert layer(given[0], one_hot, given[2], 4).item() == pytest.approx(loss.item(), rel=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("rotated", [False, True])
def test_extractors_pool_all_levels_at_once(registry, rotated, device):
    # Of levels 1, 0 and 1, and one whose area is negative.
    rois = torch.tensor([[1, 3, 4, 21, 23], [0, 5, 6, 11, 9], [0, 1, 0, 17, 16], [1, 9, 2, 5, 8.0]])
    layer = {"type": "RoIAlign", "sampling_ratio": 2, "output_size": 2}
    kind = "mmdet.SingleRoIExtractor"
    if rotated:
        centres, sides = (rois[:, 1:3] + rois[:, 3:]) / 2, rois[:, 3:] - rois[:, 1:3]
        rois = torch.cat([rois[:, :1], centres, sides, normal(4, 1)], 1)
        layer, kind = (
            {**layer, "type": "RoIAlignRotated", "clockwise": True},
            "mmrotate.RotatedSingleRoIExtractor",
        )
    settings = {"out_channels": 3, "featmap_strides": [2, 4, 8], "finest_scale": 8}
    extractor = registry.build({"type": kind, "roi_layer": layer, **settings})
    maps = [normal(2, 3, side, side) for side in (16, 8, 4)]

    def expected(box, level):
        pooling = maps[level], rois[box : box + 1], (2, 2), 0.5 ** (level + 1), 2
        if rotated:
            return formulas.roi_align_rotated(*pooling, True, True)
        return formulas.roi_align(*pooling, "avg", True)

    given, boxes = [level.to(device, copy=True).requires_grad_() for level in maps], rois.to(device)
    with ascend_emulator.costs() as cost:
        pooled, ran = operators_of(lambda: extractor(given, boxes))
    assert ran == ["multi_scale_roi_align"] and cost.waits <= 1
    rows = [expected(0, 1), expected(1, 0), expected(2, 1), torch.zeros(1, 3, 2, 2)]
    torch.testing.assert_close(pooled.cpu(), torch.cat(rows))
    assert not torch.autograd.grad(pooled.sum(), given)[2].any()  # DDP needs one for each level


def run_without_an_npu(program):
    variables = {**os.environ, "PYTHONPATH": os.pathsep.join(SEARCH_PATH)}
    done = subprocess.run(
        [sys.executable, "-c", program], env=variables, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


@pytest.mark.slow
def test_after_an_import_that_failed():
    run_without_an_npu("""
import pytest, torch, ascend_ops
with pytest.raises(ImportError, match="mmcv._ext"):
    import mmdet.models
ascend_ops.patch_mmcv()
from mmdet.models import FocalLoss, dense_heads
from mmcv.cnn.bricks.transformer import MultiScaleDeformableAttention
dense_heads.FeatureAdaption(4, 4)  # whose file had made a placeholder of DeformConv2d
assert FocalLoss()(torch.tensor([[17.0]]), torch.tensor([1])).item() == pytest.approx(12.75)
""")


@pytest.mark.slow
def test_beside_a_compiled_mmcv_that_is_imported_first():
    run_without_an_npu("""
import sys, torch, ascend_ops
from unittest import mock
sys.modules["mmcv._ext"] = compiled = mock.Mock()
from mmcv.ops import border_align, roi_align
from mmdet.models import FocalLoss
theirs = [roi_align, FocalLoss.forward]
ramp, roi = torch.arange(16.0).view(1, 1, 4, 4), torch.tensor([[0.0, 1, 1, 3, 3]])

ascend_ops.patch_mmcv()
assert roi_align(ramp, roi, 1).item() == 7.5 and not compiled.method_calls
assert FocalLoss.forward is not theirs[1]
roi_align(ramp.to("meta"), roi.to("meta"), 1)  # as for CUDA
border_align(torch.ones(1, 4, 1, 1), torch.ones(1, 1, 4), 1)
assert [call[0] for call in compiled.method_calls] == ["roi_align_forward", "border_align_forward"]

ascend_ops.unpatch_mmcv()
assert [roi_align, FocalLoss.forward] == theirs and sys.modules["mmcv._ext"] is compiled
""")
