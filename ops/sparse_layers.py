"""Sparse convolutions as modules, and the tensor that carries their tables from layer to layer."""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, SupportsIndex

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ascend_ops.library import as_bool, as_int, as_ints, check_tensor, fx_node, has_proxy
from ascend_ops.library.arguments import Integers
from ascend_ops.library.jit_trace import for_aten
from ascend_ops.meta import sparse_conv3d as rules
from ascend_ops.meta.checks import known
from ascend_ops.meta.sparse_conv3d import OP
from ascend_ops.scatter_rows import scatter_rows
from ascend_ops.sparse_conv3d import (
    SPARSE_NEIGHBOURS,
    SPARSE_REVERSE,
    as_sites,
    convolve,
    strided_table,
    triple,
)

_BATCH_NORMS = nn.BatchNorm1d, nn.SyncBatchNorm
_ONE_TAP = (1, 1, 1), (1, 1, 1), (0, 0, 0), (1, 1, 1)  # kernel_size, stride, padding, dilation


@dataclass(eq=False, repr=False)
class _Origin:
    """The input sites and the table of a strided layer, which its inverse layer needs."""

    sites: Tensor
    spatial_shape: Sequence[int]
    tables: dict[str, Tensor]
    origin: "_Origin | None"
    table: Tensor
    kernel_size: Sequence[int]


@dataclass(eq=False, repr=False)
class SparseTensor:
    """Features at some cells of a batch of grids, which are 0 elsewhere.

    Args:
        features (Tensor[N, C]): a row for each site.
        sites (Tensor[N, 4]): distinct integer rows of (batch, z, y, x).
        spatial_shape: a grid's ``(depth, height, width)``.
        batch_size: the number of grids.

    The layers fill in ``tables`` and ``origin``, which are valid only for these sites.
    Assigning to ``sites`` drops both.
    """

    features: Tensor
    sites: Tensor
    spatial_shape: Sequence[int]
    batch_size: int
    tables: dict[str, Tensor] = field(default_factory=dict)
    origin: _Origin | None = None

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name == "sites":
            self.tables, self.origin = {}, None

    @classmethod
    def from_dense(cls, dense: Tensor) -> "SparseTensor":
        """Returns the cells of ``dense``, ``[B, C, D, H, W]``, at which any channel is not 0."""
        check_tensor("SparseTensor.from_dense", "dense", dense)
        if dense.dim() != 5:
            raise ValueError(
                "SparseTensor.from_dense: dense must have shape [B, C, D, H, W], "
                f"got {list(dense.shape)}"
            )
        sites = (dense != 0).any(1).nonzero()
        features = dense.movedim(1, -1)[sites.unbind(1)]
        return cls(features, sites.int(), tuple(dense.shape[2:]), dense.shape[0])

    def with_features(self, features: Tensor) -> "SparseTensor":
        """Returns a sparse tensor with the same sites and the given ``features``."""
        grid = self.spatial_shape, self.batch_size
        return SparseTensor(features, self.sites, *grid, self.tables, self.origin)

    def to(self, device: torch.device | str) -> "SparseTensor":
        """Returns this tensor on ``device``, without the layers' tables."""
        grid = self.spatial_shape, self.batch_size
        features = self.features.to(device)  # a dtype must not reach the sites
        return SparseTensor(features, self.sites.to(features.device), *grid)

    def dense(self) -> Tensor:
        """Returns the grids as a contiguous ``[B, C, D, H, W]`` tensor."""
        sites, shape, batch_size = _parts(self)
        rules.check_rows(self.features, sites)
        rules.check_triple("spatial_shape", shape, 1, rules.MAX_INT32)
        if sites.is_cpu:  # building an empty table raises for invalid sites
            SPARSE_NEIGHBOURS.fast_call(sites, sites[:0], shape, batch_size, *_ONE_TAP)
        sites = sites.long() if known(batch_size * math.prod(shape) > rules.MAX_INT32) else sites
        sizes = [for_aten(size) for size in (batch_size, *shape)]
        cells = math.prod(sizes)
        index = torch.zeros_like(sites[:, 0])
        is_inside = torch.ones_like(index, dtype=torch.bool)
        for at, size in zip(sites.unbind(1), sizes, strict=True):
            inside = at.clamp(min=0).clamp(max=size - 1)
            index, is_inside = index * size + inside, is_inside & (inside == at)
        rows = scatter_rows(self.features, torch.where(is_inside, index, cells), cells)
        return rows.view(*sizes, rows.shape[1]).movedim(-1, 1).contiguous()

    def __repr__(self) -> str:
        return (
            f"SparseTensor(features={self.features!r}, sites={self.sites!r}, "
            f"spatial_shape={self.spatial_shape}, batch_size={self.batch_size})"
        )


for _kind in (_Origin, SparseTensor):
    torch.export.register_dataclass(_kind, serialized_type_name=f"ascend_ops.{_kind.__name__}")
    torch.serialization.add_safe_globals([_kind])  # a saved program holds its example inputs


