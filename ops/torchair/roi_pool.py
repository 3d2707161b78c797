"""roi_pool as a ROIPooling node."""

from collections.abc import Sequence

from torchair._ge_concrete_graph import ge_apis as ge
from torchair.ge import Tensor

from ascend_ops.torchair._converters import OPS, converter, refuse
from ascend_ops.torchair._roi import NO_GRADIENT, in_float32


@converter(OPS.roi_pool.default)
def _roi_pool(
    input: Tensor, boxes: Tensor, output_size: Sequence[int], spatial_scale: Sequence[float]
) -> Tensor:
    def node(input: Tensor, boxes: Tensor) -> Tensor:
        return ge.ROIPooling(
            input,
            boxes,
            None,
            pooled_h=output_size[0],
            pooled_w=output_size[1],
            spatial_scale_h=spatial_scale[0],
            spatial_scale_w=spatial_scale[1],
        )

    return in_float32("roi_pool", input, boxes, output_size, node)


refuse(OPS.roi_pool_with_argmax.default, NO_GRADIENT.format("roi_pool"))
refuse(OPS.roi_pool_backward.default, NO_GRADIENT.format("roi_pool"))
