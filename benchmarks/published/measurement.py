"""What a published timing consists of."""

from collections.abc import Callable
from dataclasses import dataclass

import torch

MIB = 2**20


@dataclass(frozen=True)
class Card:
    cores: int
    mhz: int
    memory_bytes_per_us: float
    l2_bytes: int


# This card also stands for the A3, and for a card that its source does not name.
A2 = Card(48, 1850, 1.49e6, 192 * MIB)
A2_910B3 = Card(40, 1800, 1.49e6, 192 * MIB)
A2_910B4 = Card(40, 1650, 0.8e6, 96 * MIB)


@dataclass(frozen=True)
class Measurement:
    """A kernel's time on a card, and a launch of our own kernel that does the same.

    To stay cheap, `run` may do only one of `scale` equal parts: one block for each core, or a
    shorter loop. `bytes` is what the whole launch touches, and decides whether it fits the L2.
    """

    name: str
    measured_us: float
    card: Card
    source: str
    run: Callable[[], object]
    scale: float = 1
    bytes: int = 0


def ones(*shape: int, dtype: torch.dtype = torch.float32) -> torch.Tensor:
    """Returns an input for a kernel whose branches and addresses do not depend on its values."""
    return torch.ones(shape, dtype=dtype).npu()
