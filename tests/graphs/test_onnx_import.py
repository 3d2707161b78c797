"""Loaded graphs against ONNX Runtime: old opsets, symbolic shapes, training and compiling."""

import copy
import io
import itertools

import pytest
import torch
from graphs.helpers import (
    Results,
    assert_shapes_stay_on_host,
    check,
    check_one_compiled_graph,
    onnx_runtime,
    parse,
    random_boxes,
    random_corners,
)
from graphs.models import detector, detector_inputs
from onnx import helper

from ascend_ops.onnx import load
from ascend_ops.testing import CPU_KERNELS, use_cpu_kernel

DETECTOR_SIZES = [(2, 40, 52, 7), (3, 61, 33, 12), (2, 32, 47, 2)]


@pytest.mark.parametrize("opset", [7, 9, 11, 13, 18, 21])
def test_detector_equals_onnx_runtime_with_no_shape_in_a_tensor(opset):
    for sizes in [*DETECTOR_SIZES, (1, 30, 30, 1)]:
        check(detector(opset), *detector_inputs(*sizes))
    assert_shapes_stay_on_host(detector(opset), *detector_inputs(*DETECTOR_SIZES[0]))


def test_one_inductor_graph_serves_every_image_size_and_box_count():
    samples = [detector_inputs(*sizes) for sizes in DETECTOR_SIZES]
    with torch.no_grad():
        graph = check_one_compiled_graph(detector(13), samples, "inductor")
    targets = {str(node.target) for node in graph.nodes}
    ours = {f"ascend_ops.{name}.default" for name in ("roi_pool", "reshape", "unsqueeze")}
    assert ours <= targets
    assert not targets & {"item", "tolist", "ascend_ops.resolve_shape.default"}


def test_detector_exports_with_dynamic_sizes():
    auto = torch.export.Dim.DYNAMIC
    sizes = ({0: auto, 2: auto, 3: auto}, {0: auto})
    model, inputs = detector(13), detector_inputs(*DETECTOR_SIZES[1])
    program = torch.export.export(
        load(model), detector_inputs(*DETECTOR_SIZES[0]), dynamic_shapes=(sizes,)
    )
    torch.testing.assert_close(program.module()(*inputs), onnx_runtime(model)(*inputs))


def test_detector_gradients_equal_finite_differences():
    module = load(detector(13)).double()
    image, boxes = detector_inputs(1, 20, 24, 2)
    names, weights = zip(*module.named_parameters(), strict=True)

    def run(*weights):
        given = dict(zip(names, weights, strict=True))
        return torch.func.functional_call(module, given, (image.double(), boxes))

    assert torch.autograd.gradcheck(run, weights, fast_mode=True)


def test_compiled_training_changes_every_weight_and_no_statistic():
    module, inputs = load(detector(9)), detector_inputs(*DETECTOR_SIZES[0])
    before = copy.deepcopy(module)
    compiled = torch.compile(module, backend="aot_eager", fullgraph=True, dynamic=True)
    optimizer = torch.optim.SGD(module.parameters(), lr=0.05)
    losses = []
    for _ in range(5):
        scores, deltas = compiled(*inputs)
        loss = deltas.square().mean() - scores[:, 0].log().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())

    assert losses[-1] < losses[0]
    names = [tensor.name for tensor in detector(9).graph.initializer]
    same = {n for n in names if torch.equal(module.initializer(n), before.initializer(n))}
    assert same == {"mean", "variance"}


def test_module_survives_pickling_and_its_state_dict_loads():
    module, inputs = load(detector(13)), detector_inputs(*DETECTOR_SIZES[0])
    module.initializer("fc").data.mul_(2)
    file, fresh = io.BytesIO(), load(detector(13))
    torch.save(module, file)
    file.seek(0)
    fresh.load_state_dict(module.state_dict())
    for other in (torch.load(file, weights_only=False), fresh):
        torch.testing.assert_close(other(*inputs), module(*inputs), rtol=0, atol=0)


def test_detector_takes_strided_input_and_autocast():
    module, (image, boxes) = load(detector(13)), detector_inputs(*DETECTOR_SIZES[0])
    expected = onnx_runtime(detector(13))(image, boxes)
    strided = image.contiguous(memory_format=torch.channels_last), boxes.T.contiguous().T
    torch.testing.assert_close(module(*strided), expected)
    with torch.autocast("cpu", torch.bfloat16):
        torch.testing.assert_close(
            module(image, boxes), expected, rtol=0.05, atol=0.05, check_dtype=False
        )


