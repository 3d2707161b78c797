"""The ways to run an operator. A mode picks calls from a row, and verifies each on a device."""

from ascend_ops.testing.modes import derivatives, eager, traced
from ascend_ops.testing.modes.mode import MODES, Mode

__all__ = ["MODES", "Mode", "derivatives", "eager", "traced"]
