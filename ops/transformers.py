"""Makes transformers' deformable-attention models run ms_deform_attn."""

import functools
import importlib
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor

from ascend_ops.ms_deform_attn import ms_deform_attn

_LAYER = "^MultiScaleDeformableAttention$"
_patches: list[ExitStack] = []


class MultiScaleDeformableAttention(torch.nn.Module):
    """Stands in for transformers' layer of this name, which has no parameters."""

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
    """RT-DETRv2's form, in which the levels' points are joined and may differ in number."""
    if method != "default":  # "discrete" takes the nearest cell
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


def patch_transformers() -> None:
    """Make the deformable-attention models that transformers loads from now on run ours.

    This holds for ``from_pretrained`` and ``AutoModel.from_config``, in the whole process, until
    :func:`unpatch_transformers`. Weights and ``state_dict`` are unchanged. A second call changes
    nothing.
    """
    if _patches:
        return
    hooks = importlib.import_module("transformers.monkey_patching")
    with ExitStack() as patches:

        def replace(model: str, name: str, make: Callable[[Any], Any]) -> None:
            module = importlib.import_module(f"transformers.models.{model}.modeling_{model}")
            theirs = getattr(module, name)
            setattr(module, name, make(theirs))
            patches.callback(setattr, module, name, theirs)

        hooks.register_patch_mapping({_LAYER: MultiScaleDeformableAttention})
        patches.callback(hooks.unregister_patch_mapping, [_LAYER])
        # These models call a function, for which transformers has no hook.
        for model in ("mask2former", "oneformer"):
            replace(model, "multi_scale_deformable_attention", lambda _: ms_deform_attn)
        for model in ("rt_detr_v2", "d_fine", "deimv2"):
            replace(model, "multi_scale_deformable_attention_v2", _in_place_of)
        _patches.append(patches.pop_all())


def _in_place_of(theirs: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return functools.partial(_with_points_by_level, theirs)


def unpatch_transformers() -> None:
    """Undo :func:`patch_transformers`, if it is in force, for the models loaded from now on."""
    while _patches:
        _patches.pop().close()
