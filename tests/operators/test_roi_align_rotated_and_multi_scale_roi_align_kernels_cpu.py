"""The C++ kernels, on calls that are large enough for threads, merged taps and long sums."""

import math

import pytest
import torch
from support.long_sums import BOUNDS, assert_accurate, gradients

import ascend_ops
from ascend_ops.library import cpu
from ascend_ops.testing import CPU_KERNELS, use_cpu_kernel, verify_sample
from ascend_ops.testing.rows.multi_scale_roi_align import MULTI_SCALE_ROI_ALIGN
from ascend_ops.testing.rows.roi import random_boxes
from ascend_ops.testing.rows.roi_align_rotated import ROI_ALIGN_ROTATED, turned
from ascend_ops.testing.table import Call, normal
from ascend_ops.testing.verify import differentiate

MERGING = 70  # channels enough for a rotated bin's taps to be merged


@pytest.fixture(params=CPU_KERNELS[1:])
def compiled_kernel(request):
    with use_cpu_kernel(request.param):
        yield


def large_calls():
    boxes = random_boxes(60, 2, 40)
    for channels, ratio in (3, 2), (MERGING, 2), (MERGING, 0):
        # With one thread all the merged taps are kept, with three some, and with sixteen none.
        arguments = normal(2, channels, 30, 40), turned(boxes), 7, 1.0, ratio
        yield ROI_ALIGN_ROTATED, Call(f"{channels} channels, ratio {ratio}", *arguments)
    features = [normal(2, MERGING, 30, 40), normal(2, MERGING, 15, 20), normal(2, MERGING, 8, 10)]
    for kind, own in ("upright", boxes), ("rotated", turned(boxes)):
        arguments = features, own, (9, 8), [1, 0.5, 0.25]
        yield MULTI_SCALE_ROI_ALIGN, Call(kind, *arguments, canonical_scale=8, canonical_level=0)


@pytest.mark.parametrize(("row", "call"), list(large_calls()), ids=str)
def test_results_do_not_depend_on_the_thread_count(row, call, set_threads):
    set_threads(1)
    verify_sample(row, call)
    alone = differentiate(row, call)
    for threads in (2, 3, 16):
        set_threads(threads)
        torch.testing.assert_close(differentiate(row, call), alone, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("dtype", "bins", "ratio"),
    [
        (torch.float32, 1, 0),  # several tiles in a bin
        (torch.float64, (9, 8), 3),  # more bins than are staged at once
        (torch.float16, 2, 0),
        (torch.bfloat16, 2, 19),
    ],
)
def test_merged_taps_of_roi_align_rotated(dtype, bins, ratio, compiled_kernel):
    rows = [[0, 11, 9, 40, 21, 33], [0, 8, 8, 12, 12, 90], [0, 2, 15, -9, 14, -170]]
    input = normal(1, MERGING, 19, 23, dtype=dtype)
    verify_sample(ROI_ALIGN_ROTATED, Call("", input, torch.tensor(rows), bins, 1.0, ratio))


@pytest.mark.parametrize("channels", [1, MERGING])
def test_roi_align_rotated_reads_a_pixel_whose_weight_is_0(channels, compiled_kernel):
    """The samples lie on the pixels 0 to 3. Pixel 4 has no weight, and 5 is not read."""
    input = torch.ones(3, channels, 8, 8)
    input[0, :, 2, 4] = input[1, :, 2, 5] = input[2, :, 0, 0] = math.inf
    boxes = torch.tensor([[image, 2, 2, 4, 4, 0] for image in range(3)])

    out = ascend_ops.roi_align_rotated(input, boxes, 1)

    expected = torch.tensor([math.nan, 1, math.inf]).view(3, 1, 1, 1).expand_as(out)
    torch.testing.assert_close(out, expected, equal_nan=True)


