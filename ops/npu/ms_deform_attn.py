"""ms_deform_attn on the NPU: CANN's own calls within their limits, else stock operators."""

import math
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from ascend_ops.library import Aclnn
from ascend_ops.library.chips import current_chip
from ascend_ops.library.precision import compute_dtype
from ascend_ops.meta.checks import FLOATS
from ascend_ops.meta.ms_deform_attn import levels_of
from ascend_ops.ms_deform_attn import (
    MS_DEFORM_ATTN,
    MS_DEFORM_ATTN_BACKWARD,
    backward_reference,
    reference,
)
from ascend_ops.npu.chips import ALL_BUT_310B, cann_release
from ascend_ops.npu.transfers import upload
from ascend_ops.shared.long_sums import MOST_TERMS_PER_PIXEL
from ascend_ops.shared.wide_results import computed_in

GATHER_BYTES = 32 * 2**20  # for the taps that the stock route reads at once


class _AttentionCall(Aclnn):
    def unavailable(self) -> str | None:
        # Earlier releases export the symbol too, but only for the other chips.
        if current_chip().name == "950" and cann_release() < (9, 2):
            return f"the 950 has {self.name} from CANN 9.2 on"
        return super().unavailable()


_INPUTS = "Tensor value, Tensor shapes, Tensor starts, Tensor locations, Tensor weights"
_FORWARD = _AttentionCall("aclnnMultiScaleDeformableAttnFunction", f"{_INPUTS}, Tensor out")
_BACKWARD = _AttentionCall(
    "aclnnMultiScaleDeformableAttentionGrad",
    f"{_INPUTS}, Tensor grad, Tensor by_value, Tensor by_location, Tensor by_weight",
)
_MOST_SAMPLES = 64
_CHIPS = ("A2", "A3", "950")
_UP_TO_FLOAT32 = (torch.float16, torch.bfloat16, torch.float32)


def _outside_limits(value: Tensor, attention_weights: Tensor) -> str | None:
    _, queries, *counts = attention_weights.shape
    if not 0 < value.numel() < 2**31 or not 0 < attention_weights.numel() < 2**30:
        return "it takes no empty tensor, and none of 2^31 elements"
    if value.shape[3] % 8 or value.shape[3] > 256:
        return "it takes a depth that is a multiple of 8, up to 256"
    if queries >= 500_000 or max(counts) > 16:
        return "it takes under 500,000 queries, and up to 16 heads, levels and points"
    return None


def _outside_backward_limits(value: Tensor, attention_weights: Tensor) -> str | None:
    _, queries, _, levels, points = attention_weights.shape
    if 4 * queries * levels * points > MOST_TERMS_PER_PIXEL * value.shape[1]:
        return f"it would add over {MOST_TERMS_PER_PIXEL} terms to a pixel, one by one"
    return _outside_limits(value, attention_weights)


def _outside_forward_limits(value: Tensor, attention_weights: Tensor) -> str | None:
    if attention_weights.shape[1] < 32:
        return "it takes at least 32 queries"
    if math.prod(attention_weights.shape[3:]) > _MOST_SAMPLES:
        return f"it would add over {_MOST_SAMPLES} samples, one by one"
    return _outside_limits(value, attention_weights)