SHAPE_CHAINS = {
    "arithmetic": """
        s = Shape(x)  h = Gather(s, one)  w = Gather(s, minus_one)
        below = Sub(three, h)  towards_zero = Div(below, two)  rows = Neg(towards_zero)
        left = Mod(below, three)  columns = Add(left, w)  most = Max(rows, columns)
        a = Unsqueeze(rows, zeros)  b = Unsqueeze(most, zeros)  size = Concat<axis=0>(a, b)
        y = ConstantOfShape(size)""",
    "torch's expand": """
        s = Shape<end=1>(x)  wanted = Concat<axis=0>(twos, s, minus_ones, minus_ones)
        rank = Shape(wanted)  ones = ConstantOfShape<value=int64[1]{1}>(rank)
        keep = Mul(ones, minus_one)  free = Equal(wanted, keep)  size = Where(free, ones, wanted)
        y = Expand(x, size)""",
    "torch's pad": """
        s = Shape(x)  half = Div(s, two)  flat = Concat<axis=0>(half, s)
        pairs_shape = Concat<axis=0>(minus_ones, twos)  pairs = Reshape(flat, pairs_shape)
        turned = Slice(pairs, minus_ones, far_back, zeros, minus_ones)  table = Transpose(turned)
        line = Reshape(table, minus_ones)  narrow = Cast<to=6>(line)  pads = Cast<to=7>(narrow)
        y = Pad(x, pads)""",
    "flatten by a product": """
        s = Shape(x)  tail = Slice(s, minus_ones, far_back, zeros, minus_ones)
        all = ReduceProd(tail)  n = Size(x)  same = Min(all, n)  y = Reshape(x, same)""",
    "crop and flip": """
        s = Shape<start=-1>(x)  end = Sub(s, two)  crop = Slice(x, zeros, end, minus_ones)
        y = Slice(crop, minus_ones, far_back, zeros, minus_ones)""",
}


def shape_chain(body):
    constants = """<int64 one={1}, int64 two={2}, int64 three={3}, int64 minus_one={-1},
        int64[1] zeros={0}, int64[1] twos={2}, int64[1] minus_ones={-1}, float factor={0.7},
        int64[1] far_back={-9223372036854775807}>"""
    return parse(f"(float[n,h,w] x) => (float[] y) {constants} {{ {body} }}")


@pytest.mark.parametrize("name", SHAPE_CHAINS)
def test_shape_chain(name):
    model = shape_chain(SHAPE_CHAINS[name])
    samples = [(torch.randn(size),) for size in [(2, 10, 7), (3, 8, 12), (5, 21, 6)]]
    assert_shapes_stay_on_host(model, *samples[0])
    check_one_compiled_graph(model, samples)


def test_float_shape_arithmetic_rounds_in_float32():
    model = shape_chain("""
        s = Shape(x)  real = Cast<to=1>(s)  scaled = Mul(real, factor)  low = Floor(scaled)
        size = Cast<to=7>(low)  y = ConstantOfShape(size)""")
    assert load(model)(torch.ones(2, 10, 3)).shape == (1, 7, 2)  # float64 would make 6 of the 10
    check_one_compiled_graph(model, [(torch.ones(2, 10, 3),), (torch.ones(4, 20, 9),)])


def test_a_shape_can_be_an_output_and_an_operand():
    model = parse("""(float[n,w] x) => (int64[] s, float[] y) {
        s = Shape(x)  n = Size(x)  count = CastLike(n, x)  y = Div(x, count) }""")
    check_one_compiled_graph(model, [(torch.randn(2, 3),), (torch.randn(5, 4),)])


def test_a_shape_given_as_an_input_does_not_recompile():
    model = parse("(float[n,w] x, int64[3] s) => (float[] y) { y = Reshape(x, s) }")
    shapes = [(0, -1, 2), (3, 2, 4), (-1, 1, 1)]
    check_one_compiled_graph(model, [(torch.randn(4, 6), torch.tensor(s)) for s in shapes])