def _parts(input: SparseTensor) -> tuple[Tensor, list[int], int]:
    """Returns the sites, spatial shape and batch size in the form that the operators accept."""
    if not isinstance(input, SparseTensor):
        raise TypeError(f"{OP}: input must be a SparseTensor, got {type(input).__name__}")
    check_tensor(OP, "features", input.features)
    return (
        as_sites(input.sites),
        as_ints(OP, "spatial_shape", input.spatial_shape, symbolic=True),
        as_int(OP, "batch_size", input.batch_size, symbolic=True),
    )


class SparseModule(nn.Module):
    """The base of a module that takes a :class:`SparseTensor`, such as a residual block."""


class SparseSequential(nn.Sequential, SparseModule):
    """Passes the sparse tensor to each :class:`SparseModule`, and its features to other modules."""

    def forward(self, input: Any) -> Any:
        for module in self:
            if isinstance(module, SparseModule) or isinstance(input, Tensor):
                input = module(input)
            elif isinstance(module, _BATCH_NORMS) and torch.compiler.is_compiling():
                input = input.with_features(_traced_batch_norm(module, input.features))
            else:
                input = input.with_features(module(input.features))
        return input


def _traced_batch_norm(norm: nn.BatchNorm1d | nn.SyncBatchNorm, features: Tensor) -> Any:
    """Applies `norm` in a trace, where the row count is unknown after a strided layer.

    torch's batch norm would branch on whether there are 0 or 1 rows.
    """
    rows = features.shape[0]
    if known(rows > 1) or known(rows <= 1):
        return norm(features)
    if norm.training or norm.running_mean is None:
        torch._check(rows > 1)
        return norm(features)
    return norm(F.pad(features, (0, 0, 0, 2)))[:rows]


