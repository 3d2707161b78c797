"""Which cases are measured, and the targets that they must meet."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import torch
from detectors import detector_case
from inputs import ROI, proposals, random_boxes, roi_inputs
from measure import Case
from workloads import (
    batched_nms_case,
    complex_case,
    nms_case,
    roi_case,
    var_mean_case,
)

import ascend_ops

VAR_MEAN = {
    "layer": ((8192, 768), 1),
    "short": ((65536, 64), 1),
    "columns": ((4096, 4096), 0),
    "batch": ((32, 64, 56, 56), (0, 2, 3)),
    "all": ((2**24,), None),
}
POOLS = ("roi_pool", "roi_align")
OTHER_DTYPES = {"float16": torch.float16, "bfloat16": torch.bfloat16, "float64": torch.float64}


def headline() -> Iterator[Case]:
    for backward in (False, True):
        for operator, target in zip(POOLS, (8, 8) if backward else (20, 6), strict=True):
            for name, sizes in ROI.items():
                case = roi_case(operator, name, *roi_inputs(*sizes), backward=backward)
                yield replace(case, targets={"peer": target})
    for count, target in ((1000, 10), (6000, 30), (20000, 50)):
        yield replace(nms_case(f"{count} boxes", proposals(count)), targets={"peer": target})
    for name, (shape, dim) in VAR_MEAN.items():
        case = var_mean_case(name, torch.randn(shape), dim, yardsticks=True)
        yield replace(case, targets={"peer": 10, "sum": 0.75, "inductor": 2})
    for power in (20, 24):
        case = complex_case(f"2^{power}", torch.randn(2**power), torch.randn(2**power), True)
        yield replace(case, targets={"peer": 1.2, "copy": 0.9})


def one_thread() -> Iterator[Case]:
    """The headline cases again, where the only target is never to be slower."""
    return (replace(case, targets={}, yardsticks={}) for case in headline())


def detector() -> Iterator[Case]:
    for model in ("fasterrcnn_mobilenet_v3_large_fpn", "maskrcnn_resnet50_fpn"):
        yield detector_case(model, training=False)
        yield detector_case(model, training=True)


def tiny() -> Iterator[Case]:
    x = torch.randn(4, 4)
    for operator in POOLS:
        yield roi_case(operator, "tiny", *roi_inputs((1, 1, 4, 4), 1, 1, (2, 3)), bins=2)
    yield nms_case("tiny", proposals(4))
    yield var_mean_case("tiny", x, 1)
    yield complex_case("tiny", x, x)
    yield Case(
        "unsqueeze", "tiny", lambda: ascend_ops.unsqueeze(x, 1), {"torch": lambda: x.unsqueeze(1)}
    )
    yield Case(
        "reshape",
        "tiny",
        lambda: ascend_ops.reshape(x, (2, -1)),
        {"torch": lambda: x.reshape(2, -1)},
    )


def cliffs() -> Iterator[Case]:
    """Ordinary input away from the headline cases, where a fast path could turn out slow."""
    yield from _roi_cliffs()
    yield from _var_mean_cliffs()
    yield from _complex_cliffs()
    yield nms_case("100 boxes", proposals(100))
    yield nms_case("float64", proposals(3000).double())
    yield nms_case("nearly all suppressed", random_boxes(20000, 110, 110, (100, 105)))
    yield nms_case("none suppressed", random_boxes(3000, 5000, 5000, (4, 8)))
    yield batched_nms_case("80 categories", proposals(4000), 80)
    yield batched_nms_case("3 categories", proposals(600), 3)


def _roi_cliffs() -> Iterator[Case]:
    shapes = {
        "one small box, large map": ((1, 256, 200, 336), 4, 1, (32, 64)),
        "one large box, large map": ((1, 256, 200, 336), 4, 1, (700, 800)),
        "ten boxes, large map": ((1, 256, 200, 336), 4, 10, (32, 400)),
        "three channels": ((1, 3, 800, 1344), 1, 100, (32, 256)),
        "one channel": ((16, 1, 400, 400), 1, 64, (32, 256)),
        "many images": ((256, 64, 14, 14), 16, 512, (32, 224)),
    }
    for operator in POOLS:
        for backward in (False, True):
            case = partial(roi_case, operator, backward=backward)
            for name, sizes in shapes.items():
                yield case(name, *roi_inputs(*sizes))
            masks = roi_inputs((8, 1, 800, 1216), 1, 128, (32, 512))
            yield case("mask targets", *masks, bins=28, ratio=-1)
            input, *rest = roi_inputs((1, 128, 38, 63), 16, 200, (32, 512))
            yield case("channels_last", input.contiguous(memory_format=torch.channels_last), *rest)
            yield case("one bin, adaptive", input, *rest, bins=1, ratio=-1)
            yield case("28 bins, adaptive", input[:, :32], *rest, bins=28, ratio=-1)
            # With 8 bins, our float32 edges and torchvision's float64 ones are both exact.
            for name, dtype in OTHER_DTYPES.items():
                yield case(name, input.to(dtype), *rest, bins=8)


def _var_mean_cliffs() -> Iterator[Case]:
    rows, images = torch.randn(2048, 768), torch.randn(16, 64, 28, 28)
    for name, dtype in OTHER_DTYPES.items():
        yield var_mean_case(f"{name} rows", rows.to(dtype), 1)
        yield var_mean_case(f"{name} columns", rows.to(dtype), 0)
    last = images.contiguous(memory_format=torch.channels_last)
    yield var_mean_case("channels_last", last, (0, 2, 3))
    yield var_mean_case("strided", rows[:, ::2], 1)
    yield var_mean_case("expanded", rows[:1].expand_as(rows), 0)
    yield var_mean_case("rows of 3", torch.randn(500_000, 3), 1)
    yield var_mean_case("3 columns", torch.randn(500_000, 3), 0)
    yield var_mean_case("2 rows", torch.randn(2, 500_000), 0)
    yield var_mean_case("interleaved dims of 2", torch.randn([2] * 20), tuple(range(0, 20, 2)))
    yield var_mean_case("all NaN", torch.full_like(rows, torch.nan), 1)
    # In the last row, since torch's running mean turns NaN after an infinity.
    yield var_mean_case("inf in each column", rows.index_fill(0, torch.tensor(-1), torch.inf), 0)


def _complex_cliffs() -> Iterator[Case]:
    square, thin = torch.randn(1024, 1024), torch.randn(350_000, 3)
    for name in ("float16", "float64"):
        yield complex_case(name, square.to(OTHER_DTYPES[name]), (-square).to(OTHER_DTYPES[name]))
    last = torch.randn(16, 64, 32, 32).contiguous(memory_format=torch.channels_last)
    yield complex_case("channels_last", last, -last)
    yield complex_case("0-d imag", square, torch.tensor(0.0))
    yield complex_case("column by row", square[:, :1], square[0])
    yield complex_case("rows of 3 by one row", thin, thin[0])
    yield complex_case("both transposed", square.t(), (-square).t())
    yield complex_case("one transposed", square, square.t())
    yield complex_case("parts of pairs", *torch.randn(2**20, 2).unbind(1))


def growth(factor: int) -> Iterator[Case]:
    """Cases too large for the caches, with `factor` times the work."""
    for operator in POOLS:
        sizes = (factor, 256, 100, 168), 8, 1000 * factor, (32, 224)
        yield roi_case(operator, "images and boxes", *roi_inputs(*sizes))
        yield roi_case(operator, "images and boxes", *roi_inputs(*sizes), backward=True)
    yield var_mean_case("rows", torch.randn(32768 * factor, 768), 1)
    yield complex_case("pairs", torch.randn(2**24 * factor), torch.randn(2**24 * factor))
    yield nms_case("pairs of boxes", proposals(round(6000 * factor**0.5)))
    yield batched_nms_case("categories of 500", proposals(10_000 * factor), 20 * factor)