@pytest.mark.parametrize("opset", range(1, 23, 3))
def test_max_roi_pool_in_every_opset(opset):
    text = "(float[] x, float[] r) => (float[] y) { y = MaxRoiPool<pooled_shape=[2,3]>(x, r) }"
    inputs = torch.randn(2, 3, 9, 11), random_boxes(20, 2, 10)
    (expected,) = onnx_runtime(parse(text, 13))(*inputs)
    assert torch.equal(load(parse(text, opset))(*inputs), expected)


def test_reshape_and_unsqueeze_as_attributes():
    text = """(float[] x) => (float[] y) {
        z = Reshape<shape=[0,-1,2]>(x)  y = Unsqueeze<axes=[4,1]>(z) }"""
    assert load(parse(text, 1))(torch.ones(2, 6)).shape == (2, 1, 3, 2, 1)


@pytest.mark.parametrize(
    ("opset", "node"),
    [
        (7, "y = Softmax(x)"),
        (12, "y = Softmax<axis=-2>(x)"),
        (13, "y = Softmax(x)"),
        (9, "y = Slice<starts=[1,-3], ends=[1000,-1], axes=[3,1]>(x)"),
        (7, "z = ReduceMean<axes=[1,3]>(x)  y = Squeeze<axes=[3]>(z)"),
        (11, "z = ReduceSum<axes=[-1]>(x)  y = Squeeze(z)"),
        (7, "y = Clip<min=-0.5, max=0.25>(x)"),
        (7, "y = Pad<pads=[0,0,1,2,0,0,3,-1], value=1.5>(x)"),
        (9, "y, i = TopK<k=2, axis=1>(x)"),
        (11, "y, rest = Split<split=[1,3], axis=1>(x)"),
        (7, "y = Dropout<ratio=0.3>(x)"),
        (9, "y = Flatten<axis=4>(x)"),
    ],
)
def test_meaning_in_older_opsets(opset, node):
    check(parse(f"(float[] x) => (float[] y) {{ {node} }}", opset), torch.randn(2, 4, 5, 6))


def test_batch_normalization_per_position():
    model = parse(
        """(float[] x, float[] s, float[] b, float[] m, float[] v) => (float[] y) {
        y = BatchNormalization<spatial=0>(x, s, b, m, v) }""",
        7,
    )
    check(model, torch.randn(2, 3, 4), *torch.rand(4, 3, 4))


def test_lrn_with_an_even_window():
    model = parse("(float[] x) => (float[] y) { y = LRN<size=2, alpha=2.0, beta=1.0>(x) }")
    # Each channel is divided by 1 + its own square + the next channel's.
    result = load(model)(torch.tensor([1.0, 2, 3]).reshape(1, 3, 1, 1))
    assert result.flatten().tolist() == pytest.approx([1 / 6, 2 / 14, 3 / 10])


def test_uint64_above_the_signed_range():
    model = parse("""(uint64[] a, uint64[] b) => (uint64[] q, uint64[] r, uint64[] m) {
        q = Div(a, b)  r = Mod(a, b)  m = Max(a, b) }""")
    pairs = list(itertools.product([1, 7, 2**63 - 1, 2**63, 2**64 - 1], repeat=2))
    results = load(model)(*torch.tensor(pairs, dtype=torch.uint64).unbind(1))
    rows = zip(*(result.tolist() for result in results), strict=True)
    assert list(rows) == [(a // b, a % b, max(a, b)) for a, b in pairs]


@pytest.mark.parametrize(
    "padding",
    [
        {"pads": [0, 1, 2, 0]},
        {"pads": [2, 1, 2, 1]},
        {"pads": [1, 1, 1, 1]},
        {"auto_pad": "SAME_UPPER"},
        {"auto_pad": "SAME_LOWER"},
        {"auto_pad": "VALID"},
    ],
    ids=str,
)
@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("Conv", {"group": 2}),
        ("MaxPool", {}),
        ("MaxPool", {"ceil_mode": 1}),
        ("AveragePool", {"ceil_mode": 1}),
        ("AveragePool", {"ceil_mode": 1, "count_include_pad": 1}),
    ],
    ids=str,
)
def test_windows(kind, options, padding):
    model = parse("(float[] x, float[] w) => (float[] y) { y = Identity(x) }", 19)
    inputs = ["x", "w"] if kind == "Conv" else ["x"]
    model.graph.node[0].CopyFrom(
        helper.make_node(
            kind, inputs, ["y"], kernel_shape=[3, 2], strides=[2, 2], **options, **padding
        )
    )
    for height, width in [(7, 8), (8, 7), (4, 5)]:
        check(model, torch.randn(2, 4, height, width) - 2, torch.randn(6, 2, 3, 2))


