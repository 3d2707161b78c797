"""static_detector as an ONNX file: in ONNX Runtime, and loaded back."""

import pytest
import torch
from graphs.helpers import export, onnx_runtime

import ascend_ops

ascend_ops.patch_torchvision()

from models.tiny_detectors import (  # noqa: E402
    FAMILIES,
    SIZE,
    assert_finds,
    let_few_pass,
    random_images,
    tiny_detector,
)


def is_static(value):
    return all(size.HasField("dim_value") for size in value.type.tensor_type.shape.dim)


@pytest.mark.parametrize(
    "name", [n if n == "ssd" else pytest.param(n, marks=pytest.mark.slow) for n in FAMILIES]
)
@torch.no_grad()
def test_the_file_is_static_and_finds_the_same(name):
    model, few = tiny_detector(name), random_images()
    let_few_pass(model, few)
    static, example = ascend_ops.static_detector(model, SIZE), random_images(seed=2)
    keys = list(static(example))
    file = export(static, example, dynamic=False, output_names=keys)
    assert all(map(is_static, [*file.graph.input, *file.graph.output]))
    assert not {"Loop", "If", "NonZero"} & {node.op_type for node in file.graph.node}

    for run in (onnx_runtime(file), ascend_ops.onnx.load(file)):
        counts = [
            assert_finds(dict(zip(keys, run(images), strict=True)), model(images))[0]
            for images in (few, torch.full_like(few, torch.nan), 3 * example)
        ]
        assert counts[:2] == [3, 0]


@pytest.mark.slow
@torch.no_grad()
def test_an_exported_program_becomes_a_file_too():
    model, images = tiny_detector("fcos", strides=(4,)), random_images(1)
    static = ascend_ops.static_detector(model, SIZE)
    program = torch.export.export(static, (images,))
    table = ascend_ops.onnx.translations()
    file = torch.onnx.export(program, opset_version=18, custom_translation_table=table).model_proto
    found = dict(zip(static(images), onnx_runtime(file)(images), strict=True))
    assert assert_finds(found, model(images))[0] > 0
