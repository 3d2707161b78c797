"""The operator table: samples, bad calls and a NumPy oracle for each operator.

It drives both the test suite and `python -m ascend_ops check`.
"""

from ascend_ops._cpu import WIDTHS, use_cpu_kernel
from ascend_ops.testing.rows import TABLE
from ascend_ops.testing.table import BadCall, Call, Row
from ascend_ops.testing.verify import assert_same, verify_bad_call, verify_sample

CPU_KERNELS = tuple(WIDTHS)

__all__ = [
    "CPU_KERNELS",
    "TABLE",
    "BadCall",
    "Call",
    "Row",
    "assert_same",
    "use_cpu_kernel",
    "verify_bad_call",
    "verify_sample",
]
