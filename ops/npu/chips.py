"""The chips and CANN releases that routes depend on."""

import functools
import re

from ascend_ops.library.chips import CHIPS

# CANN documents almost no computing operators for the 310B, although that chip can copy.
ALL_BUT_310B = tuple(chip.name for chip in CHIPS if chip.name != "310B")
CHIPS_WITH_BAGS = ("A2", "A3", "950")  # those that have aclnnEmbeddingBag


@functools.cache
def cann_release() -> tuple[int, int]:
    """Returns the CANN release, such as (9, 2) for 9.2 and its betas, or (0, 0) if unknown."""
    from torch_npu.npu.utils import get_cann_version

    found = re.search(r"(\d+)\.(\d+)", get_cann_version())
    return (int(found[1]), int(found[2])) if found else (0, 0)
