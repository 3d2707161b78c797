"""soft_nms for NPU tensors, on the host: one wait, and the roundings of the CPU."""

from ascend_ops.npu.nms import add_host_route
from ascend_ops.soft_nms import SOFT_NMS

add_host_route(SOFT_NMS)
