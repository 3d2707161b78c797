"""multiclass_nms for NPU tensors. It runs on the host, like the other NMS operators."""

from ascend_ops.multiclass_nms import MULTICLASS_NMS
from ascend_ops.npu.nms import add_host_route

add_host_route(MULTICLASS_NMS)