class _Convolution(SparseModule):
    """The base of the sparse layers. It holds the same parameters as `torch.nn.Conv3d`."""

    _SHOWN: tuple[str, ...] = ()

    def __init__(
        self,
        in_channels: SupportsIndex,
        out_channels: SupportsIndex,
        kernel_size: Integers,
        bias: bool,
    ) -> None:
        super().__init__()
        self.in_channels = inputs = as_int(OP, "in_channels", in_channels)
        self.out_channels = outputs = as_int(OP, "out_channels", out_channels)
        if min(inputs, outputs) < 1:
            raise ValueError(
                f"{OP}: in_channels and out_channels must be positive, got {inputs} and {outputs}"
            )
        self.kernel_size = tuple(triple("kernel_size", kernel_size))
        rules.check_window(self.kernel_size, *_ONE_TAP[1:])
        self.weight = nn.Parameter(torch.empty(outputs, inputs, *self.kernel_size))
        self.bias = nn.Parameter(torch.empty(outputs)) if as_bool(OP, "bias", bias) else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Initializes the parameters as `torch.nn.Conv3d` does."""
        bound = 1 / math.sqrt(self.weight.shape[1:].numel())
        for parameter in self.parameters(recurse=False):
            nn.init.uniform_(parameter, -bound, bound)

    def extra_repr(self) -> str:
        shown = "".join(f"{name}={getattr(self, name)}, " for name in ("kernel_size", *self._SHOWN))
        return f"{self.in_channels}, {self.out_channels}, {shown}bias={self.bias is not None}"


class SubmanifoldConv3d(_Convolution):
    """:func:`sparse_conv3d` with ``submanifold=True``, from and to a :class:`SparseTensor`.

    Its result carries the table of neighbours. Later layers with this kernel size and dilation use
    it for as long as the sites stay the same.
    """

    _SHOWN = ("dilation",)

    def __init__(
        self,
        in_channels: SupportsIndex,
        out_channels: SupportsIndex,
        kernel_size: Integers = 3,
        *,
        dilation: Integers = 1,
        bias: bool = True,
    ) -> None:
        super().__init__(in_channels, out_channels, kernel_size, bias)
        self.dilation = tuple(triple("dilation", dilation))
        rules.centred_padding(self.kernel_size, (1, 1, 1), (0, 0, 0), self.dilation)

    def forward(self, input: SparseTensor) -> SparseTensor:
        return _submanifold(input, self.weight, self.bias, self.kernel_size, self.dilation)


class SparseConv3d(_Convolution):
    """:func:`sparse_conv3d`, from and to a :class:`SparseTensor`."""

    _SHOWN = ("stride", "padding", "dilation")

    def __init__(
        self,
        in_channels: SupportsIndex,
        out_channels: SupportsIndex,
        kernel_size: Integers,
        stride: Integers = 1,
        padding: Integers = 0,
        dilation: Integers = 1,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(in_channels, out_channels, kernel_size, bias)
        self.stride = tuple(triple("stride", stride))
        self.padding = tuple(triple("padding", padding))
        self.dilation = tuple(triple("dilation", dilation))
        rules.check_window(self.kernel_size, self.stride, self.padding, self.dilation)

    def forward(self, input: SparseTensor) -> SparseTensor:
        window = self.kernel_size, self.stride, self.padding, self.dilation
        return _strided(input, self.weight, self.bias, *window)


class SparseInverseConv3d(_Convolution):
    """Restores the input sites of the latest :class:`SparseConv3d` that is not yet inverted.

    This layer must have that layer's kernel size, and it reuses that layer's table. The values
    equal those of ``conv_transpose3d`` with ``weight.transpose(0, 1)``.
    """

    def __init__(
        self,
        in_channels: SupportsIndex,
        out_channels: SupportsIndex,
        kernel_size: Integers,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(in_channels, out_channels, kernel_size, bias)

    def forward(self, input: SparseTensor) -> SparseTensor:
        return _inverse(input, self.weight, self.bias, self.kernel_size)


def _submanifold(
    input: SparseTensor,
    weight: Tensor,
    bias: Tensor | None,
    kernel_size: Sequence[int],
    dilation: Sequence[int],
) -> Any:
    if has_proxy(input, weight):
        return fx_node(_submanifold, input, weight, bias, kernel_size, dilation)
    sites, *grid = _parts(input)
    rules.check_layer(input.features, sites, weight)
    key = " ".join([str(number) for number in (*kernel_size, *dilation)])
    table = input.tables.get(key)
    if table is None:
        padding = rules.centred_padding(kernel_size, (1, 1, 1), (0, 0, 0), dilation)
        window = kernel_size, (1, 1, 1), padding, dilation
        table = SPARSE_NEIGHBOURS.fast_call(sites, None, *grid, *window)
    features = convolve(input.features, table, weight, bias, symmetric=True)
    tables = {**input.tables, key: table}
    return SparseTensor(
        features, sites, input.spatial_shape, input.batch_size, tables, input.origin
    )


def _strided(
    input: SparseTensor, weight: Tensor, bias: Tensor | None, *window: Sequence[int]
) -> Any:
    if has_proxy(input, weight):
        return fx_node(_strided, input, weight, bias, *window)
    sites, shape, batch_size = _parts(input)
    rules.check_layer(input.features, sites, weight)
    targets, table, output_shape = strided_table(sites, shape, batch_size, *window)
    features = convolve(input.features, table, weight, bias, symmetric=False)
    origin = _Origin(sites, tuple(shape), input.tables, input.origin, table, window[0])
    return SparseTensor(features, targets, tuple(output_shape), batch_size, {}, origin)


def _inverse(
    input: SparseTensor, weight: Tensor, bias: Tensor | None, kernel_size: Sequence[int]
) -> Any:
    if has_proxy(input, weight):
        return fx_node(_inverse, input, weight, bias, kernel_size)
    sites, _, batch_size = _parts(input)
    rules.check_layer(input.features, sites, weight)
    origin = input.origin
    if origin is None or rules.differ(origin.table.shape[0], sites.shape[0]):
        raise ValueError(
            f"{OP}: the input of SparseInverseConv3d must have the sites that a SparseConv3d gave, "
            "got a tensor that no such layer led to"
        )
    if tuple(origin.kernel_size) != tuple(kernel_size):
        raise ValueError(
            f"{OP}: kernel_size must be that of the layer to undo, {list(origin.kernel_size)}, "
            f"got {list(kernel_size)}"
        )
    rows = as_int(OP, "rows", origin.sites.shape[0], symbolic=True)
    table = SPARSE_REVERSE.fast_call(origin.table, rows)
    features = convolve(input.features, table, weight, bias, symmetric=False)
    grid = origin.spatial_shape, batch_size
    return SparseTensor(features, origin.sites, *grid, origin.tables, origin.origin)


# Where each of conv3d's [out, in, KD, KH, KW] is in another library's weight.
_AXES = {"spconv": (0, 4, 1, 2, 3), "mmcv": (4, 3, 0, 1, 2)}


def converted_weights(
    model: nn.Module, state_dict: dict[str, Any], source: Literal["spconv", "mmcv"]
) -> dict[str, Any]:
    """Converts a checkpoint's sparse convolution weights to the layout of ``conv3d``.

    Args:
        model: the model to load. Only the weights of its sparse convolutions are converted.
        state_dict: a checkpoint from spconv or MMCV. It is not modified.
        source: ``"spconv"`` for spconv 2, or ``"mmcv"`` for MMCV and spconv 1.

    Returns:
        A new dict, ready for ``model.load_state_dict``.
    """
    op = "converted_weights"
    if source not in _AXES:
        raise ValueError(f"{op}: source must be one of {list(_AXES)}, got {source!r}")
    converted = copy.copy(state_dict)  # with its `_metadata`
    for path, layer in model.named_modules(remove_duplicate=False):
        name = f"{path}.weight".lstrip(".")
        if isinstance(layer, _Convolution) and name in state_dict:
            theirs = state_dict[name]
            shape = layer.weight.movedim((0, 1, 2, 3, 4), _AXES[source]).shape
            if theirs.shape != shape:
                raise ValueError(
                    f"{op}: {name} must have {source}'s shape {list(shape)}, "
                    f"got {list(theirs.shape)}"
                )
            converted[name] = theirs.permute(_AXES[source]).contiguous()
    return converted
