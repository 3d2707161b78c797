"""Samples that read the same pixel share a tap. That must not change a result, or hide a NaN."""

import itertools
import math

import numpy as np
import pytest
import torch

import ascend_ops
from ascend_ops.testing import CPU_KERNELS, use_cpu_kernel
from ascend_ops.testing.table import normal

# Samples fall on pixels, between them and past both borders. Half of the sides run backwards.
EDGES = [-3.5, 0.5, 2.0, 2.5, 6.0, 6.5, 12.5]
SIDES = list(itertools.product(EDGES, repeat=2))
BINS = 2


def unshared_taps(start, end, size, ratio):
    """Yields each bin's pixels and weights, with two for every sample."""
    step = (end - start) / BINS
    count = ratio or math.ceil(step)
    for index in range(BINS):
        at = start - 0.5 + step * (index + (np.arange(count) + 0.5) / max(count, 1))
        at = at[(at >= -1) & (at <= size)].clip(0, size - 1)
        low = at.astype(int)
        yield np.r_[low, np.minimum(low + 1, size - 1)], np.r_[1 - (at - low), at - low] / count


@np.errstate(invalid="ignore")
def pooled(planes, ratio):
    return [
        (planes[:, ys[:, None], xs] * np.outer(down, across)).sum((1, 2))
        for start, end in SIDES
        for ys, down in unshared_taps(start, end, planes.shape[1], ratio)
        for xs, across in unshared_taps(start, end, planes.shape[2], ratio)
    ]


@pytest.mark.parametrize("kernel", CPU_KERNELS[1:])
@pytest.mark.parametrize("ratio", [0, 2, 8])
@pytest.mark.parametrize("channels", [1, 5])
def test_roi_align_with_every_way_to_share(channels, ratio, kernel):
    boxes = torch.tensor([[0, start, start, end, end] for start, end in SIDES])
    input = normal(1, channels, 9, 20)[..., ::2]
    for value in 1, torch.inf:
        input[..., 3, 3] = input[..., -1, -1] = value
        with use_cpu_kernel(kernel):
            out = ascend_ops.roi_align(input, boxes, BINS, sampling_ratio=ratio, aligned=True)
        found = out.permute(0, 2, 3, 1).flatten(0, 2)
        np.testing.assert_allclose(found, pooled(input[0].numpy(), ratio), rtol=0, atol=1e-5)
