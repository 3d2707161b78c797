"""The fused routes for pyramids and rotated boxes, against the reference on the CPU."""

import math

import pytest
import torch
from support.fused_kernels import assert_lean

from ascend_emulator import costs
from ascend_ops import multi_scale_roi_align, roi_align_rotated
from ascend_ops.npu import use_route
from ascend_ops.npu.fused import pooling
from ascend_ops.testing import normal, recorded_kernels

KINDS = pytest.mark.parametrize("rotated", [False, True], ids=["upright", "rotated"])
SCALES = [1, 0.5, 0.25, 0.125]


@pytest.fixture(autouse=True)
def fused():
    with use_route("fused"), recorded_kernels() as ran:
        yield
    assert "fused" in {route for _, route in ran}


def random_boxes(count, images, size, rotated, seed=0):
    """Some reach beyond the image."""
    values = torch.rand(count, 6, generator=torch.Generator().manual_seed(seed))
    image, centre = (values[:, :1] * images).floor(), values[:, 1:3] * size
    sides, degrees = values[:, 3:5] * size * 0.7, values[:, 5:] * 720 - 360
    if rotated:
        return torch.cat([image, centre, sides, degrees], 1)
    return torch.cat([image, centre - sides / 2, centre + sides / 2], 1)


def pyramid(images, channels, size, levels=4):
    return [normal(images, channels, size >> k, (size >> k) + 3, seed=k) for k in range(levels)]


def placed(tensor, device, channels_last):
    if channels_last:
        return tensor.permute(0, 2, 3, 1).contiguous().to(device).permute(0, 3, 1, 2)
    return tensor.to(device, copy=True)


def on_both(function, maps, boxes, channels_last=True, grad=None):
    """The result and the gradients on the NPU, and on the CPU."""

    def run(device):
        leaves = [placed(each, device, channels_last).requires_grad_() for each in maps]
        pooled = function(leaves, boxes.to(device))
        seed = normal(*pooled.shape, seed=9).to(pooled.dtype) if grad is None else grad
        grads = torch.autograd.grad(pooled, leaves, seed.to(device))
        return [each.detach().cpu() for each in (pooled, *grads)]

    return run("npu"), run("cpu")


def in_turn(bins, ratio=2):
    """Pools the boxes from one feature map after another."""

    def pool(maps, boxes):
        levels = (torch.arange(len(boxes)) % len(maps)).to(boxes.device)
        scales = SCALES[: len(maps)]
        return multi_scale_roi_align(maps, boxes, bins, scales, ratio, True, levels=levels)

    return pool


def rotated_alone(*options):
    return lambda maps, boxes: roi_align_rotated(maps[0], boxes, *options)


@KINDS
@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize(
    ("channels", "dtype"),
    [
        (40, torch.float32),
        pytest.param(70, torch.float16, marks=pytest.mark.slow),
        pytest.param(250, torch.float32, marks=pytest.mark.slow),
    ],
)
def test_multi_scale_roi_align_in_each_layout(rotated, channels_last, channels, dtype):
    maps = [each.to(dtype) for each in pyramid(2, channels, 40)]

    with costs() as used:
        actual, expected = on_both(in_turn(7), maps, random_boxes(7, 2, 40, rotated), channels_last)

    torch.testing.assert_close(actual, expected)
    assert_lean([call for call in used.trace if call.get("kernel") != "copy_near_boxes"])


@KINDS
@pytest.mark.parametrize(("channels_last", "launches"), [(True, (1, 2)), (False, (3, 4))])
def test_multi_scale_roi_align_has_fixed_launches_and_no_wait(rotated, channels_last, launches):
    for images, count, depth in (1, 3, 2), (3, 50, 4):
        maps = pyramid(images, 3, 16, depth)
        maps = [placed(each, "npu", channels_last).requires_grad_() for each in maps]
        boxes = random_boxes(count, images, 16, rotated).npu()
        levels = (torch.arange(count) % depth).npu()

        with costs() as forward:
            pooled = multi_scale_roi_align(maps, boxes, 2, SCALES[:depth], levels=levels)
        with costs() as backward:
            torch.autograd.grad(pooled, maps, pooled)

        assert (forward.launches, backward.launches) == launches
        assert not forward.waits and not backward.waits


@KINDS
def test_multi_scale_roi_align_of_few_boxes_changes_the_layout_only_near_them(rotated):
    maps = [normal(2, 3, 70, 1000), normal(2, 3, 35, 500, seed=1)]
    boxes = torch.tensor(
        [[0, -1.9, -1.9, -1.8, -1.8], [1, 63.6, 30, 65, 33], [1, 999, 69, 990, 60]]
    )
    if rotated:
        boxes = torch.tensor(
            [[0, 0, 0, 3, 2, 10], [1, 64, 30, 30, 1, 80], [1, 999, 69, 1, 16, 45.0]]
        )
    on_npu = [each.npu() for each in maps], boxes.npu()

    with costs() as used:
        in_turn(2)(*on_npu)

    assert used.traffic < maps[0].nbytes / 5
    torch.testing.assert_close(*on_both(in_turn(2), maps, boxes, channels_last=False))


def test_multi_scale_roi_align_takes_a_layout_and_an_offset_for_each_level():
    first, second, third = pyramid(2, 4, 16, 3)
    boxes = random_boxes(9, 2, 16, False)

    def run(device):
        maps = placed(first, device, True), second.to(device), third.to(device)
        return in_turn(3)([each[:, 1:] for each in maps], boxes.to(device)).cpu()

    torch.testing.assert_close(run("npu"), run("cpu"))


