"""reshape is torch's view or copy, so only the cost of a call counts."""

from collections.abc import Iterator

import torch
from measure import Case

import ascend_ops


def tiny() -> Iterator[Case]:
    x = torch.randn(4, 4)
    yield Case(
        "reshape",
        "tiny",
        lambda: ascend_ops.reshape(x, (2, -1)),
        {"torch": lambda: x.reshape(2, -1)},
        targets={"peer": 1 / 5},
    )
