"""MMCV's deformable convolution and deformable attention."""

import itertools
import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.modules.utils import _pair

import ascend_ops
from ascend_ops.library import as_int, as_ints
from ascend_ops.library.precision import widened
from ascend_ops.meta.checks import check_shape, require
from ascend_ops.patches.mmcv._devices import onto
from ascend_ops.patches.mmcv._patch import replaces

Pair = int | Sequence[int]


@replaces("deform_conv", "deform_conv2d", "DeformConv2dFunction")
def deform_conv2d(
    input: Tensor,
    offset: Tensor,
    weight: Tensor,
    stride: Pair = 1,
    padding: Pair = 0,
    dilation: Pair = 1,
    groups: int = 1,
    deform_groups: int = 1,
    bias: bool = False,
    im2col_step: int = 32,
) -> Tensor:
    if bias is not False:
        raise ValueError(f"deform_conv2d: bias must be False, got {bias!r}")
    settings = stride, padding, dilation, groups, deform_groups
    return modulated_deform_conv2d(input, offset, None, weight, None, *settings)


@replaces("modulated_deform_conv", "modulated_deform_conv2d", "ModulatedDeformConv2dFunction")
def modulated_deform_conv2d(
    input: Tensor,
    offset: Tensor,
    mask: Tensor | None,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Pair = 1,
    padding: Pair = 0,
    dilation: Pair = 1,
    groups: int = 1,
    deform_groups: int = 1,
) -> Tensor:
    """Computes in the dtype of `offset`, as MMCV does. Under autocast, that is the lower one."""
    op = "deform_conv2d" if mask is None else "modulated_deform_conv2d"
    groups, deform_groups = as_int(op, "groups", groups), as_int(op, "deform_groups", deform_groups)
    check_shape(op, "weight", weight, ["O", "C / groups", "KH", "KW"])
    check_shape(op, "input", input, ["N", weight.shape[1] * groups, "H", "W"])
    settings = {"stride": stride, "padding": padding, "dilation": dilation}
    steps = [as_ints(op, name, _pair(setting)) for name, setting in settings.items()]
    axes = zip(input.shape[2:], weight.shape[2:], *steps, strict=True)
    rows, columns = (_unmoved_taps(op, *axis) for axis in axes)
    taps, size = deform_groups * len(rows) * len(columns), (rows.shape[1], columns.shape[1])
    if mask is None:
        check_shape(op, "offset", offset, [input.shape[0], 2 * taps, *size])
    else:
        offset = _leading_values("offset", offset, (input.shape[0], 2 * taps, *size))
        mask = _leading_values("mask", mask, (input.shape[0], taps, *size))
    if offset.requires_grad and torch.is_grad_enabled():
        offset = _without_slope_before_the_map(offset, rows, columns)
    input, weight = input.to(offset.dtype), weight.to(offset.dtype)
    bias = None if bias is None else bias.to(offset.dtype)
    output = ascend_ops.deform_conv2d(input, offset, weight, bias, stride, padding, dilation, mask)
    return output.contiguous()


def _unmoved_taps(
    op: str, size: int, taps: int, stride: int, padding: int, dilation: int
) -> Tensor:
    """Returns the kernel's positions along one axis before offsets: [taps, outputs] on the host."""
    room = size + 2 * padding - dilation * (taps - 1)
    require(stride > 0, lambda: f"{op}: stride must be positive, got {stride}")
    require(room > 0, lambda: f"{op}: input must span the kernel, got a side of {size}")
    starts = torch.arange(-padding, room - padding, stride, device="cpu")
    return (starts + torch.arange(taps, device="cpu")[:, None] * dilation).float()


def _leading_values(name: str, tensor: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Reshapes the first values of each image to `shape`, as MMCV's kernels do in effect.

    DyHead and GLIP pass the offsets and masks of a larger feature map, and their checkpoints were
    trained that way.
    """
    if tensor.shape == shape:
        return tensor
    count = math.prod(shape[1:])
    require(
        tensor.dim() == 4 and tensor.shape[0] == shape[0] and math.prod(tensor.shape[1:]) >= count,
        lambda: (
            f"modulated_deform_conv2d: {name} must have shape {list(shape)}, or more values for "
            f"each image, got {list(tensor.shape)}"
        ),
    )
    return tensor.flatten(1)[:, :count].reshape(shape)


def _without_slope_before_the_map(offset: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """Returns `offset`, detached wherever the sampling position is exactly -1.

    MMCV gives no gradient there. The case is common, since a newly initialized layer samples its
    padding at -1.
    """
    (kernel_height, height), (kernel_width, width) = rows.shape, columns.shape
    # The two small tensors broadcast to [KH, KW, (y, x), OH, OW].
    down = rows.new_zeros(kernel_height, kernel_width, 2, height, 1)
    across = rows.new_zeros(kernel_height, kernel_width, 2, 1, width)
    down[:, :, 0, :, 0], across[:, :, 1, 0] = rows[:, None], columns
    unmoved = (onto(offset, down) + onto(offset, across)).flatten(0, 2)
    positions = widened(offset.detach()).unflatten(1, (-1, len(unmoved))) + unmoved
    return torch.where(positions.flatten(1, 2) == -1, offset.detach(), offset)


@replaces("multi_scale_deform_attn", "MultiScaleDeformableAttnFunction")
def _attend_from_starts(
    value: Tensor,
    value_spatial_shapes: Tensor,
    value_level_start_index: Tensor,
    sampling_locations: Tensor,
    attention_weights: Tensor,
    im2col_step: int = 64,
) -> Tensor:
    # Copy both tensors to the host together, to wait only once.
    levels = torch.cat([value_spatial_shapes, value_level_start_index[:, None]], 1).tolist()
    shapes, starts = [level[:2] for level in levels], [level[2] for level in levels]
    areas = [height * width for height, width in shapes]
    if [*starts, value.shape[1]] != [0, *itertools.accumulate(areas)]:
        maps = [value.narrow(1, start, area) for start, area in zip(starts, areas, strict=True)]
        value = torch.cat(maps, 1)
    return _attend(value, shapes, sampling_locations, attention_weights)


@replaces("multi_scale_deform_attn", "multi_scale_deformable_attn_pytorch")
def _attend(
    value: Tensor,
    value_spatial_shapes: Tensor | Sequence[Sequence[int]],
    sampling_locations: Tensor,
    attention_weights: Tensor,
) -> Tensor:
    """Replaces the function that MMCV's module calls on the CPU, and before 2.2 on the NPU."""
    return ascend_ops.ms_deform_attn(
        value, value_spatial_shapes, sampling_locations, attention_weights
    )
