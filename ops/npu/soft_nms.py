"""soft_nms for NPU tensors. It runs on the host, so it waits once and rounds like the CPU."""

from ascend_ops.npu.nms import add_host_route
from ascend_ops.soft_nms import SOFT_NMS

add_host_route(SOFT_NMS)
