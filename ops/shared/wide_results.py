"""Lets a kernel compute in a wider dtype than its results have."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor


@contextmanager
def computed_in(dtype: torch.dtype, results: Sequence[Tensor]) -> Iterator[list[Tensor]]:
    """Yields tensors of `dtype` for a kernel to fill, then copies them into `results`."""
    stand_ins = [t if t.dtype is dtype else t.new_empty(t.shape, dtype=dtype) for t in results]
    yield stand_ins
    for result, stand_in in zip(results, stand_ins, strict=True):
        if stand_in is not result:
            result.copy_(stand_in)
