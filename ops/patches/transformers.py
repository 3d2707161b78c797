"""Makes transformers' deformable-attention models run ms_deform_attn."""

import functools
import importlib
import sys
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from torch import Tensor
from torch.nn import Module

from ascend_ops.ms_deform_attn import ms_deform_attn
from ascend_ops.patches.patch import Patch, replace_attribute
from ascend_ops.transformers import MultiScaleDeformableAttention, _with_points_by_level

# transformers' two functions take the sampling points by level or concatenated.
_BY_LEVEL, _JOINED = "multi_scale_deformable_attention", "multi_scale_deformable_attention_v2"
_PATCH = Patch()


def patch_transformers() -> None:
    """Make transformers' deformable-attention models use our ``ms_deform_attn``.

    The patch applies to every model that is created from now on, in any way and in the whole
    process, until :func:`unpatch_transformers`. Weights and ``state_dict`` are unchanged. A second
    call changes nothing.
    """
    _PATCH.apply()


def unpatch_transformers() -> None:
    """Undo :func:`patch_transformers`, if it is applied, for the models loaded from now on."""
    _PATCH.undo()


@_PATCH.step
def _convert_each_new_model(undo: ExitStack) -> None:
    """Hooks `post_init`, which ends the construction of every model in every release.

    Nothing that a pickle can name is replaced, so any model can be saved while the patch is
    applied.
    """
    base = importlib.import_module("transformers.modeling_utils").PreTrainedModel
    theirs, replaced = base.post_init, undo.enter_context(ExitStack())

    @functools.wraps(theirs)
    def post_init(model: Module, *args: Any, **kwargs: Any) -> Any:
        for layer in list(model.modules()):
            is_theirs = type(layer).__module__.startswith("transformers.models.")
            if is_theirs and hasattr(layer, "sampling_offsets"):
                _convert(layer, replaced)
        return theirs(model, *args, **kwargs)

    replace_attribute(undo, base, "post_init", post_init)


def _convert(layer: Any, undo: ExitStack) -> None:
    """Makes a layer use our operator.

    The layer may hold a module, hold a function, or call a function by its global name.
    """
    if type(getattr(layer, "attn", None)).__name__ == "MultiScaleDeformableAttention":
        layer.attn = MultiScaleDeformableAttention().train(layer.attn.training)
    elif hasattr(layer, "ms_deformable_attn_core"):
        layer.ms_deformable_attn_core = _in_place_of(layer.ms_deformable_attn_core)
    else:
        home = sys.modules[type(layer).__module__]
        if getattr(home, _BY_LEVEL, ms_deform_attn) is not ms_deform_attn:
            replace_attribute(undo, home, _BY_LEVEL, ms_deform_attn)
        if (theirs := getattr(home, _JOINED, None)) and _in_place_of(theirs) is not theirs:
            replace_attribute(undo, home, _JOINED, _in_place_of(theirs))


def _in_place_of(theirs: Callable[..., Tensor]) -> Callable[..., Tensor]:
    is_ours = getattr(theirs, "func", None) is _with_points_by_level  # patched via an inner model
    return theirs if is_ours else functools.partial(_with_points_by_level, theirs)
