"""sparse_conv3d and its modules, against dense convolutions and spconv."""

import copy
import functools
import io
import os
import platform
import sys

import pytest
import torch
import torch.nn.functional as F
from support.documentation import ROOT
from support.torchscript import needs_torchscript
from torch import nn

import ascend_ops
from ascend_ops import (
    SparseConv3d,
    SparseInverseConv3d,
    SparseSequential,
    SparseTensor,
    SubmanifoldConv3d,
)
from ascend_ops.sparse_layers import converted_weights
from ascend_ops.testing import CPU_KERNELS, normal, recorded_kernels, use_cpu_kernel
from ascend_ops.testing.rows.sparse_conv3d import random_sites

OPS = torch.ops.ascend_ops
GRID = (2, 7, 10, 13)


@pytest.fixture(params=CPU_KERNELS)
def every_kernel(request):
    with use_cpu_kernel(request.param):
        yield


def cloud(count=300, channels=3, grid=GRID, dtype=torch.float32):
    features = normal(count, channels, dtype=dtype).requires_grad_()
    return SparseTensor(features, random_sites(count, grid), grid[1:], grid[0])


def as_dense(x):
    grids = x.features.new_zeros(x.batch_size, *x.spatial_shape, x.features.shape[1])
    return grids.index_put(x.sites.unbind(1), x.features).movedim(-1, 1)


def at(sites, dense):
    return dense.movedim(1, -1)[sites.unbind(1)]


def assert_alike_with_gradients(actual, expected, leaves):
    torch.testing.assert_close(actual, expected)
    seed = normal(*actual.shape, dtype=actual.dtype, seed=5)
    grads = torch.autograd.grad(actual, leaves, seed), torch.autograd.grad(expected, leaves, seed)
    torch.testing.assert_close(*grads)


@pytest.mark.usefixtures("every_kernel")
@pytest.mark.parametrize(
    ("kernel", "stride", "padding", "dilation"),
    [
        (3, 2, 1, 1),
        (2, 2, 0, 1),
        ((3, 1, 1), (2, 1, 1), 0, 1),
        ((2, 5, 4), (1, 3, 2), (2, 1, 4), (3, 1, 2)),
    ],
)
def test_a_strided_layer_and_its_inverse_are_dense_convolutions(kernel, stride, padding, dilation):
    x = cloud(dtype=torch.float64)
    down = SparseConv3d(3, 19, kernel, stride, padding, dilation).double()
    up = SparseInverseConv3d(19, 5, kernel).double()
    steps = {"stride": stride, "padding": padding, "dilation": dilation}
    y = down(x)
    occupied = as_dense(x.with_features(torch.ones(300, 1)))
    reached = F.conv3d(occupied, torch.ones(1, 1, *down.kernel_size), **steps)[:, 0] > 0.5
    assert torch.equal(y.sites, reached.nonzero().int()) and y.spatial_shape == reached.shape[1:]
    expected = at(y.sites, F.conv3d(as_dense(x), down.weight, down.bias, **steps))
    assert_alike_with_gradients(y.features, expected, [x.features, *down.parameters()])

    z = up(y)
    assert torch.equal(z.sites, x.sites) and z.spatial_shape == x.spatial_shape
    spare = [step - 1 for step in down.stride]
    dense = F.conv_transpose3d(
        as_dense(y), up.weight.transpose(0, 1), up.bias, output_padding=spare, **steps
    )
    assert_alike_with_gradients(z.features, at(x.sites, dense), [y.features, *up.parameters()])


@pytest.mark.usefixtures("every_kernel")
@pytest.mark.parametrize(("kernel", "dilation"), [(3, 1), (1, 1), ((3, 5, 3), (2, 1, 3))])
def test_a_submanifold_layer_is_a_dense_convolution_at_its_sites(kernel, dilation):
    x = cloud(600, dtype=torch.float64)
    layer = SubmanifoldConv3d(3, 9, kernel, dilation=dilation).double()
    dense = F.conv3d(as_dense(x), layer.weight, layer.bias, padding="same", dilation=dilation)
    assert_alike_with_gradients(
        layer(x).features, at(x.sites, dense), [x.features, *layer.parameters()]
    )


