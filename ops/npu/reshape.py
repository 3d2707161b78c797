"""reshape on the NPU, which needs help where torch_npu cannot make the copy."""

from ascend_ops.npu.folding import reshape_any
from ascend_ops.reshape import RESHAPE_BY_DEVICE

RESHAPE_BY_DEVICE["npu"] = reshape_any
