"""Resize, Upsample and ConvTranspose against ONNX Runtime, and with symbolic sizes."""

import itertools

import pytest
import torch
import torch.nn.functional as F
from graphs.helpers import check, check_one_compiled_graph, parse

from ascend_ops.onnx import load

CLOSE = {"rtol": 1e-4, "atol": 1e-4}
TRANSFORMS = ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]
MODES = [
    *(f'nearest_mode="{r}"' for r in ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")),
    'mode="linear"',
    'mode="linear", antialias=1',
    'mode="cubic"',
    'mode="cubic", cubic_coeff_a=-0.5, exclude_outside=1, antialias=1',
]


def model(body, opset=19, scales="1.7, 0.7"):
    constants = f"""float[4] scales={{1, 1, {scales}}}, int64[2] extra={{3, 5}},
        float[8] roi={{0, 0, 0.13, -0.21, 1, 1, 0.83, 1.17}}"""
    return parse(f"(float[n,c,h,w] x) => (float[] y) <{constants}> {{ {body} }}", opset)


def to_sizes(options):
    return model(f"""head = Shape<end=2>(x)  plane = Shape<start=2>(x)  more = Add(plane, extra)
        sizes = Concat<axis=0>(head, more)  y = Resize<{options}>(x, roi, "", sizes)""")


@pytest.mark.parametrize("transform", [*TRANSFORMS, "tf_crop_and_resize"])
@pytest.mark.parametrize("mode", MODES)
def test_resize(mode, transform):
    options = f'{mode}, coordinate_transformation_mode="{transform}"'
    scaled = f"y = Resize<{options}>(x, roi, scales)"
    graphs = [model(scaled, scales=s) for s in ("1.7, 0.7", "2, 4", "0.5, 3")] + [to_sizes(options)]
    for graph, plane in itertools.product(graphs, [(7, 10), (2, 15)]):
        check(graph, torch.randn(2, 3, *plane), **CLOSE)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize(
    ("opset", "node"),
    [
        (7, "Upsample<{}, scales=[1.0, 1.0, 2.0, 1.5]>(x)"),
        (9, "Upsample<{}>(x, scales)"),
        (10, "Resize<{}>(x, scales)"),
        (11, 'Resize<{}, coordinate_transformation_mode="tf_half_pixel_for_nn">(x, roi, scales)'),
    ],
)
def test_resizing_in_older_opsets(opset, node, mode):
    graph = model(
        "y = " + node.format(f'mode="{mode}"'), opset, "2.5, 3" if opset < 10 else "3, 0.6"
    )
    check(graph, torch.randn(1, 2, 5, 11), **CLOSE)


def test_a_scaled_length_rounds_in_float32():
    lengths = torch.arange(1, 130)
    for scale in (0.7, 1.3, 1 / 3, 0.9, 41 / 23):
        module = load(model('y = Resize(x, "", scales)', scales=f"1, {scale}"))
        sizes = [module(torch.empty(1, 1, 1, n)).shape[3] for n in lengths]
        assert sizes == (lengths.float() * torch.tensor(scale)).long().tolist()


@pytest.mark.parametrize(
    "graph",
    [
        model('y = Resize(x, "", scales)', scales="2, 2"),
        model('y = Resize<mode="cubic", antialias=1>(x, "", scales)'),
        to_sizes('mode="linear"'),
        to_sizes('nearest_mode="floor", coordinate_transformation_mode="asymmetric"'),
    ],
    ids=["doubled", "fractional scales", "bilinear sizes", "nearest sizes"],
)
def test_resize_compiles_once(graph):
    samples = [(torch.randn(size),) for size in [(2, 3, 7, 10), (4, 5, 12, 33), (3, 2, 20, 9)]]
    traced = check_one_compiled_graph(graph, samples, **CLOSE)
    assert not {"item", "tolist"} & {node.target for node in traced.nodes}


def test_scales_that_come_from_a_tensor_compile():
    graph = parse("""(float[n,c,h,w] x, float[4] scales) => (float[] y) {
        y = Resize<mode="linear">(x, "", scales) }""")
    scales = [torch.tensor([1, 1, a, b]) for a, b in [(0.7, 2.0), (1.5, 0.4)]]
    check_one_compiled_graph(graph, [(torch.randn(2, 3, 10, 7), s) for s in scales], **CLOSE)


def test_resize_has_torchs_gradient():
    x = torch.randn(1, 2, 5, 6, requires_grad=True)
    results = load(to_sizes('mode="cubic"'))(x), F.interpolate(x, (8, 11), mode="bicubic")
    gradients = [torch.autograd.grad(y.square().sum(), x) for y in results]
    torch.testing.assert_close(*gradients, **CLOSE)


@pytest.mark.parametrize("scales", ["0, 1", "-2, 1", "nan, 1", "inf, 1"])
def test_a_bad_scale_is_named(scales):
    with pytest.raises(ValueError, match=r"Resize: needs a positive scale.* got scales \[1.0, 1.0"):
        load(model('y = Resize(x, "", scales)', scales=scales))(torch.ones(1, 1, 2, 2))


@pytest.mark.parametrize(
    "options",
    [
        "pads=[1,1,1,1]",
        "pads=[0,2,1,0], output_padding=[1,2], dilations=[2,1]",
        'auto_pad="SAME_UPPER"',
        'auto_pad="SAME_LOWER", group=2',
        'auto_pad="VALID"',
    ],
)
def test_conv_transpose(options):
    channels = 6 if "group" in options else 3
    graph = parse(f"""(float[n,4,h,w] x, float[4,3,3,4] k, float[{channels}] b) => (float[] y) {{
        y = ConvTranspose<strides=[2,3], {options}>(x, k, b) }}""")
    weights = torch.randn(4, 3, 3, 4), torch.randn(channels)
    samples = [(torch.randn(size), *weights) for size in [(2, 4, 5, 7), (5, 4, 8, 9)]]
    check(graph, *samples[0], **CLOSE)
    if "dilations" in options:
        check_one_compiled_graph(graph, samples, **CLOSE)
