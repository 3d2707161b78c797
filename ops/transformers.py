"""What `patch_transformers` puts into a model. Pickles refer to both names, so do not move them."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from ascend_ops.ms_deform_attn import ms_deform_attn


class MultiScaleDeformableAttention(torch.nn.Module):
    """Replaces transformers' layer of the same name, which has no parameters."""

    def forward(
        self,
        value: Tensor,
        value_spatial_shapes: Tensor,
        value_spatial_shapes_list: Sequence[Sequence[int]],
        level_start_index: Tensor,
        sampling_locations: Tensor,
        attention_weights: Tensor,
        im2col_step: int,
    ) -> Tensor:
        return ms_deform_attn(
            value, value_spatial_shapes_list, sampling_locations, attention_weights
        )


def _with_points_by_level(
    theirs: Callable[..., Tensor],
    value: Tensor,
    shapes: Any,
    locations: Tensor,
    weights: Tensor,
    counts: Sequence[int],
    method: str = "default",
) -> Tensor:
    """Runs RT-DETRv2's attention, which concatenates `counts[level]` points for each level."""
    if method != "default":  # "discrete" takes the nearest pixel
        return theirs(value, shapes, locations, weights, counts, method)

    def by_level(joined: Tensor, filler: float) -> Tensor:
        if min(counts) == max(counts):
            return joined.unflatten(3, (len(counts), counts[0]))
        levels = [
            torch.nn.functional.pad(part, (0, 0, 0, max(counts) - part.shape[3]), value=filler)
            for part in joined.split(list(counts), 3)
        ]
        return torch.stack(levels, 3)

    return ms_deform_attn(
        value, shapes, by_level(locations, -1), by_level(weights[..., None], 0)[..., 0]
    )
