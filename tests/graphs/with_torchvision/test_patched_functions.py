"""The patch's paste_masks and sigmoid_focal_loss, beside torchvision's own Python."""

import pickle
import sys
from types import ModuleType

import pytest
import torch

import ascend_ops
from ascend_ops.testing import recorded_kernels
from ascend_ops.testing.table import normal

ascend_ops.patch_torchvision()

from models.tiny_detectors import random_images, tiny_detector  # noqa: E402
from torchvision import ops  # noqa: E402
from torchvision.models.detection import fcos, retinanet, roi_heads, transform  # noqa: E402

THEIR_PASTE = roi_heads.paste_masks_in_image.__wrapped__
THEIR_LOSS = ops.sigmoid_focal_loss.__wrapped__
X, TARGETS = normal(6, 5), normal(6, 5, seed=1).sigmoid()


def operators_run_by(function, *args):
    with recorded_kernels() as ran:
        function(*args)
    return {operator.name for operator, _ in ran}


def with_gradients(function, tensors, *args):
    leaves = [tensor.detach().requires_grad_() for tensor in tensors]
    result = function(*leaves, *args)
    return result, *torch.autograd.grad(result, leaves, normal(*result.shape).to(result.dtype))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
@pytest.mark.parametrize(("size", "padding"), [((28, 28), 1), ((5, 9), 2), ((14, 14), 0)])
def test_paste_masks_gives_torchvisions_values_and_gradients(size, padding, dtype):
    corners = normal(60, 2, 2, seed=2).sigmoid().sort(1).values.flatten(1) * 130 - 20
    boxes = torch.cat([corners, corners.round()]).clamp(0, 90).to(dtype)
    masks = normal(120, 2, *size).sigmoid()
    arguments = [masks], boxes, (torch.tensor(91), 97), padding
    found = with_gradients(transform.paste_masks_in_image, *arguments)
    torch.testing.assert_close(found, with_gradients(THEIR_PASTE, *arguments), rtol=0, atol=3e-5)
    assert operators_run_by(transform.paste_masks_in_image, masks, *arguments[1:]) == {
        "paste_masks"
    }


@pytest.mark.parametrize("settings", [(), (-1, 0.5, "sum"), (1, 0, "mean"), (0.5, -1)])
def test_sigmoid_focal_loss_gives_torchvisions_values_and_gradients(settings):
    found = with_gradients(ops.sigmoid_focal_loss, [X, TARGETS], *settings)
    torch.testing.assert_close(found, with_gradients(THEIR_LOSS, [X, TARGETS], *settings))


def test_sigmoid_focal_loss_trains_a_gamma_that_is_a_tensor():
    def loss(gamma):
        return ops.sigmoid_focal_loss(X, TARGETS, gamma=gamma)

    assert with_gradients(loss, [torch.tensor(2.0)])[1] != 0


def test_the_detectors_reach_paste_masks_and_sigmoid_focal_loss():
    images, truth = random_images(1), {"boxes": torch.tensor([[5.0, 5, 30, 25]])}
    truth["labels"] = torch.tensor([1])
    assert "paste_masks" in operators_run_by(tiny_detector("mask_rcnn"), images)
    for name in ("retinanet", "fcos"):
        model = tiny_detector(name).train()
        assert "sigmoid_focal_loss" in operators_run_by(model, images, [truth])


def test_paste_masks_and_sigmoid_focal_loss_are_restored_in_every_module(monkeypatch):
    user = ModuleType("user")
    user.sigmoid_focal_loss = ops.sigmoid_focal_loss
    monkeypatch.setitem(sys.modules, "user", user)

    def bound():
        losses = {module.sigmoid_focal_loss for module in (ops, retinanet, fcos, user)}
        return {*losses, roi_heads.paste_masks_in_image, transform.paste_masks_in_image}

    ascend_ops.unpatch_torchvision()
    try:
        assert bound() == {THEIR_LOSS, THEIR_PASTE}
    finally:
        ascend_ops.patch_torchvision()
    assert {function.__wrapped__ for function in bound()} == {THEIR_LOSS, THEIR_PASTE}
    assert pickle.loads(pickle.dumps(user.sigmoid_focal_loss)) is ops.sigmoid_focal_loss


class Loss(torch.nn.Module):
    def forward(self, x, targets):
        return retinanet.sigmoid_focal_loss(x, targets, reduction="sum")


def test_what_is_saved_of_sigmoid_focal_loss_is_torchvisions_and_what_is_compiled_is_ours():
    inputs = X, TARGETS
    saved = torch.jit.script(Loss()), torch.jit.trace(Loss(), inputs)
    for module in *saved, torch.export.export(Loss(), inputs).module():
        assert operators_run_by(module, *inputs) == set()
        torch.testing.assert_close(module(*inputs), THEIR_LOSS(*inputs).sum())
    compiled = torch.compile(Loss(), backend="eager", fullgraph=True)
    assert operators_run_by(compiled, *inputs) == {"sigmoid_focal_loss"}


def test_paste_masks_can_be_scripted_and_compiled():
    def paste(masks, boxes):
        return transform.paste_masks_in_image(masks, boxes, (9, 8))

    inputs = normal(2, 1, 4, 4), torch.tensor([[1.0, 1, 6, 7], [0, 2, 3, 4]])
    for function in torch.jit.script(paste), torch.compile(paste, backend="eager", fullgraph=True):
        torch.testing.assert_close(function(*inputs), THEIR_PASTE(*inputs, (9, 8)))
