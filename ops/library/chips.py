"""The Ascend chips, and which of them this machine has."""

import functools
import re
from dataclasses import dataclass


@dataclass(frozen=True)
class Chip:
    name: str
    soc_pattern: str  # what aclrtGetSocName() returns
    bfloat16: bool


CHIPS = (
    Chip("910", r"Ascend910(Pro|Premium)?[AB]", bfloat16=False),
    Chip("A2", r"Ascend910B\d.*", bfloat16=True),
    Chip("A3", r"Ascend910_93\d\d", bfloat16=True),
    Chip("310P", r"Ascend310P\d", bfloat16=False),
    Chip("310B", r"Ascend310B\d", bfloat16=False),
    Chip("950", r"Ascend950.*", bfloat16=True),
)


@functools.cache
def chip_named(soc: str) -> Chip:
    """Returns the chip of a SoC name. An unknown chip gets only the routes that name no chips."""
    known = (chip for chip in CHIPS if re.fullmatch(chip.soc_pattern, soc))
    return next(known, Chip(soc.removeprefix("Ascend"), re.escape(soc), bfloat16=True))


@functools.cache
def soc_name() -> str:
    import torch_npu

    # Without an index, the call would initialize the device, which a forked child then cannot use.
    return str(torch_npu.npu.get_device_name(0))


def current_chip() -> Chip:
    return chip_named(soc_name())
