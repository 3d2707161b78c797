"""sparse_conv3d: a convolution of the occupied cells of a grid, and the operators it is made of.

`sparse_sites` finds the output's sites. `sparse_neighbours` builds the table that lists the input
sites under each output site's window. `sparse_product` convolves over a table, `sparse_reverse`
inverts a table, and `sparse_weight_grad` computes the weight's gradient. Derivatives of any order
need only these operators and a sum.
"""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ascend_ops.library import Operator, as_bool, as_ints, check_tensor, cpu, fx_node, has_proxy
from ascend_ops.library.arguments import Integers
from ascend_ops.library.batching import sample_by_sample
from ascend_ops.meta import sparse_conv3d as rules
from ascend_ops.meta.checks import INTEGERS, check_dtype
from ascend_ops.meta.sparse_conv3d import OP
from ascend_ops.shared import sparse_reference as references
from ascend_ops.shared.folding import DENSE_COPY
from ascend_ops.shared.ordered_sum import ORDERED_SUM


def sparse_conv3d(
    features: Tensor,
    sites: Tensor,
    spatial_shape: Integers,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Integers = 1,
    padding: Integers = 0,
    dilation: Integers = 1,
    *,
    submanifold: bool = False,
) -> tuple[Tensor, Tensor]:
    """Computes ``conv3d`` of a grid that is 0 outside ``sites``, only at the output's sites.

    Sums are float32, or float64 for float64 features. Features, weight and bias get gradients.

    Args:
        features (Tensor[N, C]): float16, bfloat16, float32 or float64, a row for each site.
        sites (Tensor[N, 4]): distinct integer rows of (batch, z, y, x), in any order. A batch
            index is under 65,536.
        spatial_shape: the grid's ``(depth, height, width)``.
        weight (Tensor[O, C, KD, KH, KW]): in the dtype of ``features``, except under autocast.
        bias (Tensor[O]): in the dtype of ``features``, except under autocast.
        stride, padding, dilation: as for ``conv3d``, one integer or three.
        submanifold: keep the input's sites and their order, with the window centred on each. The
            kernel's sizes must be odd and the stride 1. ``padding`` may be left at 0.

    Returns:
        Features ``[M, O]`` and their sites ``[M, 4]``. Unless ``submanifold`` is set, the output
        has every site whose window holds an input site, in sorted order. The output's sites are
        int64 for int64 ``sites``, and int32 for smaller integers.
    """
    arguments = features, sites, spatial_shape, weight, bias, stride, padding, dilation
    if has_proxy(*arguments, submanifold):
        return fx_node(sparse_conv3d, *arguments, submanifold=submanifold)
    check_tensor(OP, "features", features)
    check_tensor(OP, "weight", weight)
    if bias is not None:
        check_tensor(OP, "bias", bias)
    sites = as_sites(sites)
    rules.check_layer(features, sites, weight)
    shape = as_ints(OP, "spatial_shape", spatial_shape, symbolic=True)
    kernel_size = as_ints(OP, "weight", tuple(weight.shape[2:]), symbolic=True)
    steps = triple("stride", stride), triple("padding", padding), triple("dilation", dilation)
    if as_bool(OP, "submanifold", submanifold):
        centred = rules.centred_padding(kernel_size, *steps)
        window = kernel_size, steps[0], centred, steps[2]
        table = SPARSE_NEIGHBOURS.fast_call(sites, None, shape, None, *window)
        return convolve(features, table, weight, bias, symmetric=True), sites.clone()
    targets, table, _ = strided_table(sites, shape, None, kernel_size, *steps)
    return convolve(features, table, weight, bias, symmetric=False), targets


def as_sites(sites: Tensor) -> Tensor:
    """Checks the sites, and returns them in a dtype that the operators accept."""
    check_tensor(OP, "sites", sites)
    check_dtype(OP, "sites", sites, INTEGERS)
    if sites.dtype in rules.SITE_DTYPES:
        return sites
    return sites.int() if sites.dtype.itemsize < 4 else sites.long()


def triple(name: str, value: Integers) -> list[int]:
    values = as_ints(OP, name, value)
    return values * 3 if len(values) == 1 else values


def strided_table(
    sites: Tensor, spatial_shape: Sequence[int], batch_size: int | None, *window: Sequence[int]
) -> tuple[Tensor, Tensor, list[int]]:
    """Returns the output's sites, the table and the output's spatial shape.

    `window` is (kernel_size, stride, padding, dilation).
    """
    grid, output_shape = (spatial_shape, batch_size), rules.strided_shape(spatial_shape, *window)
    targets = SPARSE_SITES.fast_call(sites, *grid, output_shape, *window, False)
    return targets, SPARSE_NEIGHBOURS.fast_call(sites, targets, *grid, *window), output_shape


