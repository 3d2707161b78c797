"""MMCV's sparse convolutions and pooling. The patch keeps MMCV's modules and `SparseConvTensor`."""

import math
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from ascend_ops.meta.checks import check_shape
from ascend_ops.patches.mmcv._patch import replaces
from ascend_ops.sparse_conv3d import SPARSE_NEIGHBOURS, SPARSE_PRODUCT, SPARSE_REVERSE, SPARSE_SITES

# The version with which MMDetection3D marks spconv 2's layers in a checkpoint.
_SPCONV_2 = 2


class _Window(NamedTuple):
    """The settings of a layer, each with values for z, y and x."""

    kernel_size: list[int]
    stride: list[int]
    padding: list[int]
    dilation: list[int]


class _Neighbours(NamedTuple):
    """An entry of `indice_dict`. The sites and the shape have the same positions as in MMCV."""

    targets: Tensor
    sources: Tensor
    table: Tensor  # [targets, taps]: a row of the sources, or -1
    centred: _Window | None  # set only for a submanifold layer
    source_shape: Sequence[int]
    version: int | None = None  # `sources._version`, if torch tracks it


@replaces("sparse_conv", "SparseConvolution.forward", wraps=True)
def _convolve(theirs: Callable[..., Any], self: Any, input: Any) -> Any:
    _check_input(self, input, self.in_channels)
    if self.conv1x1:
        return theirs(self, input)  # a matrix product, whatever the stride
    found, shape = input.find_indice_pair(self.indice_key), _output_shape(self, input)
    if found is None and not self.inverse:
        found = input.indice_dict[self.indice_key] = _neighbours(self, input, shape)
    _check_shared(self, input, found)
    sites, table, symmetric = found.targets, found.table, False
    if self.inverse:
        sites, shape = found.sources, found.source_shape
        table = SPARSE_REVERSE.fast_call(table, len(sites))
    elif found.centred:
        symmetric = all(size % 2 for size in found.centred.kernel_size)
    # A shared table may have fewer taps. Cylinder3D's checkpoints were trained that way.
    weight = self.weight.flatten(0, -3)[: table.shape[1]]
    features = SPARSE_PRODUCT.fast_call(input.features, table, weight, self.bias, symmetric)
    return _following(input, features, sites, shape)


@replaces("sparse_pool", "SparseMaxPool.forward")
def _pool(self: Any, input: Any) -> Any:
    """Runs max pooling. As in MMCV, no result is below 0, and all tied inputs get the gradient."""
    _check_input(self, input, "C")
    shape = _output_shape(self, input)
    found = _neighbours(self, input, shape)
    rows = F.pad(input.features, (0, 0, 1, 0))
    windows = rows.index_select(0, found.table.flatten() + 1).unflatten(0, found.table.shape)
    largest = windows.detach().amax(1).clamp(min=0)
    if windows.requires_grad:
        ties = torch.where(windows == largest[:, None], windows, 0).sum(1)
        largest = largest + (ties - ties.detach()).nan_to_num(0)
    return _following(input, largest, found.targets, shape)


@replaces("sparse_structure", "scatter_nd")
def _scatter_nd(indices: Tensor, updates: Tensor, shape: Sequence[int]) -> Tensor:
    """Scatters for `dense()`. MMCV's version indexes with a list, which torch has deprecated."""
    axes = indices.shape[-1]
    values = updates.reshape(*indices.shape[:-1], *shape[axes:])
    return updates.new_zeros(*shape).index_put_(indices.unbind(-1), values)


@replaces("sparse_conv", "SparseConvolution._load_from_state_dict", wraps=True)
def _load(
    theirs: Callable[..., None],
    self: Any,
    state_dict: dict[str, Any],
    prefix: str,
    local_metadata: dict[str, Any],
    *others: Any,
) -> None:
    """Also loads spconv 2's weights, which have the output channels first instead of last."""
    stored, own = state_dict.get(f"{prefix}weight"), self.weight.shape
    is_turned = isinstance(stored, Tensor) and stored.shape == (own[-1], *own[:-1])
    if is_turned and (len(set(own)) > 1 or local_metadata.get("version") == _SPCONV_2):
        state_dict[f"{prefix}weight"] = state_dict[f"{prefix}weight"].movedim(0, -1).contiguous()
    theirs(self, state_dict, prefix, local_metadata, *others)