@pytest.mark.usefixtures("every_kernel")
def test_transposed_sites_and_targets_in_any_order_make_a_transposed_convolution():
    x, weight = cloud(80, dtype=torch.float64), normal(3, 2, 2, 3, 3, dtype=torch.float64)
    window = [2, 3, 3], [2, 1, 3], [0, 1, 2], [1, 2, 1]
    steps = {"stride": window[1], "padding": window[2], "dilation": window[3]}
    dense = F.conv_transpose3d(as_dense(x), weight, **steps)
    sites = OPS.sparse_sites(x.sites, GRID[1:], 2, dense.shape[2:], *window, True)
    assert torch.equal(sites, dense[:, 0].nonzero().int())
    table = OPS.sparse_reverse(
        OPS.sparse_neighbours(sites, x.sites, dense.shape[2:], 2, *window), len(sites)
    )
    out = OPS.sparse_product(x.features, table, weight.flatten(2).movedim(2, 0), None, False)
    torch.testing.assert_close(out, at(sites, dense))


@pytest.mark.usefixtures("every_kernel")
def test_a_gradient_that_is_not_finite_reaches_every_tap_as_in_conv3d():
    x, weight = cloud(20), normal(2, 3, 3, 3, 3).requires_grad_()
    out, _ = ascend_ops.sparse_conv3d(x.features, x.sites, GRID[1:], weight, submanifold=True)
    seed = torch.ones_like(out)
    seed[7, 1] = torch.inf
    (grad,) = torch.autograd.grad(out, weight, seed)
    assert grad[0].isfinite().all() and not grad[1].isfinite().any()


@pytest.mark.usefixtures("every_kernel")
@pytest.mark.parametrize("submanifold", [False, True])
@pytest.mark.parametrize(
    ("site", "error", "message"),
    [
        ([0, 1, 2, 3], ValueError, r"distinct, got \[0, 1, 2, 3\] in rows 0 and 2"),
        ([0, 1, 2, 6], IndexError, r"under \[65536, 4, 5, 6\], got \[0, 1, 2, 6\] in row 2"),
        ([0, -1, 2, 3], IndexError, r"got \[0, -1, 2, 3\] in row 2"),
        ([2**16, 0, 0, 0], IndexError, r"got \[65536, 0, 0, 0\] in row 2"),
        ([0, 0, 2**32, 0], IndexError, r"got \[0, 0, 4294967296, 0\] in row 2"),
    ],
)
def test_bad_sites_are_named(site, error, message, submanifold):
    sites, weight = torch.tensor([[0, 1, 2, 3], [1, 0, 0, 0], site]), torch.ones(1, 1, 3, 3, 3)
    with pytest.raises(error, match=f"^sparse_conv3d: sites must be .*{message}"):
        ascend_ops.sparse_conv3d(
            torch.ones(3, 1), sites, (4, 5, 6), weight, submanifold=submanifold
        )


@pytest.mark.usefixtures("every_kernel")
def test_bad_tables_are_named():
    table = torch.tensor([[0, 1], [-1, 1], [2, -1]], dtype=torch.int32)
    with pytest.raises(ValueError, match="once in a column, got 1 twice in column 1"):
        OPS.sparse_reverse(table, 3)
    for call in (
        lambda: OPS.sparse_reverse(table, 2),
        lambda: OPS.sparse_product(torch.ones(2, 1), table, torch.ones(2, 1, 1), None, False),
        lambda: OPS.sparse_weight_grad(torch.ones(2, 1), table, torch.ones(3, 1), False),
    ):
        with pytest.raises(IndexError, match="table must name rows under 2, got 2"):
            call()


