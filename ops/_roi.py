"""What roi_pool and roi_align share above their kernels: arguments and batching."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor

from ascend_ops._arguments import Integers, Numbers, as_float, as_ints, check_tensor, is_sequence
from ascend_ops._operator import Operator
from ascend_ops._precision import widened
from ascend_ops._transforms import register_vmap
from ascend_ops.meta.checks import REALS

Boxes: TypeAlias = Tensor | Sequence[Tensor]


def as_bins(op: str, output_size: Integers) -> list[int]:
    bins = as_ints(op, "output_size", output_size, symbolic=True)
    return bins * 2 if len(bins) == 1 else bins


def as_scale(op: str, spatial_scale: Any) -> list[float]:
    if is_sequence(spatial_scale):
        return [as_float(op, "spatial_scale", value) for value in spatial_scale]
    return [as_float(op, "spatial_scale", spatial_scale)] * 2


def schema_arguments(
    op: str, input: Tensor, boxes: Boxes, output_size: Integers, spatial_scale: Numbers
) -> tuple[Tensor, Tensor, list[int], list[float]]:
    """The input, [K, 5] boxes, and the bins and scales as (height, width)."""
    check_tensor(op, "input", input)
    if not isinstance(boxes, Tensor):
        boxes = _join_boxes(op, input, boxes)
    return input, boxes, as_bins(op, output_size), as_scale(op, spatial_scale)


def _join_boxes(op: str, input: Tensor, boxes: Sequence[Tensor]) -> Tensor:
    if not isinstance(boxes, (list, tuple)):
        raise TypeError(
            f"{op}: boxes must be a tensor or a list of them, got {type(boxes).__name__}"
        )
    if input.dim() == 4 and len(boxes) != input.shape[0]:
        raise ValueError(
            f"{op}: boxes must hold one tensor per image, {input.shape[0]}, got {len(boxes)}"
        )
    rows = []
    for image, corners in enumerate(boxes):
        name = f"boxes[{image}]"
        check_tensor(op, name, corners)
        if corners.dtype not in REALS:
            raise TypeError(f"{op}: {name} must have a real dtype, got {corners.dtype}")
        if corners.dim() != 2 or corners.shape[1] != 4:
            raise ValueError(f"{op}: {name} must have shape [L, 4], got {list(corners.shape)}")
        if corners.device != boxes[0].device:
            raise ValueError(
                f"{op}: {name} must be on the device of boxes[0], {boxes[0].device}, "
                f"got {corners.device}"
            )
        # Widened first: bfloat16 cannot count images past 256.
        rows.append(torch.nn.functional.pad(widened(corners), (1, 0), value=image))
    return torch.cat(rows) if rows else torch.empty(0, 5, device="cpu")


def flat_bins(tensor: Tensor) -> Tensor:
    """`tensor`, copied only if its last two dimensions cannot be walked with one stride."""
    return tensor if tensor.stride(2) == tensor.shape[3] * tensor.stride(3) else tensor.contiguous()


def register_roi_vmap(operator: Operator, input_size_at: int | None = None) -> None:
    """For an operator that takes boxes second and treats all channels alike.

    `input_size_at` is the position of an [N, C, H, W] among its arguments, if it has one.
    """

    def by_channels(size: int, batched: Sequence[bool], *args: Any) -> Any:
        channels = args[0].shape[-3]
        folded = list(args)
        for position, arg in enumerate(args):
            if isinstance(arg, Tensor) and position != 1:
                samples = arg if batched[position] else arg.expand(size, *arg.shape)
                folded[position] = samples.transpose(0, 1).flatten(1, 2)
        if input_size_at is not None:
            images, _, height, width = args[input_size_at]
            folded[input_size_at] = [images, size * channels, height, width]

        def unfold(output: Tensor) -> Tensor:
            return output.unflatten(1, (size, channels)).transpose(0, 1)

        output = operator.op(*folded)
        return unfold(output) if isinstance(output, Tensor) else tuple(map(unfold, output))

    def by_samples(size: int, batched: Sequence[bool], *args: Any) -> Any:
        # Merging the samples' images would let a bad image index read the next sample's map.
        outputs = [
            operator.op(*(a[i] if mapped else a for a, mapped in zip(args, batched, strict=True)))
            for i in range(size)
        ]
        if isinstance(outputs[0], Tensor):
            return torch.stack(outputs)
        return tuple(map(torch.stack, zip(*outputs, strict=True)))

    def rule(size: int, batched: Sequence[bool], *args: Any) -> Any:
        if batched[1] and size == 0:  # nothing is computed, so any boxes will do
            boxes = args[1].new_zeros(args[1].shape[1:])
            return by_channels(size, batched, args[0], boxes, *args[2:])
        return (by_samples if batched[1] else by_channels)(size, batched, *args)

    register_vmap(operator, rule)
