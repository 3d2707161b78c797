"""static_detector against the unpatched models, which run on torchvision's own kernels."""

import pytest
import torch
from models.tiny_detectors import (
    NAMES,
    SIZE,
    assert_finds,
    let_few_pass,
    random_images,
    tiny_detector,
)

import ascend_ops


@pytest.mark.parametrize("name", NAMES)
@torch.no_grad()
def test_it_needs_no_patch(name):
    model, images = tiny_detector(name), random_images(3)
    static = ascend_ops.static_detector(model, SIZE)
    assert min(assert_finds(static(images), model(images))) > 3
    let_few_pass(model, images)
    assert assert_finds(static(images), model(images))[0] == 3
