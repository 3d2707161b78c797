"""Exported graphs give our results in ONNX Runtime, and again when they are loaded back."""

import math

import numpy as np
import pytest
import torch
from graphs.helpers import (
    Call,
    as_tuple,
    check_both_ways,
    export,
    loaded_modules,
    onnx_runtime,
    random_corners,
)
from graphs.samples import hostile_samples, nms_samples, roi_samples

import ascend_ops
from ascend_ops.testing.rows.points_in_boxes import on_edges

EXACT = {"rtol": 0, "atol": 0}


def node_types(model):
    return [node.op_type for node in model.graph.node]


def check_bad_image_indices(model):
    x, boxes = torch.ones(2, 3, 8, 8), torch.tensor([[1.0, 4, 4, 14, 14]] * 6)
    boxes[1:, 0] = torch.tensor([2, -1, 0.5, math.nan, 1e20])
    for run in (onnx_runtime(model), *loaded_modules(model)):
        (pooled,) = as_tuple(run(x, boxes))
        assert pooled[0].allclose(torch.tensor(1.0)) and pooled[1:].isnan().all()


def test_roi_pool_is_one_node_with_our_answer():
    pool, samples = Call(ascend_ops.RoIPool((2, 3), 0.25)), roi_samples()
    model = export(pool, *samples[0])
    assert node_types(model).count("MaxRoiPool") == 1
    check_both_ways(pool, model, samples + hostile_samples(), **EXACT)
    check_bad_image_indices(model)


@pytest.mark.parametrize("optimize", [True, False])
def test_roi_pool_after_a_trainable_layer_with_unequal_scales(optimize):
    model = Call(lambda x, boxes: ascend_ops.roi_pool(model.conv(x), boxes, 3, (0.3, 0.45)))
    model.conv = torch.nn.Conv2d(3, 4, 1)
    samples = roi_samples()
    check_both_ways(model, export(model, *samples[0], optimize=optimize), samples)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("pool", [ascend_ops.roi_pool, ascend_ops.roi_align])
def test_boxes_are_not_rounded_to_a_16_bit_map(pool, dtype):
    def function(x, boxes):  # NumPy has no bfloat16 to feed ONNX Runtime with
        return pool(x.to(dtype), boxes, 1).float()

    # Neither dtype can hold 2051, and the column there is the only one that is not 0.
    x = torch.zeros(2, 2, 2, 2100).index_fill(3, torch.tensor(2051), 8)
    boxes = torch.tensor([[1.0, 2051, 0, 2051, 1]] * 2)
    assert function(x, boxes).unique().tolist() == [8 if pool is ascend_ops.roi_pool else 4]
    check_both_ways(function, export(function, x, boxes), [(x, boxes)], **EXACT)


def test_float64_roi_pool_keeps_its_dtype_and_float32_geometry():
    pool, samples = Call(ascend_ops.RoIPool(2, 0.1)), roi_samples(torch.float64)
    for loaded in loaded_modules(export(pool, *samples[0])):  # ONNX Runtime has no such kernel
        torch.testing.assert_close(loaded(*samples[0]), pool(*samples[0]), **EXACT)


@pytest.mark.parametrize(
    ("scale", "ratio", "aligned", "dtype"),
    [
        (0.25, 2, False, torch.float32),
        ((0.3, 0.45), -1, True, torch.float32),
        (0.1, -1, False, torch.float64),
    ],
)
def test_roi_align(scale, ratio, aligned, dtype):
    align, samples = Call(ascend_ops.RoIAlign((2, 3), scale, ratio, aligned)), roi_samples(dtype)
    samples[0][1][:2] = torch.tensor([[0, 30, 2, 3, 25], [1, 30, 25, 3, 2]])  # inverted
    model = export(align, *samples[0], opset=20)
    assert node_types(model).count("RoiAlign") == 1
    if dtype == torch.float32:
        samples.append(hostile_samples()[0])
        check_bad_image_indices(model)
    check_both_ways(align, model, samples)


def test_boxes_as_a_list():
    def function(x, first, second):
        return ascend_ops.roi_pool(x, [first, second], 2)

    x = torch.randn(2, 3, 9, 8)
    samples = [(x, random_corners(a, 8), random_corners(b, 8)) for a, b in [(5, 6), (0, 2)]]
    check_both_ways(function, export(function, *samples[0]), samples, **EXACT)


