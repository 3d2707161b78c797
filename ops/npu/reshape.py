"""The copy behind reshape on the NPU. A view needs no kernel."""

from ascend_ops._folding import DENSE_COPY
from ascend_ops.npu._copy import copy_any
from ascend_ops.npu._kernel import npu_kernel

npu_kernel(DENSE_COPY, "reshape", "input")(copy_any)