def convolve(
    features: Tensor, table: Tensor, weight: Tensor, bias: Tensor | None, *, symmetric: bool
) -> Tensor:
    """Calls `sparse_product` with a weight that has the shape of `conv3d`'s weight."""
    if weight.device.type == "npu" and not weight.is_contiguous():
        weight = DENSE_COPY.op(weight)  # in a private format, flatten would compile a legacy kernel
    by_tap = weight.flatten(2).permute(2, 1, 0)
    return SPARSE_PRODUCT.fast_call(features, table, by_tap, bias, symmetric)


def _fake_sites(sites: Tensor, transposed: bool, **geometry: Any) -> Tensor:
    no_sites = rules.sparse_sites(sites, **geometry)
    if sites.is_meta:
        raise ValueError(
            f"{OP}: sites must hold data, which sets the result's size, got a meta tensor"
        )
    if isinstance(sites.shape[0], int) and sites.shape[0] == 0:
        return no_sites
    return sites.new_empty(torch.library.get_ctx().new_dynamic_size(), 4)


_REFUSES = {
    "dtensor": "a site's neighbours may be on any rank",
    "onnx": "ONNX has no sparse convolution",
    "torchair": "no GE node is known to find a site's neighbours",
}
_operator = functools.partial(Operator, known_as=[OP], refuses=_REFUSES)
_float_operator = functools.partial(
    _operator, refuses=_REFUSES | {"npu float64": "no chip has a float64 matrix product"}
)
_GRID = "SymInt[] spatial_shape, SymInt? batch_size"
_WINDOW = "SymInt[] kernel_size, int[] stride, SymInt[] padding, int[] dilation"

# This operator is defined first, because `npu.supports` and `npu.describe` report on the first.
# `symmetric` promises that the table's reverse is the table with its taps in the opposite order.
SPARSE_PRODUCT = _float_operator(
    "ascend_ops::sparse_product(Tensor features, Tensor table, Tensor weight, Tensor? bias,"
    " bool symmetric) -> Tensor",
    rules.sparse_product,
    references.product_reference,
)
SPARSE_SITES = _operator(
    f"ascend_ops::sparse_sites(Tensor sites, {_GRID}, SymInt[] output_shape, {_WINDOW},"
    " bool transposed) -> Tensor",
    rules.sparse_sites,
    references.sites_reference,
    _fake_sites,
)
SPARSE_NEIGHBOURS = _operator(
    f"ascend_ops::sparse_neighbours(Tensor sites, Tensor? targets, {_GRID}, {_WINDOW}) -> Tensor",
    rules.sparse_neighbours,
    references.neighbours_reference,
)
SPARSE_REVERSE = _operator(
    "ascend_ops::sparse_reverse(Tensor table, SymInt rows) -> Tensor",
    rules.sparse_reverse,
    references.reverse_reference,
)
SPARSE_WEIGHT_GRAD = _float_operator(
    "ascend_ops::sparse_weight_grad(Tensor features, Tensor table, Tensor grad, bool symmetric)"
    " -> Tensor",
    rules.sparse_weight_grad,
    references.weight_grad_reference,
)
_OF_FIXED_SIZE = SPARSE_NEIGHBOURS, SPARSE_REVERSE, SPARSE_PRODUCT, SPARSE_WEIGHT_GRAD
for _of_fixed_size in _OF_FIXED_SIZE:
    _of_fixed_size.reuses_memory = True


@SPARSE_SITES.cpu_kernel
def _sites_on_cpu(out: Tensor, sites: Tensor, batch_size: int | None, **geometry: Any) -> None:
    out.set_(
        cpu.kernels.sparse_sites(sites.contiguous(), rules.batch_limit(batch_size), **geometry)
    )


@SPARSE_NEIGHBOURS.cpu_kernel
def _neighbours_on_cpu(
    out: Tensor, sites: Tensor, targets: Tensor | None, batch_size: int | None, **geometry: Any
) -> None:
    targets = None if targets is None else targets.contiguous()
    samples = rules.batch_limit(batch_size)
    cpu.kernels.sparse_neighbours(cpu.width, out, sites.contiguous(), targets, samples, **geometry)


@SPARSE_REVERSE.cpu_kernel
def _reverse_on_cpu(out: Tensor, table: Tensor) -> None:
    cpu.kernels.sparse_reverse(cpu.width, out, table.contiguous())


@SPARSE_PRODUCT.cpu_kernel
def _product_on_cpu(
    out: Tensor, features: Tensor, table: Tensor, weight: Tensor, bias: Tensor | None
) -> None:
    cpu.kernels.sparse_product(
        cpu.width, out, features.contiguous(), table.contiguous(), weight, bias
    )