def test_views():
    def function(x):
        lifted = ascend_ops.unsqueeze(x, (-1, 1))
        return lifted, ascend_ops.reshape(x.transpose(1, 2), (0, -1, 2), allowzero=False)

    samples = [(torch.randn(shape),) for shape in [(3, 5, 4), (7, 2, 6), (1, 1, 2)]]
    model = export(function, *samples[0])
    assert {"Unsqueeze", "Reshape"} <= set(node_types(model))
    check_both_ways(function, model, samples, **EXACT)


@pytest.mark.parametrize("allowzero", [False, True])
def test_reshape_to_a_tensor_shape(allowzero):
    def function(x, shape):
        return ascend_ops.reshape(x, shape, allowzero=allowzero)

    cases = [((2, 6), (3, 2, 2)), ((4, 5), (2, -1, 5))]
    cases.append(((0, 6), (3, 0, 2)) if allowzero else ((2, 6), (0, -1, 2)))
    samples = [(torch.randn(size), torch.tensor(shape)) for size, shape in cases]
    check_both_ways(function, export(function, *samples[0]), samples, **EXACT)


def test_complex_is_a_last_dimension_of_two_and_keeps_its_bits():
    real, imag = torch.tensor([[-0.0], [math.inf]]), torch.tensor([math.nan, -0.0, 1.0])
    model = export(ascend_ops.complex, real, imag)
    for run in (onnx_runtime(model), *loaded_modules(model)):
        for parts in [(real, imag), (real[:0], imag)]:
            expected = np.stack(np.broadcast_arrays(*parts), axis=-1)
            (result,) = as_tuple(run(*parts))
            assert (result.shape, result.numpy().tobytes()) == (expected.shape, expected.tobytes())


def test_complex_results_can_be_reshaped_and_computed_with():
    def function(real, imag):
        z = ascend_ops.reshape(ascend_ops.unsqueeze(ascend_ops.complex(real, imag), 0), (-1,))
        return torch.view_as_real(z * z)

    samples = [(torch.randn(n, 3), torch.randn(3)) for n in (4, 5)]
    check_both_ways(function, export(function, *samples[0]), samples)


def test_var_mean_is_stable():
    def function(x):
        return ascend_ops.var_mean(x, -1)

    outlier = torch.zeros(2, 1000).index_fill(1, torch.tensor(7), 1e20)
    poisoned = torch.tensor([[1, math.inf, 2], [1, math.nan, 2], [1, 2, 3]])
    inputs = [torch.randn(3, 4000) + 1e6, outlier, torch.full((2, 777), 3e38), poisoned]
    inputs += [torch.empty(2, 0), torch.empty(0, 2), torch.ones(2, 1)]
    model = export(function, inputs[0])
    check_both_ways(function, model, [(x,) for x in inputs], rtol=2e-7, atol=0)
    variance, mean = onnx_runtime(model)(outlier)
    assert (variance[0].item(), mean[0].item()) == pytest.approx((1e37, 1e17))


@pytest.mark.parametrize(
    ("shapes", "dim", "correction", "keepdim", "dtype"),
    [
        ([(3, 4, 5), (2, 6, 1), (1, 2, 2)], (0, 2), 2.5, True, torch.float64),
        ([(3, 4), (5, 2)], None, 0, False, torch.float16),
        ([()], 0, 0, False, torch.float32),
    ],
)
def test_var_mean_options(shapes, dim, correction, keepdim, dtype):
    def function(x):
        return ascend_ops.var_mean(x, dim, correction=correction, keepdim=keepdim)

    samples = [(torch.randn(shape).to(dtype),) for shape in shapes]
    check_both_ways(function, export(function, *samples[0]), samples)


def test_float64_var_mean_does_not_overflow():
    rows = [[1e308, 1e308], [9e153, -9e153], [-1.7e308, 1.7e308], [1e-150, 3e-150], [math.inf, 1]]
    x = torch.tensor(rows, dtype=torch.float64)
    model = export(lambda x: ascend_ops.var_mean(x, 1, correction=0), x)
    variance, mean = [0, 8.1e307, math.inf, 1e-300, math.nan], [1e308, 0, 0, 2e-150, math.inf]
    expected = x.new_tensor(variance), x.new_tensor(mean)
    check_both_ways(lambda x: expected, model, [(x,)], rtol=1e-14, atol=0)


