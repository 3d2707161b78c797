"""Calls with no element to compute, whose other sizes would take minutes or gigabytes."""

import torch

import ascend_ops

MANY = 2**28


def _boxes(count):
    return torch.tensor([0, 0, 0, 900, 900.0]).expand(count, 5)


def _attend(empty, images, queries, heads, depth):
    samples = images, queries, heads, 1, 4
    value = empty(images, 4, heads, depth)
    return ascend_ops.ms_deform_attn(value, [(2, 2)], empty(*samples, 2), empty(*samples))


CASES = {
    "roi_align, no channels": lambda empty: ascend_ops.roi_align(
        empty(1, 0, 999, 999), _boxes(20_000), 4096, 1, 256
    ),
    "roi_align, no rows": lambda empty: ascend_ops.roi_align(
        empty(1, 1, 0, 999), _boxes(300), (1, 4096), 1, 256
    ),
    "roi_align_rotated, no channels": lambda empty: ascend_ops.roi_align_rotated(
        empty(1, 0, 999, 999), torch.zeros(20_000, 6), 4096, 1, 256
    ),
    "multi_scale_roi_align, no channels": lambda empty: ascend_ops.multi_scale_roi_align(
        [empty(1, 0, 999, 999), empty(1, 0, 9, 9)], _boxes(20_000), 4096, [1, 0.5], 256
    ),
    "roi_pool, no channels": lambda empty: ascend_ops.roi_pool(
        empty(1, 0, 999, 999), _boxes(1_000_000), 4096
    ),
    "roi_pool, no images": lambda empty: ascend_ops.roi_pool(empty(0, MANY, 9, 9), _boxes(0), 7),
    "roi_pool, no rows": lambda empty: ascend_ops.roi_pool(empty(MANY, 8, 0, 9), _boxes(1), 7),
    "deform_conv2d, no images": lambda empty: ascend_ops.deform_conv2d(
        empty(0, 1, 1, MANY), empty(0, 2, 1, MANY), empty(1, 1, 1, 1)
    ),
    "ms_deform_attn, no queries": lambda empty: _attend(empty, MANY, 0, 1, 0),
    "ms_deform_attn, no heads": lambda empty: _attend(empty, MANY, 9, 0, 8),
}


def assert_gives_zeros(name, device):
    leaves = []

    def empty(*shape):
        leaves.append(torch.zeros(shape, device=device, requires_grad=True))
        return leaves[-1]

    out = CASES[name](empty)
    grads = torch.autograd.grad(out, leaves, torch.ones_like(out))
    assert [grad.shape for grad in grads] == [leaf.shape for leaf in leaves]
    assert not any(tensor.cpu().any() for tensor in (out, *grads))
