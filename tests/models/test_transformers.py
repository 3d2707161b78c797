"""patch_transformers, on the CPU."""

import io
import os
import sys

import pytest
import torch
from models.deformable import SETTINGS, assert_the_patch_changes_nothing, config_of
from models.releases import install_into
from support.documentation import output_of
from transformers import AutoModel, DeformableDetrModel

import ascend_ops
from ascend_ops.testing import normal
from ascend_ops.transformers import MultiScaleDeformableAttention


@pytest.fixture
def patched():
    ascend_ops.patch_transformers()
    yield
    ascend_ops.unpatch_transformers()


def make(kind):
    return AutoModel.from_config(config_of(kind)).eval()


@pytest.mark.parametrize("kind", SETTINGS)
def test_outputs_and_gradients_are_transformers_own(kind):
    assert_the_patch_changes_nothing(kind, "cpu")


def test_a_checkpoint_loads_with_our_layer(tmp_path, request):
    config = config_of("deformable_detr")
    theirs, image = AutoModel.from_config(config).eval(), normal(1, 3, 64, 64)
    theirs.save_pretrained(tmp_path)
    request.getfixturevalue("patched")
    ascend_ops.patch_transformers()  # a second call changes nothing

    ours = AutoModel.from_pretrained(tmp_path)

    assert sum(isinstance(layer, MultiScaleDeformableAttention) for layer in ours.modules()) == 3
    hidden = [model(image).last_hidden_state for model in (ours, theirs)]
    torch.testing.assert_close(*hidden, rtol=1e-4, atol=1e-4)


def test_sampling_of_the_nearest_cell_is_left_to_transformers(patched):
    from transformers.models.rt_detr_v2 import modeling_rt_detr_v2 as modeling

    theirs = modeling.multi_scale_deformable_attention_v2
    make("rt_detr_v2")
    attend = modeling.multi_scale_deformable_attention_v2
    assert attend is not theirs

    ramp, at = torch.arange(16.0).view(1, 16, 1, 1), torch.full((1, 1, 1, 1, 2), 0.5)
    arguments = ramp, [(4, 4)], at, torch.ones(1, 1, 1, 1), [1]
    assert (attend(*arguments).item(), attend(*arguments, "discrete").item()) == (7.5, 10)


def runs_ours(model):
    with torch.profiler.profile() as profile, torch.no_grad():
        model(normal(1, 3, 64, 64))
    return any(event.name == "ascend_ops::ms_deform_attn" for event in profile.events())


def test_a_model_made_by_its_class_gets_ours(patched):
    config = config_of("deformable_detr")
    assert runs_ours(DeformableDetrModel(config).eval())


@pytest.mark.parametrize("kind", ["d_fine", "deformable_detr"])
def test_models_made_before_and_under_the_patch_are_saved_as_they_are(kind, request):
    before = make(kind)
    request.getfixturevalue("patched")
    torch.save((before, make(kind)), file := io.BytesIO())
    ascend_ops.unpatch_transformers()

    loaded = torch.load(io.BytesIO(file.getvalue()), weights_only=False)

    assert list(map(runs_ours, loaded)) == [False, True]


@pytest.mark.slow
def test_all_of_this_holds_in_transformers_4_57(tmp_path, monkeypatch):
    install_into(tmp_path, "transformers==4.57.6")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")  # the newer hub has one

    report = output_of(sys.executable, "-m", "pytest", "-q", __file__, "-k", "not 4_57")

    assert " passed" in report and "skipped" not in report
