"""A loaded ONNX module on an emulated NPU. `test_onnx_on_npu.py` runs this file."""

import pytest
import torch
from graphs.helpers import onnx_runtime, parse
from graphs.models import detector, detector_inputs
from torch.testing import assert_close

import ascend_emulator
import ascend_ops
from ascend_ops.onnx import load

SHAPE_CHAIN = """(float[n,3,h,w] x) => (float[] y)
    <float[3,1,1] gain={1,-2,3}, int64 zero={0}, int64[1] zeros={0}, int64[1] rest={-1}> {
    scaled = Mul(x, gain)
    shape = Shape(scaled)  count = Gather(shape, zero)  counts = Unsqueeze(count, zeros)
    flat_shape = Concat<axis=0>(counts, rest)  flat = Reshape(scaled, flat_shape)
    divisor = CastLike(count, flat)  y = Div(flat, divisor) }"""


def waits(function, *inputs):
    """The result, and each time that the host waited for the device or copied from it."""
    with ascend_emulator.record() as calls, torch.no_grad():
        result = function(*inputs)
    return result, [
        c["call"] for c in calls if "Synchronize" in c["call"] or c.get("kind") == "d2h"
    ]


@pytest.mark.parametrize("backend", [None, "aot_eager"])
def test_a_shape_chain_never_waits_for_the_device(backend):
    model = parse(SHAPE_CHAIN)
    module = load(model).to("npu")
    if backend:
        module = torch.compile(module, backend=backend, fullgraph=True, dynamic=True)
    for size in [(2, 3, 7, 9), (4, 3, 6, 11)]:
        x = torch.randn(size)
        result, waited = waits(module, x.npu())
        assert result.is_npu and not waited
        assert_close((result.cpu(),), onnx_runtime(model)(x))


def test_the_detector_waits_only_for_roi_pools_boxes():
    inputs = detector_inputs(2, 40, 52, 7)
    image, boxes = (x.npu() for x in inputs)
    results, waited = waits(load(detector(13)).to("npu"), image, boxes)
    assert waited == waits(ascend_ops.roi_pool, image, boxes, 2)[1] != []
    assert_close(tuple(y.cpu() for y in results), onnx_runtime(detector(13))(*inputs))


def test_the_detector_has_the_cpus_gradients():
    image, boxes = detector_inputs(2, 40, 52, 7)
    model, gradients = detector(13), []
    (sigmoid,) = [node for node in model.graph.node if node.op_type == "Sigmoid"]
    sigmoid.op_type = "Relu"  # the emulator has no sigmoid backward
    for device in ("cpu", "npu"):
        module = load(model).to(device)
        sum(y.square().sum() for y in module(image.to(device), boxes)).backward()
        gradients.append([weight.grad.cpu() for weight in module.parameters()])
    assert_close(*gradients, rtol=1e-4, atol=1e-4)
