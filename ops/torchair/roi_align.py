"""roi_align as a ROIAlign node."""

from collections.abc import Sequence

from torchair._ge_concrete_graph import ge_apis as ge
from torchair.ge import Const, Tensor

from ascend_ops.torchair._converters import FLOAT, OPS, converter, refuse
from ascend_ops.torchair._roi import NO_GRADIENT, in_float32


@converter(OPS.roi_align.default)
def _roi_align(
    input: Tensor,
    boxes: Tensor,
    output_size: Sequence[int],
    spatial_scale: Sequence[float],
    sampling_ratio: int,
    aligned: bool,
) -> Tensor:
    def node(input: Tensor, boxes: Tensor) -> Tensor:
        height, width = spatial_scale
        if height != width:  # the node has one scale
            boxes = ge.Mul(boxes, Const([1.0, width, height, width, height], FLOAT))
        return ge.ROIAlign(
            input,
            boxes,
            None,
            spatial_scale=height if height == width else 1.0,
            pooled_height=output_size[0],
            pooled_width=output_size[1],
            sample_num=max(sampling_ratio, 0),
            roi_end_mode=2 if aligned else 0,  # the two modes that are torchvision's
        )

    return in_float32("roi_align", input, boxes, output_size, node)


refuse(OPS.roi_align_backward.default, NO_GRADIENT.format("roi_align"))
