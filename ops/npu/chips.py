"""The chips that routes name."""

from ascend_ops.library.chips import CHIPS

# Of the stock calls that compute, CANN documents next to none for the 310B. It can copy.
ALL_BUT_310B = tuple(chip.name for chip in CHIPS if chip.name != "310B")
