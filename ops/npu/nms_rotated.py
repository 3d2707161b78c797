"""nms_rotated for NPU tensors. It runs on the host, like nms."""

from ascend_ops.nms_rotated import NMS_ROTATED
from ascend_ops.npu.nms import add_host_route

add_host_route(NMS_ROTATED)