@SPARSE_WEIGHT_GRAD.cpu_kernel
def _weight_grad_on_cpu(out: Tensor, features: Tensor, table: Tensor, grad: Tensor) -> None:
    cpu.kernels.sparse_weight_grad(cpu.width, out, *map(Tensor.contiguous, (features, table, grad)))


def _features_grad(
    grad: Tensor, table: Tensor, weight: Tensor, rows: int, symmetric: bool
) -> Tensor:
    if symmetric:
        return SPARSE_PRODUCT.fast_call(grad, table, weight.flip(0).mT, None, True)
    reverse = SPARSE_REVERSE.fast_call(table, rows)
    return SPARSE_PRODUCT.fast_call(grad, reverse, weight.mT, None, False)


def _product_backward(
    grad: Tensor,
    needs_grad: Sequence[bool | None],
    features: Tensor,
    table: Tensor,
    weight: Tensor,
    symmetric: bool,
) -> tuple[Tensor | None, ...]:
    of_features, of_weight, of_bias = needs_grad
    return (
        _features_grad(grad, table, weight, features.shape[0], symmetric) if of_features else None,
        SPARSE_WEIGHT_GRAD.fast_call(features, table, grad, symmetric) if of_weight else None,
        # On the CPU, the last bits of torch's sum would depend on the thread count.
        ORDERED_SUM.fast_call(grad, [0]).reshape(grad.shape[1]) if of_bias else None,
    )


def _product_jvp(
    tangents: Sequence[Any],
    _: Tensor,
    features: Tensor,
    table: Tensor,
    weight: Tensor,
    symmetric: bool,
) -> Tensor:
    of_features, of_weight, of_bias = tangents
    moved = SPARSE_PRODUCT.fast_call(of_features, table, weight, of_bias, symmetric)
    return moved + SPARSE_PRODUCT.fast_call(features, table, of_weight, None, symmetric)


def _weight_grad_backward(
    change: Tensor,
    needs_grad: Sequence[bool],
    features: Tensor,
    table: Tensor,
    grad: Tensor,
    symmetric: bool,
) -> tuple[Tensor | None, ...]:
    of_features, of_grad = needs_grad
    return (
        _features_grad(grad, table, change, features.shape[0], symmetric) if of_features else None,
        SPARSE_PRODUCT.fast_call(features, table, change, None, symmetric) if of_grad else None,
    )


def _weight_grad_jvp(
    tangents: Sequence[Tensor],
    _: Tensor,
    features: Tensor,
    table: Tensor,
    grad: Tensor,
    symmetric: bool,
) -> Tensor:
    moved = SPARSE_WEIGHT_GRAD.fast_call(tangents[0], table, grad, symmetric)
    return moved + SPARSE_WEIGHT_GRAD.fast_call(features, table, tangents[1], symmetric)


SPARSE_PRODUCT.derivatives(
    ["features", "weight", "bias"], backward=_product_backward, jvp=_product_jvp
)
SPARSE_WEIGHT_GRAD.derivatives(
    ["features", "grad"], backward=_weight_grad_backward, jvp=_weight_grad_jvp
)
for _of_integers in (SPARSE_SITES, SPARSE_NEIGHBOURS, SPARSE_REVERSE):
    _of_integers.derivatives(of=[])


@SPARSE_PRODUCT.autocast
def _autocast(
    features: Tensor, table: Tensor, weight: Tensor, bias: Tensor | None, symmetric: bool
) -> Tensor:
    """Computes in autocast's dtype, as `conv3d` does."""
    dtype = torch.get_autocast_dtype(features.device.type)

    def lowered(tensor: Tensor) -> Tensor:
        is_cast = tensor.is_floating_point() and tensor.dtype is not torch.float64
        return tensor.to(dtype) if is_cast else tensor

    bias = None if bias is None else lowered(bias)
    return SPARSE_PRODUCT.op(lowered(features), table, lowered(weight), bias, symmetric)


def _one_sample_at_a_time(operator: Operator) -> None:
    @operator.vmap
    def rule(size: int, batched: set[str], **arguments: Any) -> Any:
        return sample_by_sample(operator, size, batched, arguments)


for _of_fixed_size in _OF_FIXED_SIZE:
    _one_sample_at_a_time(_of_fixed_size)


@SPARSE_SITES.vmap
def _sites_vmap(size: int, batched: set[str], **arguments: Any) -> Any:
    raise ValueError(
        f"{OP}: vmap can map over sites only in a submanifold layer, since in any other they set "
        "the result's size"
    )
