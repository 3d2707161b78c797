"""The nodes that torch's exporter writes for ``unbind`` and ``split``. A sequence is a list."""

from typing import Annotated

from torch import Tensor

from ascend_ops.onnx.host import Value, as_list, as_number
from ascend_ops.onnx.signature import Converter, Flag, Number, Setting


def _length_or_lengths(value: Value) -> int | list[int]:
    return as_list(value) if value.shape else as_number(value)


def split_to_sequence(
    data: Tensor,
    split: Annotated[int | list[int] | None, Setting(_length_or_lengths)] = None,
    *,
    axis: int = 0,
    keepdims: Flag = 1,
) -> list[Tensor]:
    if split is None:
        return list(data.split(1, axis) if keepdims else data.unbind(axis))
    return list(data.split(split, axis))


def sequence_at(sequence: list[Tensor], position: Number) -> Tensor:
    return sequence[position]


CONVERTERS: dict[str, Converter] = {"SequenceAt": sequence_at, "SplitToSequence": split_to_sequence}
