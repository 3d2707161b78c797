"""Converts roi_align to a ROIAlign node, for the chips and settings where it gives our result."""

import math
from collections.abc import Sequence

from torchair._ge_concrete_graph import ge_apis as ge
from torchair._ge_concrete_graph.utils import specific_op_input_layout, specific_op_output_layout
from torchair.ge import Const, Tensor

from ascend_ops.library.chips import current_chip
from ascend_ops.shared.refusals import ADVICE
from ascend_ops.torchair._converters import DOUBLE, FLOAT, INT64, OPS, cast, converter

_INSTEAD = ADVICE["torchair"]


@converter(OPS.roi_align.default)
def _roi_align(
    input: Tensor,
    boxes: Tensor,
    output_size: Sequence[int],
    spatial_scale: Sequence[float],
    sampling_ratio: int,
    aligned: bool,
) -> Tensor:
    _check(input, output_size, sampling_ratio, aligned)
    # The node needs the feature map and the boxes in one dtype. A 16-bit feature map is cast to
    # float32, so that no box is rounded.
    boxes = cast(boxes, boxes.dtype, FLOAT)
    sound = _is_sound(boxes, input)
    height, width = spatial_scale
    in_pixels = ge.Mul(boxes, Const([1.0, width, height, width, height], FLOAT))
    pooled = ge.ROIAlign(
        cast(input, input.dtype, FLOAT),
        ge.SelectV2(sound, in_pixels, Const(0.0, FLOAT)),
        None,
        spatial_scale=1.0,
        pooled_height=output_size[0],
        pooled_width=output_size[1],
        sample_num=sampling_ratio,
        roi_end_mode=2 if aligned else 0,  # the two modes that match torchvision
    )
    specific_op_input_layout(pooled, indices=0, layout="NCHW")
    specific_op_output_layout(pooled, indices=0, layout="NCHW")
    pooled = ge.SelectV2(ge.Unsqueeze(sound, axes=[2, 3]), pooled, Const(math.nan, FLOAT))
    return cast(pooled, FLOAT, input.dtype)


def _check(input: Tensor, output_size: Sequence[int], ratio: int, aligned: bool) -> None:
    chip = current_chip().name
    if input.dtype == DOUBLE:
        raise TypeError("roi_align: input must be float32 or 16-bit in GE graph mode, got float64")
    if not isinstance(output_size, list):
        raise ValueError("roi_align: output_size must be constant in GE graph mode, got a symbol")
    if chip not in ("910", "A2", "A3", "310P"):
        raise NotImplementedError(f"roi_align: GE has no ROIAlign on an Ascend {chip}; {_INSTEAD}")
    if aligned and chip == "A3":
        raise NotImplementedError(f"roi_align: GE's ROIAlign ignores aligned on an A3; {_INSTEAD}")
    if not 1 <= ratio <= 8:
        # With adaptive sampling, the node miscounts samples and does not write the results of flat
        # boxes. With many samples, its sums are inaccurate.
        raise ValueError(
            f"roi_align: sampling_ratio must be from 1 to 8 in GE graph mode, got {ratio}; "
            f"or else {_INSTEAD}"
        )


def _is_sound(boxes: Tensor, input: Tensor) -> Tensor:
    """Returns [K, 1]: whether each box is finite and has a valid image index.

    The node does not write the result of any other box.
    """
    # A non-finite coordinate times 0 is NaN, which makes the comparison below false.
    index = ge.ReduceSum(
        ge.Mul(boxes, Const([1.0, 0, 0, 0, 0], FLOAT)), Const([1], INT64), keep_dims=True
    )
    images = ge.Cast(ge.Gather(ge.Shape(input, dtype=INT64), Const([0], INT64)), dst_type=FLOAT)
    last = ge.Sub(images, Const(1.0, FLOAT))
    return ge.Equal(ge.Minimum(ge.Maximum(ge.Floor(index), Const(0.0, FLOAT)), last), index)
