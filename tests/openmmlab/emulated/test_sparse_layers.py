"""MMCV's sparse layers under the patch, against torch's dense ones."""

import pytest
import torch
from mmcv import ops
from mmcv.ops import sparse_conv
from openmmlab.comparing import assert_as_formula, assert_near
from support.on_both import normal
from torch.func import functional_call
from torch.nn import functional as F

from ascend_ops.testing import recorded_kernels

MASKS = {2: normal(2, 6, 7) > 0.6, 3: normal(2, 4, 5, 6) > 1}


def sites_of(mask):
    return mask.nonzero().flip(0).int()  # which are not sorted


def sparse(rows, mask=MASKS[3]):
    return ops.SparseConvTensor(rows, sites_of(mask).to(rows.device), mask.shape[1:], len(mask))


def rows_for(mask, channels=2):
    return normal(int(mask.sum()), channels)


def dense(rows, mask):
    volume = rows.new_zeros(*mask.shape, rows.shape[1])
    return volume.index_put(sites_of(mask).unbind(1), rows).movedim(-1, 1)


def convolve(volume, weight, transposed=False, **settings):
    """With MMCV's weight, whose channels come last."""
    weight = weight.movedim((-2, -1), (0, 1) if transposed else (1, 0))
    name = f"conv{'_transpose' * transposed}{volume.dim() - 2}d"
    return getattr(F, name)(volume, weight, **settings)


@pytest.mark.parametrize(
    ("name", "kernel", "settings"),
    [
        ("SubMConv3d", (3, 1, 3), {}),
        ("SubMConv3d", 1, {}),
        ("SubMConv2d", 3, {"dilation": 2}),
        ("SparseConv3d", 3, {"stride": 2, "padding": (0, 1, 1)}),
        ("SparseConv2d", (2, 3), {"dilation": (2, 1)}),
        ("SparseConvTranspose3d", (2, 3, 1), {"stride": 2, "padding": (0, 1, 0)}),
        ("SparseConvTranspose2d", 3, {"stride": (1, 3)}),
    ],
)
def test_convolutions(name, kernel, settings, device):
    layer = getattr(ops, name)(2, 3, kernel, **settings)
    mask = MASKS[layer.ndim]
    settings = {**settings, "padding": "same"} if layer.subm else settings
    ones = torch.ones(*layer.kernel_size, 1, 1)
    reached = convolve(mask[:, None].float(), ones, layer.transposed, **settings) > 0
    active = mask[:, None] if layer.subm else reached

    def ours(rows, weight, bias):
        return functional_call(layer, {"weight": weight, "bias": bias}, sparse(rows, mask)).dense()

    def formula(rows, weight, bias):
        return convolve(dense(rows, mask), weight, layer.transposed, bias=bias, **settings) * active

    trained = rows_for(mask), normal(*layer.weight.shape), normal(3)
    assert_as_formula(ours, formula, trained, [], device)
    sites = layer.to(device)(sparse(trained[0].to(device), mask)).indices.cpu()
    assert torch.equal(sites, sites_of(mask) if layer.subm else active[:, 0].nonzero().int())


@pytest.mark.parametrize("axes", [2, 3])
def test_an_inverse_layer_returns_to_the_sites(axes, device):
    mask = MASKS[axes]
    layers = ops.SparseSequential(
        getattr(ops, f"SparseConv{axes}d")(2, 3, 3, 2, 1, bias=False, indice_key="down"),
        getattr(ops, f"SparseInverseConv{axes}d")(3, 2, 3, "down", bias=False),
    )

    def ours(rows, down, up):
        return functional_call(
            layers, {"0.weight": down, "1.weight": up}, sparse(rows, mask)
        ).dense()

    def formula(rows, down, up):
        small = convolve(dense(rows, mask), down, stride=2, padding=1)
        extra = [1 - size % 2 for size in mask.shape[1:]]
        return convolve(small, up, True, stride=2, padding=1, output_padding=extra) * mask[:, None]

    weights = [normal(*layer.weight.shape) / 3 for layer in layers]
    assert_as_formula(ours, formula, [rows_for(mask), *weights], [], device)


@pytest.mark.parametrize("axes", [2, 3])
def test_pooling_is_never_below_zero(axes, device):
    mask, layer = MASKS[axes], getattr(ops, f"SparseMaxPool{axes}d")(3, 2, 1)
    assert_as_formula(
        lambda rows: layer(sparse(rows, mask)).dense(),
        lambda rows: getattr(F, f"max_pool{axes}d")(dense(rows, mask).relu(), 3, 2, 1),
        [rows_for(mask)],
        [],
        device,
    )


