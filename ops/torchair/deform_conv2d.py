"""deform_conv2d, for which GE has no exact node."""

from ascend_ops.torchair._converters import OPS, refuse

refuse(
    OPS.deform_conv2d.default,
    "deform_conv2d: GE's DeformableConv2D builds the whole column matrix, and treats values and "
    "offsets that are not finite in its own way; call it outside the compiled function",
)