def _check_input(layer: Any, input: Any, channels: int | str) -> None:
    op = type(layer).__name__
    if not isinstance(input, sys.modules["mmcv.ops"].SparseConvTensor):
        raise TypeError(f"{op}: input must be MMCV's SparseConvTensor, got {type(input).__name__}")
    check_shape(op, "features", input.features, ["N", channels])
    if getattr(layer, "conv1x1", False):
        return
    if layer.ndim > 3:
        raise NotImplementedError(f"{op}: ascend_ops.patch_mmcv() has only 2-D and 3-D layers")
    check_shape(op, "indices", input.indices, [len(input.features), layer.ndim + 1])
    if len(input.spatial_shape) != layer.ndim:
        raise ValueError(
            f"{op}: spatial_shape must have {layer.ndim} sizes, got {list(input.spatial_shape)}"
        )


def _check_shared(layer: Any, input: Any, found: _Neighbours | None) -> None:
    must = f"{type(layer).__name__}: indice_key must name an earlier layer"
    if found is None:
        raise ValueError(f"{must}, got {layer.indice_key!r}")
    taps, own_taps = found.table.shape[1], math.prod(layer.kernel_size)
    if taps > own_taps or (layer.inverse and taps != own_taps):
        raise ValueError(f"{must} with {own_taps} taps, but {layer.indice_key!r} has {taps}")
    sites, own_sites = len(found.targets if layer.inverse else found.sources), len(input.features)
    if sites != own_sites:
        raise ValueError(f"{must} with {own_sites} sites, but {layer.indice_key!r} has {sites}")


def _output_shape(layer: Any, input: Any) -> Sequence[int]:
    if layer.subm:
        return input.spatial_shape
    sizes = sys.modules["mmcv.ops.sparse_ops"]
    settings = input.spatial_shape, layer.kernel_size, layer.stride, layer.padding, layer.dilation
    if getattr(layer, "transposed", False):
        return sizes.get_deconv_output_size(*settings, layer.output_padding)
    return sizes.get_conv_output_size(*settings)


def _neighbours(layer: Any, input: Any, output_shape: Sequence[int]) -> _Neighbours:
    sources, batch = input.indices, int(input.batch_size)
    sites = sources if layer.ndim == 3 else _with_z(sources)
    shape, new_shape = _in_3d(input.spatial_shape), _in_3d(output_shape)
    kernel_size, dilation = _in_3d(layer.kernel_size), _in_3d(layer.dilation)
    if layer.subm:  # MMCV ignores the stride and padding of such a layer
        padding = [size // 2 * step for size, step in zip(kernel_size, dilation, strict=True)]
        window = _Window(kernel_size, [1, 1, 1], padding, dilation)
        # Residual blocks have no `indice_key`, and would each compute the same table.
        last, version = input.indice_dict.get(None), None
        if not sources.is_inference():
            version = sources._version
            if (
                last
                and last.sources is sources
                and (last.centred, last.version) == (window, version)
            ):
                return last
        table = SPARSE_NEIGHBOURS.fast_call(sites, None, shape, batch, *window)
        return _Neighbours(sources, sources, table, window, input.spatial_shape, version)
    window = _Window(kernel_size, _in_3d(layer.stride), _in_3d(layer.padding, 0), dilation)
    transposed = getattr(layer, "transposed", False)
    targets = SPARSE_SITES.fast_call(sites, shape, batch, new_shape, *window, transposed)
    if transposed:
        table = SPARSE_NEIGHBOURS.fast_call(targets, sites, new_shape, batch, *window)
        table = SPARSE_REVERSE.fast_call(table, len(targets))
    else:
        table = SPARSE_NEIGHBOURS.fast_call(sites, targets, shape, batch, *window)
    if layer.ndim == 2:
        targets = torch.cat([targets[:, :1], targets[:, 2:]], 1)
    return _Neighbours(targets, sources, table, None, input.spatial_shape)


def _in_3d(sizes: Sequence[int], for_z: int = 1) -> list[int]:
    return [for_z] * (3 - len(sizes)) + [int(size) for size in sizes]


def _with_z(sites: Tensor) -> Tensor:
    return torch.cat([sites[:, :1], torch.zeros_like(sites[:, :1]), sites[:, 1:]], 1)


def _following(input: Any, features: Tensor, sites: Tensor, shape: Sequence[int]) -> Any:
    output = sys.modules["mmcv.ops"].SparseConvTensor(features, sites, shape, input.batch_size)
    output.indice_dict, output.grid = input.indice_dict, input.grid
    return output
