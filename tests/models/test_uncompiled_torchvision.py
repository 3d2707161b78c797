"""patch_torchvision beside the CPU build of torch, where torchvision's compiled part fails."""

import os
import subprocess
import sys

import pytest
from models.releases import install_into
from support.emulation import TORCHVISION
from support.garbage import STARTUP

BEFORE = {
    "nothing": "",
    "a failed import": """
with pytest.raises(RuntimeError, match="torchvision::nms does not exist"):
    import torchvision
with pytest.raises(ImportError):
    from transformers import DetrForObjectDetection
""",
    "an import with declarations of the user's own": """
for name in ("nms", "qnms"):
    schema = "(Tensor dets, Tensor scores, float iou_threshold) -> Tensor"
    torch.library.define(f"torchvision::{name}", schema)
import torchvision
""",
    "a release without rotated boxes has declared its own": """
from ascend_ops.patches.torchvision import _uncompiled
_uncompiled.SCHEMAS = [schema for schema in _uncompiled.SCHEMAS if "rotated" not in schema]
""",
}

AFTER = """
ascend_ops.patch_torchvision()
from torchvision import ops

ramp = torch.arange(16.0).view(1, 1, 4, 4).requires_grad_()
rois = torch.tensor([[0, 1, 1, 3, 3.0]])
aligned = ops.roi_align(ramp, rois, 2, sampling_ratio=1, aligned=True)
assert aligned.flatten().tolist() == [5, 6, 9, 10]
(aligned.sum() + 2 * ops.roi_pool(ramp, rois, 1).sum()).backward()
assert ramp.grad.flatten().tolist() == [0, 0, 0, 0, 0, 1, 1, 0, 0, 1, 1, 0, 0, 0, 0, 2]

offset, one = torch.zeros(1, 2, 4, 4, requires_grad=True), torch.ones(1, 1, 1, 1)
deformed = ops.deform_conv2d(ramp, offset, one)
assert torch.equal(deformed, ramp)
assert torch.autograd.grad(deformed.sum(), offset)[0][0, :, 0, 0].tolist() == [4, 1]

boxes, scores = torch.tensor([[0, 0, 9, 9], [1, 1, 9, 9.0]]), torch.tensor([0.1, 0.9])
assert ops.nms(boxes, scores, 0.5).tolist() == [1]
assert torch.jit.script(ops.nms)(boxes, scores, 0.5).tolist() == [1]
assert ops.batched_nms(boxes, scores, torch.arange(2), 0.5).tolist() == [1, 0]
turned = torch.tensor([[5, 5, 4, 2, 0], [5, 5, 4, 2, 90.0]])
if "rotated" in CASE:
    assert ops.box_iou(turned[:1], turned, "cxcywhr")[0].tolist() == pytest.approx([1, 1 / 3])

from torchvision.models.detection.transform import paste_masks_in_image

assert ops.sigmoid_focal_loss(torch.tensor(-99.0), torch.tensor(1.0), gamma=0.5) == 24.75
assert paste_masks_in_image(one, boxes[:1] - 20, (2, 2)).count_nonzero() == 0

class Pool(torch.nn.Module):
    def forward(self, x):
        return ops.roi_align(x, rois, 2), ops.roi_pool(x, rois, 2)

if "export" in CASE:
    program = torch.export.export(Pool(), (ramp,)).run_decompositions()
    assert "ascend_ops" not in str(program.graph) and "torchvision.roi_pool" in str(program.graph)
for sensitive in ops.ps_roi_pool, ops.ps_roi_align:
    mean = sensitive(ramp, rois, 1)
    (slopes,) = torch.autograd.grad(mean, ramp)
    assert mean.item() == 7.5 and slopes[0, 0, 1:3, 1:3].tolist() == [[0.25, 0.25]] * 2

pyramid, sides = {"fine": ramp, "coarse": torch.ones(1, 1, 2, 2)}, torch.tensor([[8.0], [32]])
pooler = ops.MultiScaleRoIAlign(list(pyramid), 1, 1, canonical_scale=32)
arguments = pyramid, [sides * torch.tensor([0, 0, 1, 1])], [(32, 32)]
with ascend_ops.testing.recorded_kernels() as ran:
    assert pooler(*arguments).flatten().tolist() == [2.5, 1]
assert [operator.name for operator, _ in ran] == ["multi_scale_roi_align"]
with pytest.raises(NotImplementedError, match="qnms has no kernel.*does not load"):
    torch.ops.torchvision.qnms(boxes, scores, 0.5)

ascend_ops.unpatch_torchvision()
with pytest.raises(NotImplementedError, match="nms has no kernel.*patch_torchvision"):
    ops.nms(boxes, scores, 0.5)
ascend_ops.patch_torchvision()
assert ops.nms(boxes, scores, 0.5).tolist() == [1]
"""


def run(folder, before, case):
    program = f"import ascend_ops, pytest, torch\nCASE = {case!r}\n{before}{AFTER}"
    if "transformers" in program:
        program += "from transformers import DetrForObjectDetection"
    environment = {**os.environ, "PYTHONPATH": f"{folder}{os.pathsep}{STARTUP}"}
    done = subprocess.run(
        [sys.executable, "-c", program], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("before", BEFORE)
def test_the_patch_supplies_the_operators_after(before):
    run(TORCHVISION, BEFORE[before], [] if "without rotated" in before else ["rotated"])


@pytest.mark.slow
@pytest.mark.parametrize("release", ["0.25.0", "0.26.0"])
def test_the_patch_supplies_the_operators_of_an_older_release(release, tmp_path):
    install_into(tmp_path, "--no-deps", f"torchvision=={release}")
    run(tmp_path, "", ["export"])


def test_the_patch_can_be_undone_after_torch_has_cleaned_up_at_exit():
    program = """
import atexit
atexit.register(lambda: ascend_ops.unpatch_torchvision())
import ascend_ops
ascend_ops.patch_torchvision()
"""
    environment = {**os.environ, "PYTHONPATH": str(TORCHVISION)}
    done = subprocess.run(
        [sys.executable, "-c", program], env=environment, capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (0, "")