def test_same_padding_and_pool_indices_compile_once():
    model = parse("""(float[n,2,h,w] x, float[2,2,3,3] k) => (float[] y, int64[] i) {
        c = Conv<auto_pad="SAME_UPPER", strides=[2,2]>(x, k)
        a = AveragePool<kernel_shape=[2,2], pads=[0,0,1,1]>(c)
        y, i = MaxPool<kernel_shape=[2,2], pads=[1,0,0,1]>(a) }""")
    sizes = [(4, 2, 12, 15), (5, 2, 17, 10)]
    check_one_compiled_graph(model, [(torch.randn(s), torch.randn(2, 2, 3, 3)) for s in sizes])


@pytest.mark.parametrize(("opset", "expected"), [(10, [7.5, 8.5, 11.5, 12.5]), (16, [5, 6, 9, 10])])
def test_roi_align_has_each_opsets_own_half_pixel_default(opset, expected):
    text = """(float[] x, float[] r, int64[] i) => (float[] y) {
        y = RoiAlign<output_height=2, output_width=2, sampling_ratio=1>(x, r, i) }"""
    x, box = torch.arange(16.0).reshape(1, 1, 4, 4), torch.tensor([[1.0, 1, 3, 3]])
    assert load(parse(text, opset))(x, box, torch.tensor([0])).flatten().tolist() == expected


@pytest.mark.parametrize(("opset", "ratio"), [(10, 0), (16, 0), (16, 3)])
def test_roi_align_in_max_mode(opset, ratio):
    text = f"""(float[] x, float[] r, int64[] i) => (float[] y) {{ y = RoiAlign<mode="max",
        output_height=2, output_width=3, sampling_ratio={ratio}, spatial_scale=0.5>(x, r, i) }}"""
    x, corners = torch.randn(2, 3, 7, 9) - 1, random_corners(30, 24) - 5
    corners[0] = torch.tensor([-333.3, -170.2, 401.7, 250.9])  # most of its samples are off the map
    check(parse(text, opset), x, corners, torch.randint(2, (30,)), rtol=1e-4, atol=1e-4)


NMS = "(float[] boxes, float[] scores) => (int64[] y) {} {{ y = NonMaxSuppression{} }}"


@pytest.mark.parametrize("center", [0, 1])
def test_non_max_suppression(center):
    model = parse(
        NMS.format(
            "<int64 most={4}, float iou={0.2}, float least={0.25}>",
            f"<center_point_box={center}>(boxes, scores, most, iou, least)",
        )
    )
    samples = [
        (torch.rand(images, count, 4) * 9, torch.randint(8, (images, classes, count)) / 8)
        for images, classes, count in [(2, 3, 50), (3, 5, 9)]
    ]
    check_one_compiled_graph(model, samples)


@pytest.mark.parametrize("limit", ["", ", most", ', "", iou'])
def test_a_per_class_limit_that_is_zero_or_absent_selects_nothing(limit):
    model = parse(NMS.format("<int64 most={0}, float iou={0.5}>", f"(boxes, scores{limit})"))
    selected = load(model)(torch.rand(1, 5, 4), torch.rand(1, 2, 5))
    assert (selected.shape, selected.dtype) == ((0, 3), torch.int64)


@pytest.mark.parametrize(("most", "least"), [(5, ""), (5, ", least"), (2**63 - 1, ", least")])
def test_crowded_and_sparse_classes_together(most, least):
    constants = f"<int64 most={{{most}}}, float iou={{0.3}}, float least={{0.5}}>"
    model = parse(NMS.format(constants, f"(boxes, scores, most, iou{least})"))
    scores = torch.rand(2, 4, 600) * torch.tensor([1, 0.503, 0.1, 0.7])[:, None]
    check(model, torch.rand(2, 600, 4) * 50, scores)


def test_a_class_may_keep_more_than_the_others_leave_it_room_for():
    model = parse(NMS.format("<int64 most={500}, float iou={0.5}>", "(boxes, scores, most, iou)"))
    corners = torch.arange(270.0)[None, :, None] + torch.tensor([0, 0, 0.5, 0.5])
    check(model, corners, torch.rand(1, 260, 270))


