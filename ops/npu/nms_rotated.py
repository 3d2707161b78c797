"""nms_rotated for NPU tensors, which goes to the host as nms does."""

from ascend_ops.nms_rotated import NMS_ROTATED
from ascend_ops.npu.nms import add_host_route

add_host_route(NMS_ROTATED)
