"""deform_conv2d on the NPU: CANN's operators, with the arguments adjusted to give our result.

CANN builds the column matrix, so each call gets only as many images as fit in COLUMN_BYTES. The
stock route is the reference.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from ascend_ops.deform_conv2d import DEFORM_CONV2D, DEFORM_CONV2D_BACKWARD
from ascend_ops.library import Aclnn
from ascend_ops.library.chips import current_chip
from ascend_ops.npu.chips import ALL_BUT_310B
from ascend_ops.shared.deform_reference import count_offset_groups, regular_grid
from ascend_ops.shared.long_sums import MOST_TERMS_ON_NPU, MOST_TERMS_PER_PIXEL, PairwiseSum

COLUMN_BYTES = 128 * 2**20

_SETTINGS = (
    "int[] kernel, int[] stride, int[] padding, int[] dilation, int64 groups, "
    "int64 offset_groups, bool modulated"
)
_FORWARD = Aclnn(
    "aclnnDeformableConv2d",
    "Tensor(NCHW) input, Tensor(NCHW) weight, Tensor(NCHW) offset, Tensor? bias, "
    f"{_SETTINGS}, Tensor(NCHW) out, Tensor(NCHW) columns",
)
_BACKWARD = Aclnn(
    "aclnnDeformableConv2dBackward",
    "Tensor(NCHW) input, Tensor(NCHW) grad, Tensor(NCHW) columns, Tensor(NCHW) weight, "
    f"Tensor(NCHW) offset, {_SETTINGS}, Tensor(NCHW) grad_input, Tensor(NCHW) grad_weight, "
    "Tensor(NCHW) grad_offset, Tensor grad_bias",
)
_UP_TO_FLOAT32 = (torch.float16, torch.bfloat16, torch.float32)
_MOST_TAPS = 2048
LONGEST = 2**20  # the largest side or step, so that integer positions are exact and fit int32


def _declines(
    input: Tensor, offset: Tensor, weight: Tensor, stride: Any, padding: Any, dilation: Any
) -> str | None:
    if input.numel() == 0 or weight.numel() == 0:
        return "it leaves the result of an empty call unwritten"
    if math.prod(weight.shape[2:]) > _MOST_TAPS or math.prod(weight.shape[1:]) > MOST_TERMS_ON_NPU:
        return f"it is given {_MOST_TAPS} taps and {MOST_TERMS_ON_NPU} weights for each output"
    if max(*input.shape[2:], *stride, *padding, *dilation) > LONGEST:
        return f"it is given no side or step over {LONGEST}"
    if _column_bytes(input, offset, weight) > COLUMN_BYTES:
        return f"one image's column matrix would be over {COLUMN_BYTES} bytes"
    return None


def _declines_backward(
    input: Tensor, offset: Tensor, weight: Tensor, stride: Any, padding: Any, dilation: Any
) -> str | None:
    if reason := _declines(input, offset, weight, stride, padding, dilation):
        return reason
    if torch.are_deterministic_algorithms_enabled():
        return "it adds atomically, also in deterministic mode"
    (_, channels, *plane), samples = input.shape, math.prod((*weight.shape[2:], *offset.shape[2:]))
    channel_terms = 4 * channels // count_offset_groups(offset, weight)
    output_terms = len(weight) * weight.shape[1] // channels
    if max(channel_terms, output_terms) > MOST_TERMS_ON_NPU:
        return f"it would add over {MOST_TERMS_ON_NPU} terms for a sample"
    if 4 * samples > MOST_TERMS_PER_PIXEL * math.prod(plane):
        return f"it would add over {MOST_TERMS_PER_PIXEL} terms to a pixel, one by one"
    return None


@DEFORM_CONV2D.route(
    "aclnn", chips=("A2", "A3", "950"), dtypes=_UP_TO_FLOAT32, uses=_FORWARD, declines=_declines
)
def _by_aclnn(
    out: Tensor,
    input: Tensor,
    offset: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    mask: Tensor | None,
    **steps: Sequence[int],
) -> None:
    # Always use float32: the 16-bit forms need 16-bit offsets, which would move the samples.
    weight, bias = weight.float(), None if bias is None else bias.float()
    for images in _batches(input, offset, weight):
        samples = _Samples(input, offset, weight, mask, images, steps)
        if out.dtype is torch.float32:
            samples.convolve(bias, out[images])
        else:
            samples.convolve(bias, result := weight.new_empty(out[images].shape))
            out[images] = result


@DEFORM_CONV2D_BACKWARD.route(
    "aclnn", chips=("950",), dtypes=_UP_TO_FLOAT32, uses=_BACKWARD, declines=_declines_backward
)
def _backward_by_aclnn(
    out: Sequence[Tensor],
    grad: Tensor,
    input: Tensor,
    offset: Tensor,
    weight: Tensor,
    mask: Tensor | None,
    wanted: Sequence[bool],
    **steps: Sequence[int],
) -> None:
    weight = weight.float()
    by_weight = PairwiseSum()
    for images in _batches(input, offset, weight):
        samples = _Samples(input, offset, weight, mask, images, steps)
        grads = samples.gradients(grad[images].float())
        by_weight.add(grads[2])
        for place in (0, 1, 3):
            if wanted[place]:
                out[place][images] = grads[place]
    if wanted[2]:
        out[2].copy_(by_weight.total())


for _operator in (DEFORM_CONV2D, DEFORM_CONV2D_BACKWARD):
    _operator.route("stock", chips=ALL_BUT_310B, dtypes=_UP_TO_FLOAT32)(
        _operator.fill_from_reference
    )


def _column_bytes(input: Tensor, offset: Tensor, weight: Tensor) -> int:
    return 4 * math.prod((input.shape[1], *weight.shape[2:], *offset.shape[2:]))


def _batches(input: Tensor, offset: Tensor, weight: Tensor) -> Iterator[slice]:
    step = COLUMN_BYTES // _column_bytes(input, offset, weight)
    return (slice(first, first + step) for first in range(0, len(input), step))


class _Samples:
    """The samples of a batch of images.

    CANN takes all the x offsets, all the y offsets and the mask as one tensor.
    """

    def __init__(
        self,
        input: Tensor,
        offset: Tensor,
        weight: Tensor,
        mask: Tensor | None,
        images: slice,
        steps: dict[str, Sequence[int]],
    ) -> None:
        self.input, self.weight, self.steps = input[images].float(), weight, steps
        offset = offset[images].float()
        self.offset_groups = count_offset_groups(offset, weight)
        self.regular = regular_grid(offset, weight, **steps)
        # CANN converts positions to int32, which is undefined for huge or non-finite positions.
        zeros = offset - offset
        self.poison = zeros[:, 0::2] + zeros[:, 1::2]
        self.finite = self.poison == 0
        near = offset.clamp(-8 * LONGEST, 8 * LONGEST)
        self.moves = [near[:, 0::2], near[:, 1::2]]
        self.mask = self.poison + (1 if mask is None else mask[images].float())
        self.has_mask = mask is not None

    def convolve(self, bias: Tensor | None, out: Tensor) -> Tensor:
        """Fills `out` and returns the column matrix."""
        # A non-finite sample is moved to the first pixel, so that CANN multiplies by its NaN mask.
        is_good, mask, groups = self.finite, self.mask, self.offset_groups
        if self.has_mask and current_chip().name != "950":
            # These chips skip a sample outside the feature map, but 0 times a non-finite mask must
            # give NaN.
            mask = torch.where(self._is_off_the_map(self.moves), mask * 0, mask)
            is_good = mask == mask
        planes = [*self._offsets_or_default(0, is_good), mask]
        if self._reads_stale_pixels():
            planes, groups = [plane.repeat(1, 2, 1, 1) for plane in planes], 2
        (images, channels, _, _), (_, _, *kernel) = self.input.shape, self.weight.shape
        columns = out.new_empty(
            images, channels, out.shape[2] * kernel[0], out.shape[3] * kernel[1]
        )
        joined = self._joined(*planes)
        _FORWARD(self.input, self.weight, joined, bias, *self._settings(groups), out, columns)
        return columns

    def gradients(self, grad: Tensor) -> tuple[Tensor, ...]:
        """Returns the gradients of the input, the offsets, the weight and the mask."""
        columns = self.convolve(None, grad.new_empty(grad.shape))
        # CANN gives no derivative at exactly -1, where every sample on the padding with a zero
        # offset lies. For the next float above -1 it computes a floor of -2, and then writes
        # outside the image. Both positions are therefore moved slightly inwards.
        moves = []
        for regular, move in zip(
            self.regular, self._offsets_or_default(-2, self.finite), strict=True
        ):
            position = regular + move
            is_at_edge = position.clamp(-1, -1 + 2**-24) == position
            moves.append(torch.where(is_at_edge, move + move.abs().clamp(min=1) * 2**-22, move))
        joined = self._joined(moves[0], moves[1], self.mask)
        grads = [like.new_empty(like.shape) for like in (self.input, self.weight, joined)]
        settings, unused = self._settings(self.offset_groups), grad.new_empty(grad.shape[1])
        _BACKWARD(self.input, grad, columns, self.weight, joined, *settings, *grads, unused)

        # CANN also gives 0 for a sample outside the feature map, even if a factor is not finite.
        is_off = self._is_off_the_map(moves)
        of_sample = torch.where(is_off, self._nan_or_zero_by_sample(grad) + self.poison, 0)
        of_offset = torch.where(is_off, of_sample + self.mask * 0, 0)
        by_x, by_y, by_mask = grads[2].chunk(3, dim=1)
        by_offset = torch.stack([by_y + of_offset, by_x + of_offset], dim=2).flatten(1, 2)
        return grads[0], by_offset, grads[1], by_mask + of_sample

    def _offsets_or_default(self, position: int, is_good: Tensor) -> list[Tensor]:
        pairs = zip(self.moves, self.regular, strict=True)
        return [torch.where(is_good, move, position - regular) for move, regular in pairs]

    def _is_off_the_map(self, moves: Sequence[Tensor]) -> Tensor:
        y, x = (regular + move for regular, move in zip(self.regular, moves, strict=True))
        height, width = self.input.shape[2:]
        return (torch.minimum(y, x) <= -1) | (y >= height) | (x >= width)

    def _nan_or_zero_by_sample(self, grad: Tensor) -> Tensor:
        """Returns NaN for samples whose gradient uses a non-finite `grad` or weight, else 0."""
        groups, offset_groups = self.input.shape[1] // self.weight.shape[1], self.offset_groups
        of_grad = (grad * 0).unflatten(1, (groups, 1, -1)).sum(3)
        # Split the channels into runs that each lie in one weight group and one offset group.
        runs = math.lcm(groups, offset_groups)
        of_grad = of_grad.expand(-1, -1, runs // groups, -1, -1).flatten(1, 2)
        of_grad = of_grad.unflatten(1, (offset_groups, -1)).sum(2, keepdim=True)
        of_weight = (self.weight * 0).unflatten(0, (groups, -1)).sum(1).flatten(0, 1)
        of_weight = of_weight.unflatten(0, (offset_groups, -1)).sum(1).flatten(1)
        return (of_grad + of_weight[:, :, None, None]).flatten(1, 2)

    def _reads_stale_pixels(self) -> bool:
        """Returns whether CANN would take its path for few channels, which can spread a NaN.

        Before the 950, that path multiplies an earlier pixel by 0 for a tap outside the feature
        map. A call with two offset groups avoids the path.
        """
        channels, taps = self.input.shape[1], math.prod(self.weight.shape[2:])
        is_small = self.offset_groups == 1 and channels % 8 == 0 and taps * channels <= 1024
        return is_small and current_chip().name != "950"

    @staticmethod
    def _joined(y: Tensor, x: Tensor, mask: Tensor) -> Tensor:
        return torch.cat([x, y, mask], dim=1)

    def _settings(self, offset_groups: int) -> tuple[Any, ...]:
        (down, across), groups = self.steps["padding"], self.input.shape[1] // self.weight.shape[1]
        return (
            self.weight.shape[2:],
            [1, 1, *self.steps["stride"]],
            [down, down, across, across],
            [1, 1, *self.steps["dilation"]],
            groups,
            offset_groups,
            True,
        )
