"""patch_transformers, on the CPU."""

import pytest
import torch
from models.deformable import SETTINGS, assert_the_patch_changes_nothing
from transformers import AutoConfig, AutoModel

import ascend_ops
from ascend_ops.testing import normal
from ascend_ops.transformers import MultiScaleDeformableAttention


@pytest.fixture
def patched():
    ascend_ops.patch_transformers()
    yield
    ascend_ops.unpatch_transformers()


@pytest.mark.parametrize("kind", SETTINGS)
def test_outputs_and_gradients_are_transformers_own(kind):
    assert_the_patch_changes_nothing(kind, "cpu")


def test_a_checkpoint_loads_with_our_layer(tmp_path, request):
    config = AutoConfig.for_model("deformable_detr", **SETTINGS["deformable_detr"])
    theirs, image = AutoModel.from_config(config).eval(), normal(1, 3, 64, 64)
    theirs.save_pretrained(tmp_path)
    request.getfixturevalue("patched")
    ascend_ops.patch_transformers()  # a second call changes nothing

    ours = AutoModel.from_pretrained(tmp_path)

    assert sum(isinstance(layer, MultiScaleDeformableAttention) for layer in ours.modules()) == 3
    hidden = [model(image).last_hidden_state for model in (ours, theirs)]
    torch.testing.assert_close(*hidden, rtol=1e-4, atol=1e-4)


def test_sampling_of_the_nearest_cell_is_left_to_transformers(patched):
    from transformers.models.rt_detr_v2.modeling_rt_detr_v2 import (
        multi_scale_deformable_attention_v2 as attend,
    )

    ramp, at = torch.arange(16.0).view(1, 16, 1, 1), torch.full((1, 1, 1, 1, 2), 0.5)
    arguments = ramp, [(4, 4)], at, torch.ones(1, 1, 1, 1), [1]
    assert (attend(*arguments).item(), attend(*arguments, "discrete").item()) == (7.5, 10)
