"""roi_align_rotated: roi_align for boxes that are rotated about their centres."""

from typing import Any, SupportsFloat, SupportsIndex

from torch import Tensor

from ascend_ops import meta
from ascend_ops.library import Operator, fx_node, has_proxy
from ascend_ops.library.arguments import Integers, as_bool, as_float, as_int
from ascend_ops.meta.roi import ROTATED
from ascend_ops.shared.roi_align_cpu import register_cpu_kernels
from ascend_ops.shared.roi_align_modes import register_modes
from ascend_ops.shared.roi_align_module import AlignModule
from ascend_ops.shared.roi_align_reference import pool, spread
from ascend_ops.shared.roi_arguments import Boxes, schema_arguments

_OP = "roi_align_rotated"


def roi_align_rotated(
    input: Tensor,
    boxes: Boxes,
    output_size: Integers,
    spatial_scale: SupportsFloat = 1.0,
    sampling_ratio: SupportsIndex = -1,
    aligned: bool = True,
) -> Tensor:
    """Applies :func:`roi_align` to rotated boxes, as Detectron2 does.

    A sample that lies (u, v) from a box's centre, along its width and its height, is read at
    ``x = cx + u cos t + v sin t`` and ``y = cy - u sin t + v cos t``. A value that is not finite
    gives NaN for its box. Boxes get no gradient.

    Args:
        input (Tensor[N, C, H, W]): the feature maps, in float16, bfloat16, float32 or float64, with
            any strides.
        boxes (Tensor[K, 6]): rows of (image index, centre x, centre y, width, height, degrees), or
            a list of N tensors ``[L, 5]``. With y pointing down, the angle is counter-clockwise.
            Any real dtype; on the CPU or on the device of ``input``.
        output_size: bins per side, or ``(PH, PW)``; at most 4096.
        spatial_scale: the factor from box coordinates to feature map pixels.
        sampling_ratio: samples per bin along each axis, at most 256. If it is not positive, the
            bin's length in pixels is used, rounded up.
        aligned: whether to shift the boxes by half a pixel, so that pixel ``i`` covers
            ``[i, i + 1)``. If not, boxes are also made at least one pixel wide and high.

    Returns:
        Tensor[K, C, PH, PW]: in the dtype and memory format of ``input``.
    """
    arguments = input, boxes, output_size, spatial_scale, sampling_ratio, aligned
    if has_proxy(*arguments):
        return fx_node(roi_align_rotated, *arguments)
    return ROI_ALIGN_ROTATED.fast_call(
        *schema_arguments(_OP, input, boxes, output_size, spatial_scale, ROTATED),
        as_int(_OP, "sampling_ratio", sampling_ratio),
        as_bool(_OP, "aligned", aligned),
    )


class RoIAlignRotated(AlignModule):
    """:func:`roi_align_rotated` as a module."""

    def __init__(
        self,
        output_size: Integers,
        spatial_scale: SupportsFloat = 1.0,
        sampling_ratio: SupportsIndex = -1,
        aligned: bool = True,
    ) -> None:
        scale = as_float(_OP, "spatial_scale", spatial_scale)
        super().__init__(_OP, output_size, scale, sampling_ratio, aligned)

    def forward(self, input: Tensor, rois: Boxes) -> Tensor:
        return roi_align_rotated(
            input, rois, self.output_size, self.spatial_scale, self.sampling_ratio, self.aligned
        )


def reference(input: Tensor, boxes: Tensor, **arguments: Any) -> Tensor:
    return pool(_OP, input, boxes, **arguments)


def backward_reference(grad: Tensor, channels_last: bool, **arguments: Any) -> Tensor:
    return spread(f"{_OP}_backward", grad, **arguments)


_SAMPLING = "float[] spatial_scale, int sampling_ratio, bool aligned"
_REFUSES = {"torchair": "no GE node is known to place a rotated box's samples as we do"}
ROI_ALIGN_ROTATED = Operator(
    "ascend_ops::roi_align_rotated(Tensor input, Tensor boxes, SymInt[] output_size,"
    f" {_SAMPLING}) -> Tensor",
    meta.roi_align_rotated,
    reference,
    refuses=_REFUSES,
)
ROI_ALIGN_ROTATED_BACKWARD = Operator(
    "ascend_ops::roi_align_rotated_backward(Tensor grad, Tensor boxes, SymInt[] input_size,"
    f" bool channels_last, {_SAMPLING}) -> Tensor",
    meta.roi_align_rotated_backward,
    backward_reference,
    refuses=_REFUSES,
)
register_modes(ROI_ALIGN_ROTATED, ROI_ALIGN_ROTATED_BACKWARD)
register_cpu_kernels(ROI_ALIGN_ROTATED, ROI_ALIGN_ROTATED_BACKWARD)