@pytest.mark.parametrize("kernel", ["reference", CPU_KERNELS[-1]])
@pytest.mark.parametrize("rises", [False, True])
@pytest.mark.parametrize("dtype", [torch.float64, torch.float16], ids=str)
def test_non_max_suppression_of_strided_input_in_another_dtype(dtype, rises, kernel):
    module = load(
        parse(NMS.format("<int64 most={9}, float iou={0.3}>", "(boxes, scores, most, iou)"))
    )
    boxes = torch.tensor([[0, 0, 4, 4], [8, 8, 9, 9], [4, 0, 1, 4] if not rises else [1, 0, 4, 4]])
    boxes = torch.stack([boxes, boxes + 20], dim=2).to(dtype).permute(2, 0, 1)
    scores = torch.tensor([[3, 1], [2, 2], [1, 3]], dtype=dtype).T.expand(2, 2, 3)
    with use_cpu_kernel(kernel):
        rows = module(boxes, scores).tolist()
    kept = [(0, 0), (0, 1), (1, 2), (1, 1)]  # the first box and the last overlap
    assert rows == [[image, label, box] for image in range(2) for label, box in kept]


@pytest.mark.parametrize("shape", [(0, 2, 5), (2, 0, 5), (2, 2, 0)])
def test_non_max_suppression_of_nothing(shape):
    model = parse(NMS.format("<int64 most={3}>", "(boxes, scores, most)"))
    assert load(model)(torch.rand(shape[0], shape[2], 4), torch.rand(shape)).shape == (0, 3)


@pytest.mark.parametrize(
    "body",
    [
        "y = Identity(w)",
        "y = Unsqueeze(w, zeros)",
        "t = Transpose(w)  c = Cast<to=1>(t)  y = Sum(c)",
        "s = Shape(w)  y = Expand(w, s)",
        "c = Constant<value_floats=[1.0, 2.0]>()  y = Dropout(c)",
        "both = SequenceConstruct(x, w)  y = SequenceAt(both, one)",
        "y = custom.Second(x, w)",
        """y = If(yes) <then_branch = a () => (float[] r) { r = Identity(w) },
            else_branch = b () => (float[] r) { r = Neg(x) }>""",
    ],
)
def test_editing_an_output_changes_no_weight(body):
    constants = "<float[2] w={1,2}, int64[1] zeros={0}, int64 one={1}, bool yes={1}>"
    model = parse(f"(float[] x) => (float[] y) {constants} {{ {body} }}")
    module = load(model, {"custom::Second": lambda x, w: w})
    for run in (module, torch.compile(module, backend="aot_eager", fullgraph=True)):
        with torch.no_grad():
            run(torch.zeros(2)).add_(10)
        assert module(torch.zeros(2)).flatten().tolist() == [1, 2]


def chain(node, links):
    """`node`, with {0} for the value before, applied again and again to the input's shape."""
    nodes = [f"v{i + 1} = {node.format(f'v{i}')}" for i in range(links)]
    return parse(f"(float[n] x) => (int64[] v{links}) {{ v0 = Shape(x) {' '.join(nodes)} }}")


def test_a_shape_of_over_64_elements_becomes_a_tensor():
    module = load(chain("Concat<axis=0>({0}, {0})", 20))
    with Results() as seen:
        result = module(torch.ones(3))
    assert len(seen.values) < 500  # not an operator for each element
    assert torch.equal(result, torch.full((2**20,), 3))


def test_a_broadcast_shape_of_over_64_elements_becomes_a_tensor():
    model = parse("""(float[n] x) => (int64[] y) <int64[1] n={64}, int64[1] one={1}> {
        s = Shape(x)  a = Expand(s, n)  b = Unsqueeze(a, one)  c = Unsqueeze(b, one)
        y = Max(a, b, c) }""")
    module = load(model)
    with Results() as seen:
        result = module(torch.ones(3))
    assert len(seen.values) < 500
    assert torch.equal(result, torch.full((64, 64, 64), 3))


def test_shape_arithmetic_wraps_around_like_a_tensors():
    result = load(chain("Mul({0}, {0})", 40))(torch.ones(3))
    assert result.item() % 2**64 == pow(3, 2**40, 2**64)
