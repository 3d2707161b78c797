"""The fixed cost of a call that has a backward, runs under vmap, or has a new number of boxes."""

import itertools
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
import torchvision
from inputs import proposals, roi_inputs
from measure import Case
from torch import Tensor

import ascend_ops
from ascend_ops.library.nested import tensors_in

TRANSFORM_OVERHEAD = 40e-6  # the most that a backward or vmap may take over torch's own
_COUNTS = range(1, 400)  # more than the library remembers


def cost_cases() -> Iterator[Case]:
    values, (feature_map, boxes, scale) = torch.randn(4, 4), roi_inputs((1, 2, 8, 8), 1, 1, (2, 6))
    calls = [
        ("complex", torch, values, (values,)),
        ("var_mean", torch, values, (1,)),
        ("roi_align", torchvision.ops, feature_map, (boxes, 2, scale, 2)),
        ("roi_pool", torchvision.ops, feature_map, (boxes, 2, scale)),
        ("sigmoid_focal_loss", torchvision.ops, values, (torch.rand(4, 4),)),
    ]
    for name, library, first, rest in calls:
        for way, use in ("backward", _with_backward), ("vmap", _mapped):
            ours, theirs = (use(getattr(side, name), first, rest) for side in (ascend_ops, library))
            peers = {library.__name__.partition(".")[0]: theirs}
            yield Case(name, way, ours, peers, tolerance=1e-4, allowance=TRANSFORM_OVERHEAD)
    yield from _changing_counts()


def _with_backward(function: Callable[..., Any], first: Tensor, rest: Any) -> Callable[[], Any]:
    leaf = first.clone().requires_grad_()
    grads = [torch.ones_like(result) for result in tensors_in(function(leaf, *rest))]
    return lambda: torch.autograd.grad(function(leaf, *rest), leaf, grads)


def _mapped(function: Callable[..., Any], first: Tensor, rest: Any) -> Callable[[], Any]:
    return partial(torch.vmap(lambda sample: function(sample, *rest)), torch.stack([first] * 2))


def _changing_counts() -> Iterator[Case]:
    """The kernels get nothing to do, so that the time is that of the call alone."""
    boxes, scores = proposals(max(_COUNTS)), torch.rand(max(_COUNTS))
    rois, no_channels = torch.nn.functional.pad(boxes, (1, 0)), torch.empty(1, 0, 8, 8)
    pool = partial(ascend_ops.roi_align, output_size=2)
    calls: dict[str, Callable[[int], Callable[[], Any]]] = {
        "nms": lambda n: partial(ascend_ops.nms, boxes[:n], scores[:n], 0.5, max_output=0),
        "roi_align": lambda n: partial(pool, no_channels, rois[:n]),
    }
    for name, call_of in calls.items():
        changing, same = (
            itertools.cycle(map(call_of, counts)) for counts in (_COUNTS, [len(_COUNTS) // 2])
        )
        peers = {"the same number": partial(_run_next, same)}
        yield Case(name, "a new number of boxes", partial(_run_next, changing), peers)


def _run_next(calls: Iterator[Callable[[], Any]]) -> int:
    return next(calls)().numel()
