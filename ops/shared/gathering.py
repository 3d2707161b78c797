"""A `gather` that torch.func can differentiate twice on the NPU."""

import torch
from torch import Tensor

from ascend_ops.library import private


def gather(values: Tensor, dim: int, index: Tensor) -> Tensor:
    """Returns `values.gather(dim, index)`. Use it wherever `values` may need a gradient.

    torch_npu's backward of `gather` is an operator without derivatives, which nested transforms
    take for a constant. Indexing is slower, so it serves only under a transform.
    """
    if values.device.type != "npu" or not private.any_transform_is_on():
        return values.gather(dim, index)
    places = [
        torch.arange(size, device=index.device).view(size, *[1] * (index.dim() - 1 - axis))
        for axis, size in enumerate(index.shape)
    ]
    places[dim] = index
    return values[tuple(places)]