@pytest.mark.parametrize("channels", [1, MERGING])
@pytest.mark.parametrize("side", [2e4, 1e9])
def test_roi_align_rotated_of_a_huge_box_visits_only_the_map(side, channels, compiled_kernel):
    input = torch.ones(1, channels, 40, 50, dtype=torch.float64)

    out = ascend_ops.roi_align_rotated(input, torch.tensor([[0, 25, 20, side, side, 30]]), 1)

    # There is one sample for each unit of area, and they count up to a pixel beyond the map.
    torch.testing.assert_close(out * side**2, torch.full_like(out, 41 * 51), rtol=0.01, atol=0)


def one_large_bin(full):
    for channels, side in (1, 600), (MERGING, 150):
        box = torch.tensor([[0, side, side, side, side, 30.0]])
        yield ascend_ops.roi_align_rotated(full(1, channels, 2 * side, 2 * side), box, 1), 1


def many_samples_at_one_place(full):
    for channels in 1, MERGING:
        boxes = torch.tensor([[0, 1 + i / 7, 2 - i / 9, 0, 0, 10] for i in range(7)])
        yield ascend_ops.roi_align_rotated(full(1, channels, 4, 4), boxes, 1, 1, 256), 1


def many_gradients_at_one_place(full):
    for channels, count, ratio in (1, 20_000, 1), (9, 2, 256), (MERGING, 2000, 4):
        x, boxes = full(1, channels, 9, 9), torch.tensor([0, 5, 5, 0, 0, 10.0]).expand(count, 6)
        (grad,) = gradients(ascend_ops.roi_align_rotated(x, boxes, 1, 1, ratio), x)
        yield grad[:, :, 4:6, 4:6], count / 4


@pytest.mark.parametrize("dtype", BOUNDS, ids=str)
@pytest.mark.parametrize(
    "case", [one_large_bin, many_samples_at_one_place, many_gradients_at_one_place]
)
def test_long_sums_of_roi_align_rotated(case, dtype, compiled_kernel):
    assert_accurate(case, dtype)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"features": []}, "there must be feature maps"),
        ({"scales": [1.0] * 3}, "two scales for each, got 2 and 3"),
        ({"features": [normal(2, 3, 4, 4), normal(1, 3, 2, 2)]}, "features must all have as many"),
        ({"features": [normal(2, 3, 4, 4), normal(2, 2, 2, 2)]}, r"out must have shape \[1, 2,"),
        ({"features": [normal(2, 3, 4, 4), normal(2, 3, 2, 2).half()]}, "out must be float16"),
        ({"levels": torch.ones(0).long()}, r"levels must have shape \[1\]"),
        ({"levels": torch.ones(1).int()}, "levels must be int64"),
        ({"boxes": torch.ones(1, 4)}, r"boxes must have shape \[\*, 5\]"),
    ],
)
def test_the_binding_of_multi_scale_roi_align_needs_no_shape_rule(change, message):
    arguments = {
        "out": torch.empty(1, 3, 2, 2),
        "features": [normal(2, 3, 4, 4), normal(2, 3, 2, 2)],
        "boxes": torch.ones(1, 5),
        "levels": torch.ones(1).long(),
        "scales": [1.0] * 4,
    }
    with pytest.raises(ValueError, match=f"^multi_scale_roi_align: .*{message}"):
        cpu.kernels.multi_scale_roi_align(cpu.width, *(arguments | change).values(), 2, False)


@pytest.mark.parametrize("width", [100, 1024, 1100])  # a row has up to 64 tiles of 16 or 32 pixels
@pytest.mark.parametrize("turn", [torch.clone, turned], ids=["upright", "rotated"])
def test_multi_scale_roi_align_of_boxes_far_apart(turn, width, compiled_kernel, set_threads):
    """Only the parts of the feature map that the boxes touch are copied."""
    set_threads(1)  # so that one sweep spans the whole width
    corners = [[0, 0], [width - 7, 1], [13, 4], [width // 2 - 2, 6], [width - 20, 14], [29, 15]]
    low = torch.tensor(corners).float()
    boxes = turn(torch.cat([torch.zeros(6, 1), low, low + torch.tensor([6.5, 4])], 1))
    verify_sample(MULTI_SCALE_ROI_ALIGN, Call("", [normal(1, 33, 20, width)], boxes, 7, [1], 2))