def test_modules_name_what_is_wrong():
    x = cloud(20)
    for call, error, message in (
        (lambda: SubmanifoldConv3d(3, 3, 2), ValueError, r"odd .*got \[2, 2, 2\]"),
        (lambda: SparseConv3d(3, 3, 3, stride=0), ValueError, r"stride .*got \[0, 0, 0\]"),
        (lambda: SparseConv3d(3, 0, 3), ValueError, "out_channels .*got 3 and 0"),
        (lambda: SparseConv3d(3, 3, (3, 3)), ValueError, r"kernel_size .*got \[3, 3\]"),
        (lambda: SparseConv3d(3, 3, 3)(x.features), TypeError, "SparseTensor, got Tensor"),
        (lambda: SparseConv3d(4, 3, 3)(x), ValueError, r"weight .*\[O, 3, "),
        (lambda: SparseInverseConv3d(3, 3, 3)(x), ValueError, "sites that a SparseConv3d gave"),
        (
            lambda: SparseInverseConv3d(3, 3, 2)(SparseConv3d(3, 3, 3)(x)),
            ValueError,
            r"\[3, 3, 3\], got \[2",
        ),
        (lambda: x.with_features(x.features[1:]).dense(), ValueError, r"features .*\[20, C\]"),
        (
            lambda: SparseTensor(x.features, x.sites, GRID[1:], 1).dense(),
            IndexError,
            r"under \[1, 7",
        ),
    ):
        with pytest.raises(error, match=f"^sparse_conv3d: .*{message}"):
            call()


@pytest.mark.parametrize("kernel", CPU_KERNELS[1:])
def test_the_thread_count_changes_no_bit(kernel):
    x, model, results = cloud(20_000, 3, (2, 8, 50, 60)), UNet(), []
    before = torch.get_num_threads()
    try:
        for threads in 1, 3:
            torch.set_num_threads(threads)
            with use_cpu_kernel(kernel):
                out = model(x).features
                grads = torch.autograd.grad(out, [x.features, *model.parameters()], out.detach())
            results.append([out, *grads])
    finally:
        torch.set_num_threads(before)
    torch.testing.assert_close(*results, rtol=0, atol=0)


@pytest.mark.parametrize("kernel", CPU_KERNELS[1:])
@pytest.mark.parametrize(("dtype", "share"), [(torch.float32, 5e-6), (torch.float64, 1e-14)])
def test_long_sums_of_equal_terms_keep_their_accuracy(dtype, share, kernel):
    def tenths(*shape):
        return torch.full(shape, 0.1, dtype=dtype)

    def zeros(*shape):
        return torch.zeros(shape, dtype=torch.int32)

    one, tenth = torch.ones(1, 64, dtype=dtype), tenths().item()
    with use_cpu_kernel(kernel):
        out = OPS.sparse_product(one, zeros(1, 2**12), tenths(2**12, 64, 1), None, False)
        grad = OPS.sparse_weight_grad(one[:, :1], zeros(2**21, 1), tenths(2**21, 1), False)
    assert [out.item() / 2**18, grad.item() / 2**21] == pytest.approx([tenth] * 2, rel=share, abs=0)


class UNet(nn.Module):
    def __init__(self, middle=nn.Tanh):
        super().__init__()
        self.encoder = SparseSequential(SubmanifoldConv3d(3, 4), nn.ReLU(), SubmanifoldConv3d(4, 4))
        self.inner = SparseSequential(
            SparseConv3d(4, 6, 3, 2, 1),
            middle(),
            SubmanifoldConv3d(6, 6),
            SparseConv3d(6, 6, 2, 2, bias=False),
            SparseInverseConv3d(6, 6, 2),
            SubmanifoldConv3d(6, 6),
            SparseInverseConv3d(6, 4, 3),
        )
        self.decoder = SubmanifoldConv3d(4, 2)

    def forward(self, x):
        skip = self.encoder(x)
        up = self.inner(skip)
        return self.decoder(up.with_features(up.features + skip.features))


def test_a_u_net_makes_one_table_for_each_level_and_each_strided_layer():
    with recorded_kernels() as kernels:
        UNet()(cloud())
    assert [operator.name for operator, _ in kernels].count("sparse_neighbours") == 4


