"""MMCV's small layers, as compositions of stock operators."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from ascend_ops.library import as_int
from ascend_ops.library.precision import compute_dtype
from ascend_ops.meta.checks import check_shape, require
from ascend_ops.patches.mmcv._patch import replaces
from ascend_ops.patches.mmcv._sampling import FeatureMap


@replaces("masked_conv", "masked_conv2d", "MaskedConv2dFunction")
def masked_conv2d(
    features: Tensor,
    mask: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    padding: int | Sequence[int] = 0,
    stride: int | Sequence[int] = 1,
) -> Tensor:
    output = F.conv2d(features, weight, bias, stride, padding)
    check_shape("masked_conv2d", "mask", mask, [output.shape[0], *output.shape[2:]])
    return torch.where(mask[:, None] > 0, output, 0)


@replaces("carafe", "carafe", "carafe_naive", "CARAFEFunction", "CARAFENaiveFunction")
def carafe(
    features: Tensor, masks: Tensor, kernel_size: int, group_size: int, scale_factor: int
) -> Tensor:
    """Computes each output pixel as a weighted sum over the window around its input pixel."""
    kernel_size = as_int("carafe", "kernel_size", kernel_size)
    group_size = as_int("carafe", "group_size", group_size)
    scale_factor = as_int("carafe", "scale_factor", scale_factor)
    check_shape("carafe", "features", features, ["N", "C", "H", "W"])
    images, channels, height, width = features.shape
    for name, value, rule, holds in (
        ("kernel_size", kernel_size, "be odd and positive", kernel_size > 0 and kernel_size % 2),
        (
            "group_size",
            group_size,
            "divide the channels",
            group_size > 0 and not channels % group_size,
        ),
        ("scale_factor", scale_factor, "be positive", scale_factor > 0),
    ):
        if not holds:
            raise ValueError(f"carafe: {name} must {rule}, got {value}")
    taps, new_size = kernel_size**2, (height * scale_factor, width * scale_factor)
    check_shape("carafe", "masks", masks, [images, group_size * taps, *new_size])
    # One matrix product per input pixel and group: [output pixels, taps] by [taps, channels].
    weights = masks.reshape(images, group_size, taps, height, scale_factor, width, scale_factor)
    weights = weights.permute(0, 1, 3, 5, 4, 6, 2).flatten(4, 5).to(features.dtype)
    padded = F.pad(features, [kernel_size // 2] * 4).unflatten(1, (group_size, -1)).movedim(2, 4)
    padded, steps = padded.contiguous(), range(kernel_size)
    rows = torch.stack([padded[:, :, :, i : i + width] for i in steps], 4)
    windows = torch.cat([rows[:, :, i : i + height] for i in steps], 4)
    output = (weights @ windows).unflatten(4, (scale_factor, scale_factor))
    output = output.permute(0, 1, 6, 2, 4, 3, 5).reshape(images, channels, *new_size)
    return output.to(features.dtype).contiguous()


@replaces("rotated_feature_align", "RotatedFeatureAlignFunction")
def _rotated_feature_align(
    features: Tensor, best_rbboxes: Tensor, spatial_scale: float, points: int
) -> Tensor:
    """Adds to each pixel the sample at its box's centre, and with `points=5` also the corners."""
    op = "rotated_feature_align"
    require(points in (1, 5), lambda: f"{op}: points must be 1 or 5, got {points}")
    check_shape(op, "features", features, ["N", "C", "H", "W"])
    images, _, height, width = features.shape
    require(
        best_rbboxes.numel() == images * height * width * 5,
        lambda: (
            f"{op}: best_rbboxes must have shape {[images, height, width, 5]}, "
            f"got {list(best_rbboxes.shape)}"
        ),
    )
    boxes = best_rbboxes.detach().to(compute_dtype(features.dtype))
    boxes = boxes.reshape(images, height, width, 5)
    # MMCV reads the first coordinate as y.
    y, x, box_width, box_height = (boxes[..., :4] * spatial_scale).split(1, -1)
    if points == 5:
        cos, sin = boxes[..., 4:].cos() / 2, boxes[..., 4:].sin() / 2
        x = _with_corners(x, cos * box_width, -sin * box_height)
        y = _with_corners(y, sin * box_width, cos * box_height)
    image = torch.arange(images, device=features.device).view(-1, 1, 1, 1)
    samples = FeatureMap(features).sum_of_samples(image, y, x)
    return (features + samples.permute(0, 3, 1, 2)).to(features.dtype).contiguous()


def _with_corners(centre: Tensor, along: Tensor, across: Tensor) -> Tensor:
    ahead, behind = centre + along, centre - along
    return torch.cat([centre, ahead + across, behind + across, behind - across, ahead - across], -1)


@replaces("active_rotated_filter", "active_rotated_filter", "ActiveRotatedFilterFunction")
def active_rotated_filter(input: Tensor, indices: Tensor) -> Tensor:
    """Returns each filter in each rotation. `indices` gives each weight's position, from 1."""
    op = "active_rotated_filter"
    check_shape(op, "input", input, ["O", "C", "orientations", "KH", "KW"])
    check_shape(op, "indices", indices, [*input.shape[2:], "rotations"])
    filters, channels, orientations, height, width = input.shape
    rotations = indices.shape[3]
    weights = input.flatten(2)[:, None].expand(-1, rotations, -1, -1)
    places = (indices.flatten(0, 2).T.long() - 1)[:, None].expand_as(weights)
    turned = weights.new_zeros(weights.shape).scatter(3, places, weights)
    return turned.view(filters * rotations, channels * orientations, height, width)