def test_var_mean_trains_after_the_round_trip():
    x = torch.randn(4, 6, requires_grad=True)
    loaded = ascend_ops.onnx.load(export(lambda x: ascend_ops.var_mean(x, 1), x.detach()))
    assert not list(loaded.parameters())  # the formula's constants are not weights
    expected = torch.autograd.grad(sum(torch.var_mean(x, 1)).sum(), x)
    torch.testing.assert_close(torch.autograd.grad(sum(loaded(x)).sum(), x), expected)


def test_points_in_boxes_keeps_its_answer_on_edges_and_for_odd_boxes():
    points, boxes = on_edges(2000, 20)
    boxes[0, 0, 6], boxes[0, 1, 5] = math.nan, math.inf
    model = export(ascend_ops.points_in_boxes, points, boxes, dynamic=False)
    check_both_ways(ascend_ops.points_in_boxes, model, [(points, boxes)])


def test_paste_masks_takes_odd_boxes_and_has_no_weights():
    def function(masks, boxes):
        return ascend_ops.paste_masks(masks, boxes, (12, 15))

    boxes = [[1, 2, 9.5, 30], [-9, -9, -3, 5], [8, 8, 2, 2], [-3e38, 1, 3e38, 9], [math.nan] * 4]
    inputs = torch.rand(5, 1, 6, 6), torch.tensor(boxes)
    model = export(function, *inputs, dynamic=False)
    check_both_ways(function, model, [inputs])
    assert not list(ascend_ops.onnx.load(model).parameters())


def test_nms():
    def function(boxes, scores):
        return ascend_ops.nms(boxes, scores, 0.3)

    samples = [sample[:2] for sample in nms_samples()]
    # Their IoU is float32(0.3), which is above 0.3.
    on_threshold = torch.tensor([[0.0, 0, 10, 1], [0, 0, 3, 1]]), torch.tensor([2.0, 1])
    assert function(*on_threshold).tolist() == [0]
    check_both_ways(function, export(function, *samples[0]), [*samples, on_threshold])


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_batched_nms(dtype):
    def function(boxes, scores, categories):
        return ascend_ops.batched_nms(boxes, scores, categories, 0.2)

    samples = [(boxes.to(dtype), scores.to(dtype), idxs) for boxes, scores, idxs in nms_samples()]
    model = export(function, *samples[0])
    assert node_types(model).count("NonMaxSuppression") == 1
    check_both_ways(function, model, samples)


@pytest.mark.slow
def test_mask_nms_align_is_one_graph_that_loads_and_compiles():
    def function(x, boxes, scores, categories):
        good = scores > 0.5
        boxes = boxes[good]
        kept = ascend_ops.batched_nms(boxes, scores[good], categories[good], 0.3)
        return ascend_ops.roi_align(x, [boxes[kept]], 2, 0.5, aligned=True)

    samples = [
        (torch.randn(1, 3, size, 12), random_corners(len(scores), 20), scores, scores.long() % 3)
        for size, scores in [
            (9, torch.randn(40) * 5),
            (14, torch.tensor([0.1, 0.9, 0.2, 0, 0])),
            (7, torch.zeros(6)),
        ]
    ]
    model = export(function, *samples[0])
    check_both_ways(function, model, samples)

    compiled = torch.compile(ascend_ops.onnx.load(model), fullgraph=True, dynamic=True)
    with torch._dynamo.config.patch(error_on_recompile=True):
        for inputs in samples:
            torch.testing.assert_close(compiled(*inputs), function(*inputs))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x, b: ascend_ops.nms(b[:, 1:].double(), b[:, 0], 0.5), "nms: boxes must fit"),
        (lambda x, b: ascend_ops.nms(b[:, 1:], b[:, 0], -1), "nms: iou_threshold must be 0 or"),
        (lambda x, b: ascend_ops.roi_pool(x, b, x.shape[2]), "output_size must be constant"),
    ],
)
def test_what_onnx_cannot_say_is_refused(function, message):
    with pytest.raises(torch.onnx.OnnxExporterError, match=message):
        export(function, *roi_samples()[0])
