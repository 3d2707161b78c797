"""The parts of non-maximum suppression that do not depend on the shape of the boxes."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from ascend_ops.library import as_float, as_int, check_tensor, cpu, widened

ARGUMENTS = "Tensor boxes, Tensor scores, Tensor? idxs, float iou_threshold"

_BLOCK = 256


def schema_arguments(
    op: str, boxes: Tensor, scores: Tensor, idxs: Tensor | None, threshold: Any, max_output: Any
) -> tuple[Any, ...]:
    check_tensor(op, "boxes", boxes)
    check_tensor(op, "scores", scores)
    if idxs is not None:
        check_tensor(op, "idxs", idxs)
    if max_output is not None:
        max_output = as_int(op, "max_output", max_output, symbolic=True)
    return boxes, scores, idxs, as_float(op, "iou_threshold", threshold), max_output


def data_dependent_fake(op: str, rule: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Returns a fake implementation that runs `rule` and gives the result a dynamic length."""

    def fake(boxes: Tensor, **arguments: Any) -> Tensor:
        room = rule(boxes, **arguments)
        if boxes.is_meta:
            raise ValueError(
                f"{op}: boxes must hold data, which sets the result's size, got a meta tensor"
            )
        return room.new_empty(torch.library.get_ctx().new_dynamic_size())

    return fake


def rounded_threshold(threshold: float, dtype: torch.dtype) -> float:
    """Rounds `threshold` to the scores' `dtype`, as torch does in a comparison on the CPU."""
    return torch.tensor(threshold, dtype=torch.float64, device="cpu").to(dtype).item()


def passing_rows(scores: Tensor, threshold: float | None) -> Tensor:
    """Returns the indices of the 1-D `scores` above `threshold`, or all indices if it is None."""
    if threshold is None:
        return torch.arange(len(scores), device=scores.device)
    return (scores > rounded_threshold(threshold, scores.dtype)).nonzero()[:, 0]


def greedy_nms(
    iou: Callable[[Tensor, Tensor], Tensor],
    scores: Tensor,
    idxs: Tensor | None,
    iou_threshold: float,
    max_output: int | None,
) -> Tensor:
    """Returns the indices of the boxes that are kept.

    `iou` takes two lists of indices, the better boxes first, and returns their IoU matrix.
    """
    order = scores.sort(descending=True, stable=True).indices
    categories = torch.zeros_like(order) if idxs is None else as_int64(idxs)

    def overlaps(a: Tensor, b: Tensor) -> Tensor:
        return (iou(a, b).double() > iou_threshold) & (categories[a, None] == categories[b])

    kept = order[:0]
    for block in order.split(_BLOCK):  # a block at a time keeps memory linear
        block = block[~overlaps(kept, block).any(0)]
        suppresses = overlaps(block, block).triu(1)
        # Each round decides at least one more box. The greedy result is the only fixed point.
        stays = torch.ones_like(block, dtype=torch.bool)
        while not torch.equal(stays, settled := ~suppresses[stays].any(0)):
            stays = settled
        kept = torch.cat([kept, block[stays]])
        if max_output is not None and len(kept) >= max_output:
            break
    return kept[:max_output]


def as_more_images(
    operator: Callable[..., Any], size: int, tensors: Sequence[Tensor | None], *settings: Any
) -> tuple[Tensor, ...]:
    """Runs vmap's `size` batches as one larger batch. Each of `tensors` is [size, B, ...]."""
    images = next(tensor.shape[1] for tensor in tensors if tensor is not None)
    results = operator(*(t if t is None else t.flatten(0, 1) for t in tensors), *settings)
    return tuple(result.unflatten(0, (size, images)) for result in results)


def run_nms_kernel(
    kernel: Any, room: Tensor, boxes: Tensor, scores: Tensor, idxs: Tensor | None, threshold: float
) -> int:
    """Runs a C++ kernel that keeps boxes until `room` is full. Returns how many it kept."""
    categories = None if idxs is None else as_int64(idxs)
    arguments = room, widened(boxes), scores, categories, threshold
    return int(cpu.run_interruptibly(kernel, *arguments))


def as_int64(idxs: Tensor) -> Tensor:
    """Returns int64 values that are equal exactly where the categories in `idxs` are equal."""
    if idxs.is_floating_point():  # for example, a column of a table of detections
        return (idxs.double() + 0.0).view(torch.int64)
    return idxs.long()