def test_another_window_gets_another_table():
    x, first = cloud(), SubmanifoldConv3d(3, 3, (1, 3, 3))
    for second in (
        SubmanifoldConv3d(3, 3, (3, 3, 1)),
        SubmanifoldConv3d(3, 3, (1, 3, 3), dilation=2),
    ):
        assert torch.equal(second(first(x).with_features(x.features)).features, second(x).features)


def test_new_sites_get_a_new_table():
    layer = SubmanifoldConv3d(3, 3)
    x = layer(SparseConv3d(3, 3, 1)(cloud()))
    x.features, x.sites = x.features.flip(0), x.sites.flip(0)

    expected = F.conv3d(as_dense(x), layer.weight, layer.bias, padding=1)
    torch.testing.assert_close(layer(x).features, at(x.sites, expected))
    with pytest.raises(ValueError, match="must have the sites that a SparseConv3d gave"):
        SparseInverseConv3d(3, 3, 1)(x)


def test_a_dtype_changes_only_the_features():
    x = cloud().to(torch.float16)
    assert (x.features.dtype, x.sites.dtype) == (torch.float16, cloud().sites.dtype)


def test_the_dense_form_and_back():
    x = cloud()
    assert_alike_with_gradients(x.dense(), as_dense(x), [x.features])
    assert x.dense().is_contiguous()
    assert torch.equal(as_dense(SparseTensor.from_dense(as_dense(x))), as_dense(x))


def test_an_empty_cloud_trains():
    model = UNet(lambda: nn.BatchNorm1d(6))
    dense = model(cloud(0)).dense()
    assert dense.shape == (2, 2, *GRID[1:]) and not dense.any()
    assert not any(grad.any() for grad in torch.autograd.grad(dense.sum(), [*model.parameters()]))


def test_vmap_over_features_and_over_a_submanifold_layers_sites():
    weight = normal(2, 3, 3, 3, 3)

    def run(features, sites, **options):
        return ascend_ops.sparse_conv3d(features, sites, GRID[1:], weight, **options)[0]

    features, sites = normal(2, 200, 3), random_sites(400, GRID).view(2, 200, 4)
    expected = torch.stack(
        [run(*pair, submanifold=True) for pair in zip(features, sites, strict=True)]
    )
    assert torch.equal(torch.vmap(run)(features, sites, submanifold=True), expected)
    assert torch.equal(
        torch.vmap(run, (0, None))(features, sites[0])[1], run(features[1], sites[0])
    )
    with pytest.raises(ValueError, match="only in a submanifold layer"):
        torch.vmap(run)(features, sites)


def test_a_network_and_its_tensors_are_pickled_copied_and_traced():
    model, x, file = UNet(), cloud(), io.BytesIO()
    expected = model(x).features
    torch.save([model, model.inner[0](model.encoder(x))], file)
    loaded, halfway = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    for other in loaded, copy.deepcopy(model), torch.fx.symbolic_trace(model):
        assert torch.equal(other(x).features, expected)
    assert torch.equal(loaded.inner[1:](halfway).features, model.inner(model.encoder(x)).features)


