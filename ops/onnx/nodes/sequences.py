"""The nodes that exporters write for lists of tensors. A sequence is a list."""

from typing import Annotated, Any

import torch
from torch import Tensor

from ascend_ops.onnx.host import Value, as_list, as_number
from ascend_ops.onnx.signature import Converter, Flag, HostInput, Number


def _length_or_lengths(value: Value) -> int | list[int]:
    return as_list(value) if value.shape else as_number(value)


def split_to_sequence(
    data: Tensor,
    split: Annotated[int | list[int] | None, HostInput(_length_or_lengths)] = None,
    *,
    axis: int = 0,
    keepdims: Flag = 1,
) -> list[Tensor]:
    if split is None:
        return list(data.split(1, axis) if keepdims else data.unbind(axis))
    return list(data.split(split, axis))


def sequence_at(sequence: list[Tensor], position: Number) -> Tensor:
    return sequence[position]


def sequence_construct(*tensors: Tensor) -> list[Tensor]:
    return list(tensors)


def concat_from_sequence(sequence: list[Tensor], *, axis: int, new_axis: Flag = 0) -> Tensor:
    return torch.stack(sequence, axis) if new_axis else torch.cat(sequence, axis)


def optional(value: Any = None, *, type: Any = None) -> Any:
    """Returns `value`. An optional is represented by its value or None, so ``type`` is unused."""
    return value


CONVERTERS: dict[str, Converter] = {
    "ConcatFromSequence": concat_from_sequence,
    "Optional": optional,
    "SequenceAt": sequence_at,
    "SequenceConstruct": sequence_construct,
    "SplitToSequence": split_to_sequence,
}
