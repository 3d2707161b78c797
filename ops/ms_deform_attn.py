"""ms_deform_attn: weighted sums of bilinear samples from the levels of a feature pyramid."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple, SupportsIndex

import torch
from torch import Tensor

from ascend_ops.library import Operator, as_ints, check_tensor, cpu, fx_node, has_proxy
from ascend_ops.library.arguments import is_sequence, read_ints
from ascend_ops.library.nested import map_tensors
from ascend_ops.library.precision import compute_dtype
from ascend_ops.meta import ms_deform_attn as rules
from ascend_ops.meta.checks import INTEGERS, check_dtype
from ascend_ops.meta.ms_deform_attn import levels_of
from ascend_ops.shared.bilinear import bilinear_taps
from ascend_ops.shared.long_sums import PairwiseSum, add_at, sum_dtype
from ascend_ops.shared.wide_results import computed_in

_OP = "ms_deform_attn"


def ms_deform_attn(
    value: Tensor,
    spatial_shapes: Sequence[Sequence[SupportsIndex]] | Tensor,
    sampling_locations: Tensor,
    attention_weights: Tensor,
) -> Tensor:
    """Computes multi-scale deformable attention, as in Deformable DETR, RT-DETR and Grounding DINO.

    Each query and head gets a weighted sum of bilinear samples, taken as ``grid_sample`` does with
    zero padding and ``align_corners=False``. Positions and sums are float32, or float64 for a
    float64 ``value``. A location that is not finite gives NaN. The three float tensors may differ
    in dtype, and all get gradients.

    Args:
        value (Tensor[N, S, heads, depth]): the feature maps of all levels, flattened and
            concatenated.
        spatial_shapes: each level's ``(height, width)``, or an integer tensor ``[levels, 2]``,
            which is read on the host. The areas must add up to ``S``.
        sampling_locations (Tensor[N, queries, heads, levels, points, 2]): (x, y), with 0 and 1 at
            the outer edges of each feature map.
        attention_weights (Tensor[N, queries, heads, levels, points]): each sample's weight.

    Returns:
        Tensor[N, queries, heads * depth]: contiguous, in the dtype of ``value``.
    """
    if has_proxy(value, spatial_shapes, sampling_locations, attention_weights):
        return fx_node(ms_deform_attn, value, spatial_shapes, sampling_locations, attention_weights)
    check_tensor(_OP, "value", value)
    check_tensor(_OP, "sampling_locations", sampling_locations)
    check_tensor(_OP, "attention_weights", attention_weights)
    sizes = _flat_sizes(spatial_shapes, value)
    return MS_DEFORM_ATTN.fast_call(value, sizes, sampling_locations, attention_weights)


def _flat_sizes(shapes: Any, value: Tensor) -> list[int]:
    if isinstance(shapes, Tensor):
        return _read_sizes(shapes, value)
    if not is_sequence(shapes):
        raise TypeError(
            f"{_OP}: spatial_shapes must be a sequence or a tensor, got {type(shapes).__name__}"
        )
    sizes = []
    for shape in shapes:
        pair = as_ints(_OP, "spatial_shapes", shape, symbolic=True)
        if len(pair) != 2:
            raise ValueError(f"{_OP}: spatial_shapes must hold (height, width) pairs, got {shape}")
        sizes += pair
    return sizes


def _read_sizes(shapes: Tensor, value: Tensor) -> list[int]:
    check_tensor(_OP, "spatial_shapes", shapes)
    check_dtype(_OP, "spatial_shapes", shapes, INTEGERS)
    if shapes.dim() != 2 or shapes.shape[1] != 2:  # torch.compile cannot follow check_shape
        raise ValueError(
            f"{_OP}: spatial_shapes must have shape [levels, 2], got {list(shapes.shape)}"
        )
    if shapes.is_meta and value.is_meta and value.dim() > 1:
        # The result's shape is the same for any levels that fit.
        return [value.shape[1] - len(shapes) + 1, *[1] * shapes.numel()][: shapes.numel()]
    return read_ints(shapes.cpu().long().flatten())


class _Samples(NamedTuple):
    """The samples of one level, as [N, queries, heads, points].

    The fields from `rows` on also cover the four taps of each sample: the pixels around it.
    """

    y: Tensor
    x: Tensor
    rows: Tensor  # flat row indices into the level's [N * pixels * heads, depth] values
    on_map: Tensor
    weights: Tensor
    values: Tensor  # [..., 4, depth]


def _samples(value: Tensor, sizes: Sequence[int], locations: Tensor) -> Iterator[_Samples]:
    images, _, heads, depth = value.shape
    dtype = compute_dtype(value.dtype)
    image = torch.arange(images, device=value.device).view(images, 1, 1, 1, 1)
    head = torch.arange(heads, device=value.device).view(heads, 1, 1)
    for level, (start, height, width) in enumerate(levels_of(sizes)):
        x, y = locations[:, :, :, level].to(dtype).unbind(-1)
        x, y = x * width - 0.5, y * height - 0.5
        taps = zip(*bilinear_taps(y, x, height, width), strict=True)
        pixels, on_map, weights = (torch.stack(field, -1) for field in taps)
        rows = ((image * (height * width) + pixels) * heads + head).flatten()
        table = value[:, start : start + height * width].to(dtype).flatten(0, 2)
        values = table.index_select(0, rows).view(*pixels.shape, depth)
        values = torch.where(on_map[..., None], values, 0)
        yield _Samples(y, x, rows, on_map, weights, values)


def reference(
    value: Tensor,
    spatial_shapes: Sequence[int],
    sampling_locations: Tensor,
    attention_weights: Tensor,
) -> Tensor:
    shape = *attention_weights.shape[:2], value.shape[2] * value.shape[3]
    if not spatial_shapes or 0 in shape:
        return value.new_zeros(shape)
    attention = attention_weights.to(compute_dtype(value.dtype))
    levels = PairwiseSum()
    for level, samples in enumerate(_samples(value, spatial_shapes, sampling_locations)):
        shares = attention[:, :, :, level, :, None] * samples.weights
        levels.add((samples.values * shares[..., None]).sum((3, 4)))
    return levels.total().flatten(2)


def backward_reference(
    grad: Tensor,
    value: Tensor,
    spatial_shapes: Sequence[int],
    sampling_locations: Tensor,
    attention_weights: Tensor,
) -> tuple[Tensor, ...]:
    if attention_weights.numel() == 0:
        return tuple(map(torch.zeros_like, (value, sampling_locations, attention_weights)))
    images, _, heads, depth = value.shape
    attention = attention_weights.to(compute_dtype(value.dtype))
    grad = grad.to(attention.dtype).reshape(*attention.shape[:3], 1, 1, depth)
    by_value, by_location, by_weight = [], [], []
    each_level = _samples(value, spatial_shapes, sampling_locations)
    for (_, height, width), weight, samples in zip(
        levels_of(spatial_shapes), attention.unbind(3), each_level, strict=True
    ):
        shares = (weight[..., None] * samples.weights)[..., None] * grad
        shares = torch.where(samples.on_map[..., None], shares, 0).flatten(0, 4)
        sums = shares.new_zeros(images * height * width * heads, depth, dtype=sum_dtype(shares))
        add_at(sums, samples.rows, shares)
        by_value.append(sums.view(images, height * width, heads, depth))

        products = (samples.values * grad).sum(-1)
        by_weight.append((products * samples.weights).sum(-1))
        a, b, c, d = products.unbind(-1)
        down, across = (at - at.detach().floor() for at in (samples.y, samples.x))
        slope_x = (b - a) * (1 - down) + (d - c) * down
        slope_y = (c - a) * (1 - across) + (d - b) * across
        by_location.append(torch.stack([slope_x * weight * width, slope_y * weight * height], -1))
    return torch.cat(by_value, 1), torch.stack(by_location, 3), torch.stack(by_weight, 3)


_ARGUMENTS = (
    "Tensor value, SymInt[] spatial_shapes, Tensor sampling_locations, Tensor attention_weights"
)
_REFUSES = {"torchair": "CANN marks its GE node as experimental, and not for use"}
MS_DEFORM_ATTN = Operator(
    f"ascend_ops::ms_deform_attn({_ARGUMENTS}) -> Tensor",
    rules.ms_deform_attn,
    reference,
    refuses=_REFUSES,
)
MS_DEFORM_ATTN_BACKWARD = Operator(
    f"ascend_ops::ms_deform_attn_backward(Tensor grad, {_ARGUMENTS}) -> (Tensor, Tensor, Tensor)",
    rules.ms_deform_attn_backward,
    backward_reference,
    refuses=_REFUSES,
)


@MS_DEFORM_ATTN.cpu_kernel
def _on_cpu(
    out: Tensor,
    value: Tensor,
    spatial_shapes: Sequence[int],
    sampling_locations: Tensor,
    attention_weights: Tensor,
) -> None:
    dtype = compute_dtype(value.dtype)
    sampling = sampling_locations.to(dtype), attention_weights.to(dtype)
    cpu.kernels.ms_deform_attn(cpu.width, out, value, spatial_shapes, *sampling)


@MS_DEFORM_ATTN_BACKWARD.cpu_kernel
def _backward_on_cpu(
    out: tuple[Tensor, ...],
    grad: Tensor,
    value: Tensor,
    spatial_shapes: Sequence[int],
    sampling_locations: Tensor,
    attention_weights: Tensor,
) -> None:
    dtype = compute_dtype(value.dtype)
    by_value, *rest = out
    sampling = sampling_locations.to(dtype), attention_weights.to(dtype)
    with computed_in(dtype, rest) as wide:
        cpu.kernels.ms_deform_attn_backward(
            cpu.width, by_value, *wide, grad, value, spatial_shapes, *sampling
        )


def _backward(
    grad: Tensor,
    value: Tensor,
    spatial_shapes: Sequence[int],
    sampling_locations: Tensor,
    attention_weights: Tensor,
) -> Any:
    return MS_DEFORM_ATTN_BACKWARD.fast_call(
        grad, value, spatial_shapes, sampling_locations, attention_weights
    )


MS_DEFORM_ATTN.derivatives(["value", "sampling_locations", "attention_weights"], backward=_backward)


def _batch_as_images(operator: Operator) -> None:
    @operator.vmap
    def rule(size: int, batched: Collection[str], **arguments: Any) -> Any:
        images = arguments["value"].shape["value" in batched]
        for name in operator.signature.tensors:
            tensor = arguments[name]
            tensor = tensor if name in batched else tensor.expand(size, *tensor.shape)
            arguments[name] = tensor.flatten(0, 1)
        results = operator.fast_call(**arguments)
        return map_tensors(lambda result: result.unflatten(0, (size, images)), results)


_batch_as_images(MS_DEFORM_ATTN)
_batch_as_images(MS_DEFORM_ATTN_BACKWARD)
