"""unsqueeze is a view, so only the cost of a call counts."""

from collections.abc import Iterator

import torch
from measure import Case

import ascend_ops


def tiny() -> Iterator[Case]:
    x = torch.randn(4, 4)
    yield Case(
        "unsqueeze",
        "tiny",
        lambda: ascend_ops.unsqueeze(x, 1),
        {"torch": lambda: x.unsqueeze(1)},
        targets={"peer": 1 / 5},
    )