@KINDS
def test_multi_scale_roi_align_of_a_bad_level_is_nan_on_the_device(rotated):
    maps = [torch.ones(1, 1, 4, 4).npu().requires_grad_() for _ in range(2)]
    levels = torch.tensor([1, 2, -1, 2**32, 8])
    boxes = torch.tensor([[0, 2, 2, 3, 3, 0.0][: 5 + rotated]] * 5).npu()

    pooled = multi_scale_roi_align(maps, boxes, 1, [1, 1], levels=levels.npu())
    pooled.backward(torch.ones_like(pooled))

    assert pooled.cpu().isnan().flatten().tolist() == [False] + [True] * 4
    assert [each.grad.sum().item() for each in maps] == [0, pytest.approx(1)]
    with pytest.raises(IndexError, match=r"multi_scale_roi_align: levels\[1\] must be"):
        multi_scale_roi_align(maps, boxes, 1, [1, 1], levels=levels)


def test_a_captured_multi_scale_roi_align_replays_on_new_boxes():
    def head(maps, boxes):
        return multi_scale_roi_align(maps, boxes, 2, SCALES, 2, canonical_scale=64)

    maps = pyramid(1, 3, 32)
    static = [each.npu() for each in maps], random_boxes(9, 1, 32, False).npu()
    head(*static)
    with torch.npu.graph(graph := torch.npu.NPUGraph()):
        result = head(*static)

    static[1].copy_(boxes := random_boxes(9, 1, 32, False, seed=1))
    graph.replay()

    torch.testing.assert_close(result.cpu(), head(maps, boxes))


@pytest.mark.parametrize(
    ("bins", "ratio", "box"),
    [
        ((17, 19), 1, [0, 9, 8, 14, 11, 33]),  # several items
        ((2, 3), 7, [0, 9, 8, 14, 11, -100]),  # a bin's rounds span chunks
        ((3, 2), 0, [0, 9, 8, 200, 300, 20]),  # bins longer than the map
        ((3, 2), 0, [0, 90, -50, 200, 300, 200]),
        ((3, 3), 0, [0, 9, 8, 1e30, 1e30, 20]),
        ((2, 2), 0, [0, 9, 8, 0, -3, 20]),
        ((2, 2), 2, [0, 9, 8, 5, -3, 3.3e30]),
        ((2, 2), 2, [0, 9, 8, 5, 3, math.inf]),
    ],
)
def test_roi_align_rotated_past_one_block(bins, ratio, box):
    maps, boxes = [normal(1, 2, 15, 18) + 3], torch.tensor([box], dtype=torch.float32)

    actual, expected = on_both(rotated_alone(bins, 1.0, ratio), maps, boxes)

    torch.testing.assert_close(
        actual, expected, rtol=1e-5, atol=1e-8 + 2e-7 * ratio, equal_nan=True
    )


def test_roi_align_rotated_keeps_a_long_sum_accurate():
    x, box = torch.full((1, 1, 9, 9), 0.1).npu(), torch.tensor([[0, 4, 4, 3, 3, 30.0]]).npu()
    assert roi_align_rotated(x, box, 1, 1.0, 60).item() == pytest.approx(0.1, rel=1e-6)


def test_roi_align_rotated_has_the_cpus_sines_to_the_last_bit():
    """The sample lies 4096 pixels from the centre, where a bit of the sine shows."""
    degrees = torch.arange(-400, 400, 13.7)
    boxes = torch.stack([torch.zeros_like(degrees)] * 5 + [degrees], 1)
    boxes[:, 1], boxes[:, 2] = (
        4 - 4096 * degrees.deg2rad().cos(),
        4 + 4096 * degrees.deg2rad().sin(),
    )
    boxes[:, 3:5] = torch.tensor([4 * 4096, 1])
    x = torch.arange(81.0).view(1, 1, 9, 9)

    actual = roi_align_rotated(x.npu(), boxes.npu(), (1, 2), 1.0, 1).cpu()

    assert actual[..., 1].min() > 30
    torch.testing.assert_close(
        actual, roi_align_rotated(x, boxes, (1, 2), 1.0, 1), rtol=3e-7, atol=0
    )


def test_roi_align_rotated_spreads_inf_and_nan_as_the_cpu_does():
    x, grad = normal(1, 2, 9, 12), normal(8, 2, 4, 4)
    x[0, 0, 0, 0], x[0, 1, 8, 11], x[0, 0, 4, 10], x[0, 1, 3, 3] = [math.inf] * 3 + [math.nan]
    grad[0, 0, 0, 0], grad[1, 1, 3, 3], grad[2, 0, 1, 3] = math.inf, math.inf, math.nan
    whole = torch.tensor([[0, 6, 4.5, 16, 12, 0], [0, 8, 6, 8, 6, 0], [0, 8, 4.5, 8, 8, 0]])
    boxes = torch.cat([whole, random_boxes(5, 1, 12, True)])

    results = on_both(rotated_alone(4, 1.0, 2), [x], boxes, grad=grad)

    torch.testing.assert_close(*results, equal_nan=True)


@KINDS
def test_multi_scale_roi_align_is_repeatable_in_deterministic_mode(rotated, monkeypatch):
    """The emulator runs cores one after another, so their count stands in for their order."""
    maps, boxes = pyramid(2, 3, 16, 2), random_boxes(20, 2, 16, rotated)

    def gradients(cores):
        monkeypatch.setattr(pooling, "core_count", lambda _: cores)
        return [results[1:] for results in on_both(in_turn(3), maps, boxes)]

    torch.use_deterministic_algorithms(True)
    try:
        (first, expected), (second, _) = gradients(3), gradients(7)
    finally:
        torch.use_deterministic_algorithms(False)

    torch.testing.assert_close(first, second, rtol=0, atol=0)
    torch.testing.assert_close(first, expected)
