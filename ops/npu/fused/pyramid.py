"""Packs the feature maps and boxes of RoI pooling as kernel arguments."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ascend_ops.npu.fused.launch import unspecialized

MOST_LEVELS = 8  # a launch always passes this many, so one compilation serves any count
_ALIGNMENT = 16  # in bytes; Triton recompiles if a pointer in a tuple is not aligned


class Regions(NamedTuple):
    boxes: Tensor  # float32, contiguous and on the device
    scales: Sequence[float]  # y and x, for each feature map
    levels: Tensor | None = None  # int64, contiguous, on the device; None for one feature map

    def arguments(self) -> tuple[Tensor, Tensor, int]:
        """Returns the boxes, their levels, and the number of levels, or 0 if `levels` is None."""
        if self.levels is None:
            return self.boxes, self.boxes.new_empty(1, dtype=torch.int64), 0
        return self.boxes, self.levels, len(self.scales) // 2


def pyramid_of(
    maps: Sequence[Tensor], scales: Sequence[float], dims: Sequence[int] = (0, 2, 3)
) -> tuple[Any, ...]:
    """Returns the tuple that the kernels' `map_at` reads, with the strides of `dims`."""
    levels = []
    for each, down, across in zip(maps, scales[::2], scales[1::2], strict=True):
        offset = int(each.storage_offset()) if each.data_ptr() % _ALIGNMENT else 0
        base = each.as_strided([1], [1], 0) if offset else each
        layout = unspecialized([offset, *(each.stride(dim) for dim in dims), *each.shape[2:]])
        levels.append((base, *layout, float(down), float(across)))
    return (*levels, *levels[:1] * (MOST_LEVELS - len(levels)))