def _level_tables(spatial_shapes: Sequence[int], like: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Returns CANN's shapes and starts, and [levels, 1, 2] scales for (x, y), on the device."""
    levels = levels_of(spatial_shapes)
    extents = [size for _, height, width in levels for size in (width, height)]
    numbers = [*spatial_shapes, *(start for start, _, _ in levels), *extents]
    table = upload(torch.tensor(numbers, dtype=torch.int32, device="cpu"), like)
    shapes, starts, scales = table.split([2 * len(levels), len(levels), 2 * len(levels)])
    return shapes.view(-1, 2), starts, scales.view(-1, 1, 2).float()


# Both aclnn calls run in float32, because their 16-bit forms need 16-bit locations. They skip a
# sample that is outside the feature map or not finite, so its NaN, if any, is added afterwards.


def _is_off_the_map(positions: Tensor, scales: Tensor) -> Tensor:
    return ((positions <= -1) | (positions >= scales)).any(-1)


@MS_DEFORM_ATTN.route(
    "aclnn", chips=_CHIPS, dtypes=_UP_TO_FLOAT32, uses=_FORWARD, declines=_outside_forward_limits
)
def _by_aclnn(
    out: Tensor,
    value: Tensor,
    spatial_shapes: Sequence[int],
    sampling_locations: Tensor,
    attention_weights: Tensor,
) -> None:
    shapes, starts, scales = _level_tables(spatial_shapes, value)
    locations, weights = sampling_locations.float(), attention_weights.float()
    positions = (locations * scales).sub_(0.5)
    with computed_in(torch.float32, [out]) as (sums,):
        # The A2's kernel for DETR sizes weights every sample, and a far sample would overflow.
        _FORWARD(value.float(), shapes, starts, locations.clamp(-1, 2), weights, sums)
        skipped = torch.where(_is_off_the_map(positions, scales), weights, 0)
        nan_or_zero = positions.mul_(0).sum((3, 4, 5)).add_(skipped.mul_(0).sum((3, 4)))
        sums.view(*nan_or_zero.shape, -1).add_(nan_or_zero[..., None])


@MS_DEFORM_ATTN_BACKWARD.route(
    "aclnn", chips=_CHIPS, dtypes=_UP_TO_FLOAT32, uses=_BACKWARD, declines=_outside_backward_limits
)
def _backward_by_aclnn(
    out: tuple[Tensor, ...],
    grad: Tensor,
    value: Tensor,
    spatial_shapes: Sequence[int],
    sampling_locations: Tensor,
    attention_weights: Tensor,
) -> None:
    shapes, starts, scales = _level_tables(spatial_shapes, value)
    locations = sampling_locations.float()
    positions = (locations * scales).sub_(0.5)
    # CANN also skips a sample exactly one pixel before the feature map. Such a sample has a
    # derivative, and Deformable DETR starts with many of them, so they are moved a few ulps
    # inwards.
    locations = torch.where(positions == -1, locations * (1 - 2**-21), locations)
    weights, grad = attention_weights.float(), grad.float()
    with computed_in(torch.float32, out) as (by_value, by_location, by_weight):
        inputs = value.float(), shapes, starts, locations, weights
        _BACKWARD(*inputs, grad, by_value, by_location, by_weight)
        is_off = _is_off_the_map(positions, scales)
        of_grad = (grad * 0).reshape(*weights.shape[:3], 1, 1, -1).sum(-1)
        nan_or_zero = positions.mul_(0)
        by_location.add_(nan_or_zero.flip(-1))
        by_location.add_(torch.where(is_off, of_grad + weights * 0, 0)[..., None])
        by_weight.add_(nan_or_zero.sum(-1)).add_(torch.where(is_off, of_grad, 0))


def _blocks(value: Tensor, weights: Tensor) -> Iterator[tuple[slice, slice]]:
    """Yields slices of images and queries whose taps on one level fit in GATHER_BYTES."""
    images, queries, heads, _, points = weights.shape
    if weights.numel() == 0:
        yield slice(None), slice(None)
        return
    # A tap's indices and weights take as much memory as 16 channels.
    per_query = heads * points * 4 * (value.shape[3] + 16) * compute_dtype(value.dtype).itemsize
    query_step = max(GATHER_BYTES // max(per_query, 1), 1)
    image_step = max(
        min(query_step // max(queries, 1), GATHER_BYTES * images // (value.nbytes + 1)), 1
    )
    for image in range(0, images, image_step):
        for query in range(0, queries, query_step):
            yield slice(image, image + image_step), slice(query, query + query_step)


@MS_DEFORM_ATTN.route("stock", chips=ALL_BUT_310B, dtypes=FLOATS)
def _by_gathers(
    out: Tensor,
    value: Tensor,
    spatial_shapes: Sequence[int],
    sampling_locations: Tensor,
    attention_weights: Tensor,
) -> None:
    for block in _blocks(value, attention_weights) if out.numel() else ():
        sampling = sampling_locations[block], attention_weights[block]
        out[block] = reference(value[block[0]], spatial_shapes, *sampling)


@MS_DEFORM_ATTN_BACKWARD.route("stock", chips=ALL_BUT_310B, dtypes=FLOATS)
def _backward_by_scatters(
    out: tuple[Tensor, ...],
    grad: Tensor,
    value: Tensor,
    spatial_shapes: Sequence[int],
    sampling_locations: Tensor,
    attention_weights: Tensor,
) -> None:
    by_value, by_location, by_weight = out
    with computed_in(compute_dtype(value.dtype), [by_value]) as (sums,):
        sums.zero_()
        for block in _blocks(value, attention_weights):
            sampling = sampling_locations[block], attention_weights[block]
            share, by_location[block], by_weight[block] = backward_reference(
                grad[block], value[block[0]], spatial_shapes, *sampling
            )
            sums[block[0]].add_(share)
