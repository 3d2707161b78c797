"""MultiScaleRoIAlign and the position-sensitive poolings, against torchvision's own kernels."""

import contextlib
import pickle

import pytest
import torch
from torchvision.ops import MultiScaleRoIAlign

import ascend_ops
from ascend_ops.patches.torchvision import _position_sensitive as position_sensitive
from ascend_ops.testing import recorded_kernels
from ascend_ops.testing.rows.roi import random_boxes
from ascend_ops.testing.table import normal

SIZES = [(640, 768)] * 2
SCALES = [1 / 4, 1 / 8, 1 / 16, 1 / 32]


@contextlib.contextmanager
def patched():
    ascend_ops.patch_torchvision()
    try:
        with recorded_kernels() as ran:
            yield ran
    finally:
        ascend_ops.unpatch_torchvision()


def pyramid(dtype=torch.float32):
    maps = (normal(2, 3, 160 >> i, 192 >> i, dtype=dtype, seed=i) for i in range(4))
    return {str(i): each.requires_grad_() for i, each in enumerate(maps)}


def proposals(dtype=torch.float32):
    boxes = torch.cat([random_boxes(60, 1, extent)[:, 1:] for extent in (200, 1200)])
    return [boxes[::3].to(dtype), boxes[1::2].to(dtype)]


def near_thresholds():
    """Squares within 40 units in the last place of each side at which the level changes."""
    sides = torch.tensor([[112.0], [224], [448]]).view(torch.int32) + torch.arange(-40, 40).int()
    return sides.view(torch.float32).view(-1, 1) * torch.tensor([0, 0, 1, 1])


def with_gradients(pool, features, *args):
    out = pool(features, *args)
    seed = normal(*out.shape, dtype=out.dtype)
    return out, torch.autograd.grad(out, list(features.values()), seed, materialize_grads=True)


@pytest.mark.parametrize("ratio", [2, -1])
def test_our_function_agrees_with_torchvisions_module(ratio, cpu_kernel):
    def ours(features, boxes):
        return ascend_ops.multi_scale_roi_align(list(features.values()), boxes, 7, SCALES, ratio)

    theirs = MultiScaleRoIAlign(list("0123"), 7, ratio)
    expected = with_gradients(theirs, pyramid(), proposals(), SIZES)
    assert all(grad.any() for grad in expected[1])
    torch.testing.assert_close(with_gradients(ours, pyramid(), proposals()), expected)


ODD = torch.tensor([[300, 20, 100, 90], [300, 200, 100, 90], [5, 5, 5, 5.0]])
CASES = {
    "ordinary": ("0123", proposals()),
    "near the thresholds": ("0123", [near_thresholds(), near_thresholds()[:0]]),
    "levels without a feature map": ("03", proposals()),
    "inverted and point boxes": ("0123", [ODD, ODD]),
    "fewer lists than images": ("0123", proposals()[:1]),
    "no boxes": ("0123", [ODD[:0], ODD[:0]]),
    "float64": ("123", proposals(torch.float64)),
}


@pytest.mark.parametrize("case", CASES)
def test_the_patched_module_is_one_call_with_torchvisions_results(case):
    names, boxes = CASES[case]
    features = pyramid(boxes[0].dtype)
    features["1"] = features["1"].contiguous(memory_format=torch.channels_last)
    call = MultiScaleRoIAlign(list(names), (3, 2), 2), features, boxes, SIZES
    expected = with_gradients(*call)
    with patched() as ran:
        actual = with_gradients(*call)
    torch.testing.assert_close(actual, expected)
    assert actual[0].is_contiguous()
    assert [op.name for op, _ in ran] == ["multi_scale_roi_align", "multi_scale_roi_align_backward"]
    with recorded_kernels() as ran:
        with_gradients(*call)
    assert not ran


@pytest.mark.parametrize("lowered", ["0123", "12"])
def test_the_patched_module_under_autocast(lowered):
    features = {name: x.bfloat16() if name in lowered else x for name, x in pyramid().items()}
    pooler = torch.autocast("cpu")(MultiScaleRoIAlign(list(features), 3, 2))
    expected = pooler(features, proposals(), SIZES)
    with patched():
        torch.testing.assert_close(pooler(features, proposals(), SIZES), expected)


def test_the_patched_module_compiles_and_what_is_saved_holds_none_of_our_operators():
    class Head(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.pooler = MultiScaleRoIAlign(list("0123"), 3, 2)

        def forward(self, features: dict[str, torch.Tensor], boxes: list[torch.Tensor]):
            return self.pooler(features, boxes, [(640, 768), (640, 768)])

    arguments = {name: x.detach() for name, x in pyramid().items()}, proposals()
    expected = (head := Head())(*arguments)
    with patched() as ran:
        compiled = torch.compile(head, fullgraph=True, dynamic=True, backend="aot_eager")
        torch.testing.assert_close(compiled(*arguments), expected)
        assert [op.name for op, _ in ran] == ["multi_scale_roi_align"]
        scripted, traced = torch.jit.script(Head()), torch.jit.trace(head, arguments, strict=False)
        exported = torch.export.export(head, arguments)
        pickled = pickle.dumps(torch.fx.symbolic_trace(Head()))
    for graph in scripted.inlined_graph, traced.inlined_graph:
        assert "ascend_ops::" not in str(graph)
    assert "ascend_ops" not in str(exported.graph) and b"ascend_ops" not in pickled
    for saved in scripted, traced, exported.module():
        torch.testing.assert_close(saved(*arguments), expected)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(
    ("name", "ratio"), [("ps_roi_pool", ()), ("ps_roi_align", (2,)), ("ps_roi_align", (-1,))]
)
def test_the_position_sensitive_references_agree_with_torchvision(name, ratio, dtype):
    odd = [[0, 30, 9, 4, 20], [1, 8, 8, 8, 20], [1, 90, 90, 99, 99], [1.5, 1, 3, 41, 33]]
    rois = torch.cat([random_boxes(40, 2, 40), torch.tensor(odd)]).to(dtype)
    x, settings = normal(2, 12, 16, 20, dtype=dtype), (0.5, 3, 2, *ratio)
    for boxes in rois, rois[:0]:
        expected = getattr(torch.ops.torchvision, name)(x, boxes, *settings)
        actual = getattr(position_sensitive, name)(x, boxes, *settings)
        torch.testing.assert_close(actual, expected, equal_nan=True)
        assert all(result.is_contiguous() for result in actual)
        back = normal(*actual[0].shape, dtype=dtype), boxes, actual[1], *settings, *x.shape
        torch.testing.assert_close(
            getattr(position_sensitive, f"{name}_backward")(*back),
            getattr(torch.ops.torchvision, f"_{name}_backward")(*back),
        )


def test_the_position_sensitive_references_refuse_bad_calls():
    x, rois = normal(1, 6, 4, 4), torch.tensor([[0, 0, 0, 3, 3.0]])
    with pytest.raises(ValueError, match=r"ps_roi_pool: output_size .*6 channels, got \[2, 2\]"):
        position_sensitive.ps_roi_pool(x, rois, 1.0, 2, 2)
    with pytest.raises(IndexError, match=r"ps_roi_align: boxes\[0, 0\] .*got 1"):
        position_sensitive.ps_roi_align(x, rois + 1, 1.0, 3, 2, 2)