def tables_made(call):
    with recorded_kernels() as kernels:
        result = call()
    return result, sum(operator.name == "sparse_neighbours" for operator, _ in kernels)


def test_an_even_submanifold_window_begins_before_its_site(device):
    layer, mask = ops.SubMConv2d(2, 3, 2, bias=False), MASKS[2]
    assert_as_formula(
        lambda rows, weight: functional_call(layer, {"weight": weight}, sparse(rows, mask)).dense(),
        lambda rows, weight: convolve(F.pad(dense(rows, mask), [1, 0] * 2), weight) * mask[:, None],
        [rows_for(mask), normal(2, 2, 2, 3)],
        [],
        device,
    )


def test_a_key_shares_the_first_layers_window():
    """As in Cylinder3D, whose later layers have other kernels."""
    first, second = (ops.SubMConv3d(2, 2, size, indice_key="a") for size in [(1, 3, 3), 3])
    middle = first(sparse(rows_for(MASKS[3])))
    output, tables = tables_made(lambda: second(middle))
    expected = convolve(middle.dense(), second.weight[:1], bias=second.bias, padding="same")
    assert tables == 0
    assert_near(output.dense(), expected * MASKS[3][:, None])


def test_layers_without_a_key_share_while_the_sites_stay():
    layer, given = ops.SubMConv3d(2, 2, 3), sparse(rows_for(MASKS[3]))
    assert tables_made(lambda: layer(layer(given)))[1] == 1
    given.indices[:, 3] = 5 - given.indices[:, 3]
    expected = convolve(given.dense(), layer.weight, bias=layer.bias, padding="same")
    assert_near(layer(given).dense(), expected * MASKS[3].flip(3)[:, None])


def test_an_empty_cloud(device):
    layers = ops.SparseSequential(
        ops.SubMConv3d(2, 2, 3),
        ops.SparseConv3d(2, 2, 3, 2, indice_key="down"),
        ops.SparseInverseConv3d(2, 2, 3, "down"),
        ops.SparseMaxPool3d(2, 2),
    ).to(device)
    volume = layers(sparse(torch.ones(0, 2, device=device), MASKS[3] & False)).dense()
    volume.sum().backward()
    assert volume.shape == (2, 2, 2, 2, 3) and not volume.cpu().any()
    assert not layers[0].weight.grad.cpu().any()


def test_mixed_precision(device):
    layers = ops.SparseSequential(ops.SubMConv3d(2, 4, 3), ops.SparseConv3d(4, 2, 3, 2)).to(device)
    rows = rows_for(MASKS[3]).to(device)
    with torch.autocast(device, torch.float16):
        actual = layers(sparse(rows)).features
    actual.sum().backward()
    assert actual.dtype is torch.float16 and layers[0].weight.grad.dtype is torch.float32
    assert_near(actual.cpu(), layers(sparse(rows)).features.cpu(), 1e-2)


@pytest.mark.parametrize(
    ("channels", "turned", "version"), [(2, True, 1), (3, True, 2), (3, False, 1), (2, False, 2)]
)
def test_checkpoints_of_mmcv_and_of_spconv_2(channels, turned, version):
    layer, weight = ops.SubMConv3d(channels, 3, 3, bias=False), normal(3, 3, 3, channels, 3)
    stored = layer.state_dict()
    stored["weight"] = given = weight.permute(4, 0, 1, 2, 3) if turned else weight
    stored._metadata[""]["version"] = version
    layer.load_state_dict(stored)
    assert torch.equal(layer.state_dict()["weight"], weight) and stored["weight"] is given


@pytest.mark.parametrize(
    ("layers", "error", "message"),
    [
        ([ops.SubMConv3d(3, 2, 3)], ValueError, r"SubMConv3d: features.*\[N, 3\]"),
        ([ops.SubMConv2d(2, 2, 3)], ValueError, "SubMConv2d: indices"),
        ([sparse_conv.SubMConv4d(2, 2, 3)], NotImplementedError, "only 2-D and 3-D"),
        ([ops.SparseInverseConv3d(2, 2, 3, "a")], ValueError, "earlier layer, got 'a'"),
        ([ops.SparseConv3d(2, 2, 2, indice_key="a")] * 2, ValueError, "sites, but 'a' has"),
        (
            [ops.SubMConv3d(2, 2, size, indice_key="a") for size in (3, 2)],
            ValueError,
            "with 8 taps, but 'a' has 27",
        ),
    ],
)
def test_errors_name_the_cause(layers, error, message):
    with pytest.raises(error, match=message):
        ops.SparseSequential(*layers)(sparse(rows_for(MASKS[3])))
