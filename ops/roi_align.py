"""roi_align: the mean of bilinear samples in each bin of each box."""

from typing import Any, SupportsIndex

from torch import Tensor

from ascend_ops import meta
from ascend_ops.library import Operator, fx_node, has_proxy
from ascend_ops.library.arguments import Integers, Numbers, as_bool, as_int
from ascend_ops.shared.roi_align_cpu import register_cpu_kernels
from ascend_ops.shared.roi_align_modes import register_modes
from ascend_ops.shared.roi_align_module import AlignModule
from ascend_ops.shared.roi_align_reference import pool, spread
from ascend_ops.shared.roi_arguments import (
    Boxes,
    as_scale,
    schema_arguments,
)


def roi_align(
    input: Tensor,
    boxes: Boxes,
    output_size: Integers,
    spatial_scale: Numbers = 1.0,
    sampling_ratio: SupportsIndex = -1,
    aligned: bool = False,
) -> Tensor:
    """Divides each box into bins and averages bilinear samples in each bin, as torchvision does.

    Coordinates and sums are computed in float32, or in float64 for a float64 input. Samples outside
    the feature map count as 0 and take no time. A coordinate that is not finite gives NaN. Boxes
    get no gradient.

    Args:
        input (Tensor[N, C, H, W]): the feature maps, in float16, bfloat16, float32 or float64, with
            any strides.
        boxes (Tensor[K, 5]): rows of (image index, x1, y1, x2, y2), or a list of N tensors
            ``[L, 4]``. Any real dtype; on the CPU or on the device of ``input``.
        output_size: bins per side, or ``(PH, PW)``; at most 4096.
        spatial_scale: the factor from box coordinates to feature map pixels. It is one number, or a
            pair for ``(height, width)``.
        sampling_ratio: samples per bin along each axis, at most 256. If it is not positive, the
            bin's length in pixels is used, rounded up.
        aligned: whether to shift the boxes by half a pixel, so that pixel ``i`` covers
            ``[i, i + 1)``. If not, boxes are also made at least one pixel wide and high.

    Returns:
        Tensor[K, C, PH, PW]: in the dtype and memory format of ``input``.
    """
    if has_proxy(input, boxes, output_size, spatial_scale, sampling_ratio, aligned):
        return fx_node(roi_align, input, boxes, output_size, spatial_scale, sampling_ratio, aligned)
    op = "roi_align"
    return ROI_ALIGN.fast_call(
        *schema_arguments(op, input, boxes, output_size, spatial_scale),
        as_int(op, "sampling_ratio", sampling_ratio),
        as_bool(op, "aligned", aligned),
    )


class RoIAlign(AlignModule):
    """:func:`roi_align` as a module."""

    def __init__(
        self,
        output_size: Integers,
        spatial_scale: Numbers = 1.0,
        sampling_ratio: SupportsIndex = -1,
        aligned: bool = False,
    ) -> None:
        scale = tuple(as_scale("roi_align", spatial_scale))
        super().__init__("roi_align", output_size, scale, sampling_ratio, aligned)

    def forward(self, input: Tensor, rois: Boxes) -> Tensor:
        return roi_align(
            input, rois, self.output_size, self.spatial_scale, self.sampling_ratio, self.aligned
        )


def reference(input: Tensor, boxes: Tensor, **arguments: Any) -> Tensor:
    return pool("roi_align", input, boxes, **arguments)


def backward_reference(grad: Tensor, channels_last: bool, **arguments: Any) -> Tensor:
    return spread("roi_align_backward", grad, **arguments)


_SAMPLING = "float[] spatial_scale, int sampling_ratio, bool aligned"
ROI_ALIGN = Operator(
    f"ascend_ops::roi_align(Tensor input, Tensor boxes, SymInt[] output_size, {_SAMPLING})"
    " -> Tensor",
    meta.roi_align,
    reference,
)
ROI_ALIGN_BACKWARD = Operator(
    "ascend_ops::roi_align_backward(Tensor grad, Tensor boxes, SymInt[] input_size,"
    f" bool channels_last, {_SAMPLING}) -> Tensor",
    meta.roi_align_backward,
    backward_reference,
    refuses={
        "torchair": "GE graph mode has no gradient for roi_align, so it needs torch.no_grad()"
    },
)
register_cpu_kernels(ROI_ALIGN, ROI_ALIGN_BACKWARD)


register_modes(ROI_ALIGN, ROI_ALIGN_BACKWARD)
