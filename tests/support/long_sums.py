"""Calls that add very many equal terms, which is the worst case for a running sum.

Each case gives results, and how many times `TERM` each should be.
"""

from fractions import Fraction

import torch

import ascend_ops

TERM = 0.1
BOUNDS = {torch.float32: 5e-6, torch.float64: 1e-14}
CASES = {}
# Gradients in which one pixel of a large feature map gets nearly all the terms.
CROWDED_PIXELS = {}


def case(function, table=CASES):
    table[function.__name__] = function
    return function


def crowded_pixel(function):
    return case(function, CROWDED_PIXELS)


def assert_accurate(function, dtype, device="cpu"):
    def full(*shape, value=TERM):
        return torch.full(shape, value, dtype=dtype).to(device).requires_grad_()

    term = Fraction(torch.tensor(TERM, dtype=dtype).item())
    errors = [
        float(abs(Fraction(extreme.item()) / (term * Fraction(count)) - 1))
        for result, count in function(full)
        for extreme in result.detach().cpu().aminmax()
    ]
    assert max(errors) <= BOUNDS[dtype], errors


def gradients(out, *inputs, of=TERM):
    return torch.autograd.grad(out, inputs, torch.full_like(out, of))


def boxes(count, *corners):
    return torch.tensor([0.0, *corners]).expand(count, 5)


@case
def roi_align_of_one_large_bin(full):
    yield ascend_ops.roi_align(full(1, 1, 1500, 1500), boxes(1, 0, 0, 1500, 1500), 1), 1
    yield ascend_ops.roi_align(full(1, 9, 1, 20_000), boxes(3, 0, 0, 20_000, 1), 1), 1
    yield ascend_ops.roi_align(full(1, 9, 20_000, 1), boxes(3, 0, 0, 1, 20_000), 1), 1


@case
def roi_align_of_many_samples_at_one_place(full):
    for place in torch.linspace(1.01, 1.99, 12).tolist():
        yield ascend_ops.roi_align(full(1, 1, 3, 3), boxes(1, *[place] * 4), 1, 1, 256, True), 1


@case
def roi_align_backward_of_many_boxes_or_bins(full):
    x = full(1, 9, 20, 20)
    (grad,) = gradients(ascend_ops.roi_align(x, boxes(20_000, 4, 4, 5, 5), 1, 1, 1), x)
    yield grad[:, :, 4:6, 4:6], 20_000 / 4
    x = full(1, 1, 1, 1)
    yield *gradients(ascend_ops.roi_align(x, boxes(1, 0, 0, 1, 1), 300, 1, 1), x), 300**2


@case
def roi_pool_backward_of_many_boxes_or_bins(full):
    for count, bins in (20_000, 1), (1, 300):
        x = full(1, 5, 1, 1)
        yield *gradients(ascend_ops.roi_pool(x, boxes(count, 0, 0, 0, 0), bins), x), count * bins**2


@crowded_pixel
def roi_pool_backward_to_one_pixel(full):
    x = full(2, 5, 40, 50)
    yield gradients(ascend_ops.roi_pool(x, boxes(400, 9, 7, 9, 7), 7), x)[0][0, :, 7, 9], 400 * 49


@case
def deform_conv2d_of_many_channels(full):
    x, offset, mask = full(1, 100_000, 1, 2), full(1, 2, 1, 2, value=0), full(1, 1, 1, 2, value=1)
    out = ascend_ops.deform_conv2d(x, offset, full(2, 100_000, 1, 1, value=1), mask=mask)
    by_offset, by_mask = gradients(out, offset, mask, of=1)
    yield from ((out, 100_000), (by_mask, 200_000), (by_offset[:, 0], -200_000))


@case
def deform_conv2d_of_many_taps(full):
    offset, weight = full(1, 2 * 80 * 80, 1, 1, value=0), full(2, 1, 80, 80, value=1)
    yield ascend_ops.deform_conv2d(full(1, 2, 80, 80), offset, weight), 80 * 80


@case
def deform_conv2d_backward_of_many_outputs(full):
    x = full(1, 1, 1, 1)
    out = ascend_ops.deform_conv2d(x, full(1, 2, 1, 1, value=0), full(50_000, 1, 1, 1, value=1))
    yield *gradients(out, x), 50_000


@case
def deform_conv2d_backward_of_many_samples(full):
    """Every position of the padding reads the only pixel."""
    x, weight, side = full(1, 1, 1, 1, value=1), full(1, 1, 1, 1, value=1), 301
    moves = side // 2 - torch.arange(side, dtype=x.dtype)
    offset = torch.stack(torch.meshgrid(moves, moves, indexing="ij"))[None].to(x.device)
    out = ascend_ops.deform_conv2d(x, offset, weight, padding=side // 2)
    yield from ((grad, side**2) for grad in gradients(out, x, weight))


def attend(full, value, shapes, queries=1, points=1, location=0.5):
    samples = 1, queries, 1, len(shapes), points
    locations, weights = full(*samples, 2, value=location), full(*samples, value=1)
    return ascend_ops.ms_deform_attn(value, shapes, locations, weights), locations, weights


@case
def ms_deform_attn_backward_of_many_channels(full):
    out, *sampling = attend(full, full(1, 1, 1, 2**20), [(1, 1)])
    by_location, by_weight = gradients(out, *sampling, of=1)
    yield from ((by_weight, 2**20), (by_location, -(2**20)))


@case
def ms_deform_attn_of_many_samples(full):
    for levels, points, queries in (1, 50_000, 1), (400, 1, 1), (16, 16, 32):
        yield (
            attend(full, full(1, levels, 1, 8), [(1, 1)] * levels, queries, points)[0],
            levels * points,
        )


@case
def ms_deform_attn_backward_of_many_queries(full):
    value = full(1, 1, 1, 8)
    yield *gradients(attend(full, value, [(1, 1)], 100_000)[0], value), 100_000


@crowded_pixel
def ms_deform_attn_backward_to_one_pixel(full):
    value = full(1, 64 * 64, 1, 8)
    out = attend(full, value, [(64, 64)], 20_000, location=1 / 128)[0]
    yield gradients(out, value)[0][:, 0], 20_000


@case
def scatter_rows_of_one_group(full):
    rows = full(200_000, 6)
    index = torch.zeros(len(rows), dtype=torch.int32, device=rows.device)
    yield ascend_ops.scatter_rows(rows, index, 1), len(rows)
    yield ascend_ops.scatter_rows(rows[:, :1], index, 1, "mean"), 1


@case
def bev_pool_of_one_cell_pixel_and_depth(full):
    depth, features = full(1, value=1.0), full(1, 1, value=1.0)
    index = torch.zeros(50_000, dtype=torch.int32, device=depth.device)
    yield ascend_ops.bev_pool(full(1), features, index, index, index, 1), len(index)
    out = ascend_ops.bev_pool(depth, features, index, index, index, 1)
    for gradient in gradients(out, depth, features):
        yield gradient, len(index)


@case
def bev_pool_backward_of_many_channels(full):
    depth, features = full(1, value=1.0), full(1, 20_000, value=1.0)
    index = torch.zeros(1, dtype=torch.int32, device=depth.device)
    yield *gradients(ascend_ops.bev_pool(depth, features, index, index, index, 1), depth), 20_000
