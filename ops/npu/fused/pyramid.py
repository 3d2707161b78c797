"""The poolings' feature maps and boxes, as arguments of a kernel."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ascend_ops.npu.fused.launch import unspecialized

MOST_LEVELS = 8  # that a launch passes, so that one compilation serves any number of them
_ALIGNMENT = 16  # bytes; Triton compiles anew for a pointer in a tuple that lacks it


class Regions(NamedTuple):
    boxes: Tensor  # float32, contiguous and on the device
    scales: Sequence[float]  # down and across, for each feature map
    levels: Tensor | None = None  # likewise, but int64; None if there is one feature map

    def arguments(self) -> tuple[Tensor, Tensor, int]:
        """The boxes, their levels, and the count of levels or, if none are to be read, 0."""
        if self.levels is None:
            return self.boxes, self.boxes.new_empty(1, dtype=torch.int64), 0
        return self.boxes, self.levels, len(self.scales) // 2


def pyramid_of(
    maps: Sequence[Tensor], scales: Sequence[float], dims: Sequence[int] = (0, 2, 3)
) -> tuple[Any, ...]:
    """What the kernels' `map_at` reads. The strides are those of `dims`."""
    levels = []
    for each, down, across in zip(maps, scales[::2], scales[1::2], strict=True):
        offset = int(each.storage_offset()) if each.data_ptr() % _ALIGNMENT else 0
        base = each.as_strided([1], [1], 0) if offset else each
        layout = unspecialized([offset, *(each.stride(dim) for dim in dims), *each.shape[2:]])
        levels.append((base, *layout, float(down), float(across)))
    return (*levels, *levels[:1] * (MOST_LEVELS - len(levels)))
