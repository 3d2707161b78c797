"""Training steps, for models on the emulated NPU."""

import copy

import pytest
import torch


def assert_gradients_are_the_cpus(model, loss_of):
    """In float32. `loss_of(model, device)` must draw nothing at random."""

    def gradients(device):
        moved = copy.deepcopy(model).to(device)
        loss = loss_of(moved, device)
        loss.backward()
        trained = [(name, p.grad) for name, p in moved.named_parameters() if p.grad is not None]
        return loss.item(), {name: gradient.cpu() for name, gradient in trained}

    (loss, actual), (expected_loss, expected) = gradients("npu"), gradients("cpu")
    assert loss == pytest.approx(expected_loss, rel=1e-3)
    assert actual.keys() == expected.keys()
    # Some gradients are 0 but for rounding, such as those of attention's key bias.
    noise = 1e-5 * max(gradient.norm() for gradient in expected.values())
    for name, gradient in expected.items():
        assert (actual[name] - gradient).norm() <= 0.02 * gradient.norm() + noise, name


def assert_a_mixed_precision_step_learns(model, loss_of, rate=1e-6):
    """AdamW with autocast, loss scaling and clipping, as torch's recipe has them."""
    model = copy.deepcopy(model).npu()
    optimizer = torch.optim.AdamW(model.parameters(), lr=rate)
    scaler = torch.amp.GradScaler("npu", init_scale=16)

    def loss():
        torch.manual_seed(0)  # the same dropout each time
        with torch.autocast("npu", torch.float16):
            return loss_of(model, "npu")

    before = loss()
    scaler.scale(before).backward()
    scaler.unscale_(optimizer)
    torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    scaler.step(optimizer)
    scaler.update()

    assert scaler.get_scale() == 16, "the gradients overflowed"
    with torch.no_grad():
        assert loss().item() < before.item()