class Dense(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = UNet(lambda: nn.BatchNorm1d(6))

    def forward(self, features, sites):
        return self.body(SparseTensor(features, sites, GRID[1:], GRID[0])).dense()


@needs_torchscript
@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
def test_a_jit_trace_serves_another_number_of_sites():
    model, x, other = Dense().eval(), cloud(), cloud(50)
    traced = torch.jit.trace(model, (x.features, x.sites), check_trace=False)
    assert torch.equal(traced(other.features, other.sites), model(other.features, other.sites))


@pytest.mark.slow
def test_a_network_trains_as_one_graph_for_any_number_of_sites():
    model = Dense().double()
    compiled = torch.compile(model, backend="aot_eager", fullgraph=True, dynamic=True)
    for count, stance in (300, "default"), (41, "fail_on_recompile"), (0, "default"):
        x = cloud(count, dtype=torch.float64)
        with torch.compiler.set_stance(stance):
            out = compiled(x.features, x.sites)
        assert_alike_with_gradients(
            out, model(x.features, x.sites), [x.features, *model.parameters()]
        )


@pytest.mark.slow
def test_a_network_is_exported_with_sparse_tensors_at_both_ends():
    model, x, file = UNet(lambda: nn.BatchNorm1d(6)).eval(), cloud(), io.BytesIO()
    shapes = torch.export.ShapesCollection()
    shapes[x.features] = shapes[x.sites] = {0: torch.export.Dim("sites")}
    torch.export.save(torch.export.export(model, (x,), dynamic_shapes=shapes), file)
    loaded = torch.export.load(io.BytesIO(file.getvalue())).module()
    for other in cloud(77), cloud(0):
        torch.testing.assert_close(loaded(other).dense(), model(other).dense())


def test_weights_in_mmcvs_order_are_converted():
    model, theirs = SparseSequential(SparseConv3d(2, 5, (1, 3, 4))), normal(1, 3, 4, 2, 5)
    state = {"0.weight": theirs, "0.bias": normal(5)}
    model.load_state_dict(converted_weights(model, state, "mmcv"))
    assert model[0].weight[4, 1, 0, 2, 3] == theirs[0, 2, 3, 1, 4] and state["0.weight"] is theirs
    with pytest.raises(ValueError, match=r"0.weight must have spconv's shape \[5, 1, 3, 4, 2\]"):
        converted_weights(model, state, "spconv")


@pytest.mark.slow
@pytest.mark.skipif(
    platform.machine() != "x86_64"
    or not ((ROOT / ".venv/spconv").is_dir() or os.environ.get("CI")),
    reason="needs spconv, which make test-slow installs on x86",
)
def test_spconvs_weights_give_spconvs_answer(monkeypatch, request):
    request.addfinalizer(functools.partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(1)  # spconv's threads race in its scatter_add
    monkeypatch.setattr(sys, "path", [*sys.path, str(ROOT / ".venv/spconv")])
    import spconv.pytorch as spconv

    # Its CPU build takes no bias in inference.
    theirs = spconv.SparseSequential(
        spconv.SubMConv3d(3, 8, (3, 1, 3), dilation=2, bias=False),
        spconv.SparseConv3d(8, 6, 3, 2, (0, 1, 1), bias=False, indice_key="down"),
        spconv.SubMConv3d(6, 6, 3, bias=False),
        spconv.SparseInverseConv3d(6, 4, 3, "down", bias=False),
    )
    ours = SparseSequential(
        SubmanifoldConv3d(3, 8, (3, 1, 3), dilation=2, bias=False),
        SparseConv3d(8, 6, 3, 2, (0, 1, 1), bias=False),
        SubmanifoldConv3d(6, 6, bias=False),
        SparseInverseConv3d(6, 4, 3, bias=False),
    )
    ours.load_state_dict(converted_weights(ours, theirs.state_dict(), "spconv"))
    x = cloud()
    y = spconv.SparseConvTensor(x.features, x.sites, GRID[1:], GRID[0])
    with torch.no_grad():
        for our_layer, their_layer in zip(ours, theirs.children(), strict=True):
            x, y = our_layer(x), their_layer(y)
            torch.testing.assert_close(x.dense(), y.dense())


@needs_torchscript
@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
def test_a_trace_follows_the_size_of_the_grid():
    layer = SparseConv3d(2, 3, 3, stride=2, padding=1, bias=False).requires_grad_(False)

    def grid(*size):
        return normal(*size) * (normal(*size[:1], 1, *size[2:], seed=1) > 1)

    traced = torch.jit.trace(
        lambda x: layer(SparseTensor.from_dense(x)).dense(), grid(1, 2, 4, 4, 4)
    )

    other = grid(2, 2, 9, 6, 7)
    torch.testing.assert_close(traced(other), F.conv3d(other, layer.weight, stride=2, padding=1))
