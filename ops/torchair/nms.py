"""nms and batched_nms, which GE cannot hold."""

from ascend_ops.torchair._converters import OPS, refuse

refuse(
    OPS.nms.default,
    "nms and batched_nms: GE graph mode cannot hold a result whose size depends on the data; "
    "call them outside the compiled function",
)
