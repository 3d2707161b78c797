"""roi_pool: the maximum over each bin of each box."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from ascend_ops import meta
from ascend_ops.library import Operator, cpu, fx_node, has_proxy
from ascend_ops.library.arguments import Integers, Numbers
from ascend_ops.library.precision import widened
from ascend_ops.shared.long_sums import add_at, sum_dtype
from ascend_ops.shared.roi_arguments import (
    Boxes,
    as_bins,
    as_scale,
    layout_of,
    schema_arguments,
    with_flat_planes,
)
from ascend_ops.shared.roi_batching import register_vmap
from ascend_ops.shared.roi_taps import (
    Origins,
    Reads,
    Taps,
    as_rows,
    enumerate_counts,
    finite_boxes,
    from_rows,
    image_indices,
    pair_taps,
)


def roi_pool(
    input: Tensor, boxes: Boxes, output_size: Integers, spatial_scale: Numbers = 1.0
) -> Tensor:
    """Divides each box into bins and returns each bin's maximum, as ONNX's ``MaxRoiPool`` does.

    Corners are scaled in float32 and rounded to whole pixels, with halves rounded away from zero.
    An empty bin gives 0. NaN in a bin, or a coordinate that is not finite, gives NaN. The gradient
    goes to the first maximum in row-major order. Boxes get no gradient.

    Args:
        input (Tensor[N, C, H, W]): the feature maps, in float16, bfloat16, float32 or float64, with
            any strides.
        boxes (Tensor[K, 5]): rows of (image index, x1, y1, x2, y2), or a list of N tensors
            ``[L, 4]``. Any real dtype; on the CPU or on the device of ``input``.
        output_size: bins per side, or ``(PH, PW)``; at most 4096.
        spatial_scale: the factor from box coordinates to feature map pixels. It is one number, or a
            pair for ``(height, width)``.

    Returns:
        Tensor[K, C, PH, PW]: in the dtype and memory format of ``input``.
    """
    if has_proxy(input, boxes, output_size, spatial_scale):
        return fx_node(roi_pool, input, boxes, output_size, spatial_scale)
    return ROI_POOL.fast_call(
        *schema_arguments("roi_pool", input, boxes, output_size, spatial_scale)
    )


class RoIPool(torch.nn.Module):
    """:func:`roi_pool` as a module."""

    def __init__(self, output_size: Integers, spatial_scale: Numbers = 1.0) -> None:
        super().__init__()
        self.output_size = tuple(as_bins("roi_pool", output_size))
        self.spatial_scale = tuple(as_scale("roi_pool", spatial_scale))

    def forward(self, input: Tensor, rois: Boxes) -> Tensor:
        return roi_pool(input, rois, self.output_size, self.spatial_scale)

    def extra_repr(self) -> str:
        return f"output_size={self.output_size}, spatial_scale={self.spatial_scale}"


def reference(
    input: Tensor, boxes: Tensor, output_size: Sequence[int], spatial_scale: Sequence[float]
) -> tuple[Tensor, Tensor]:
    """Returns the maximum of each bin, and the index of its pixel."""
    bins, scale = output_size, spatial_scale
    images, corners = image_indices("roi_pool", boxes, len(input)), boxes.cpu().float()
    finite = finite_boxes(corners, torch.float32)
    _, channels, height, width = input.shape
    if channels == 0 or len(boxes) == 0:
        empty = input.new_empty(len(boxes), channels, *bins)
        return empty, empty.long()
    rows = _taps(corners[:, 2::2], finite, scale[0], bins[0], height)
    columns = _taps(corners[:, 1::2], finite, scale[1], bins[1], width)
    pixels = widened(as_rows(input))

    def reads() -> Iterator[tuple[Reads, Tensor, Tensor]]:
        origins = Origins.of(images, input.shape, bins)
        for on_host in pair_taps(rows, columns, origins, input.shape, bins):
            read = on_host.to(input.device)
            yield read, read.bin[:, None].expand(-1, channels), pixels[read.pixel]

    maximum = pixels.new_full((len(boxes) * math.prod(bins), channels), -math.inf)
    for _, target, values in reads():
        maximum.scatter_reduce_(0, target, values, "amax")
    plane = height * width
    first = torch.full_like(maximum, plane, dtype=torch.int64)
    for read, target, values in reads():
        wins = (values == maximum[read.bin]) | values.isnan()
        first.scatter_reduce_(
            0, target, torch.where(wins, read.pixel[:, None] % plane, plane), "amin"
        )

    argmax = from_rows(torch.where(first < plane, first, -1), len(boxes), bins)
    return _select(input, boxes, argmax).masked_fill(~finite.to(input.device), math.nan), argmax


def _taps(edges: Tensor, finite: Tensor, scale: float, bins: int, size: int) -> Taps:
    scaled = (edges * scale).nan_to_num().clamp(-(2**29), 2**29).double()
    first, last = (scaled + 0.5 * scaled.sign()).long().split(1, dim=1)  # halves away from zero
    step = (last - first + 1).clamp(min=1).float() / bins
    bounds = torch.arange(bins + 1, device="cpu") * step
    start = (bounds[:, :-1].floor().long() + first).clamp(0, size)
    end = (bounds[:, 1:].ceil().long() + first).clamp(0, size)
    box, bin, offset = enumerate_counts((end - start) * finite.view(-1, 1))
    return Taps(box, bin, start[box, bin] + offset, torch.ones_like(box))


def _flat_index(boxes: Tensor, argmax: Tensor, input_size: Sequence[int]) -> Tensor:
    """Returns each maximum's index in the flattened input, or one past the end for an empty bin."""
    _, channels, height, width = input_size
    images = boxes[:, 0].to(argmax.device).long()
    planes = images[:, None] * channels + torch.arange(channels, device=argmax.device)
    index = planes[:, :, None, None] * (height * width) + argmax
    return index.masked_fill(argmax < 0, math.prod(input_size)).reshape(-1)


def _select(input: Tensor, boxes: Tensor, argmax: Tensor) -> Tensor:
    padded = torch.nn.functional.pad(input.reshape(-1), (0, 1))
    return padded.index_select(0, _flat_index(boxes, argmax, input.shape)).view(argmax.shape)


def backward_reference(
    grad: Tensor, boxes: Tensor, argmax: Tensor, input_size: Sequence[int]
) -> Tensor:
    image_indices("roi_pool_backward", boxes, input_size[0])
    plane = input_size[2] * input_size[3]
    if len(bad := argmax[(argmax < -1) | (argmax >= plane)]):
        raise IndexError(
            f"roi_pool_backward: argmax must hold pixels in [0, {plane}) or -1, got {int(bad[0])}"
        )
    if grad.numel() == 0:
        return grad.new_zeros(input_size)
    values = widened(grad).reshape(-1)
    sums = values.new_zeros(math.prod(input_size) + 1, dtype=sum_dtype(values))
    add_at(sums, _flat_index(boxes, argmax, input_size), values)
    return sums[:-1].view(input_size)


_ARGUMENTS = "Tensor input, Tensor boxes, SymInt[] output_size, float[] spatial_scale"
_REFUSES = {
    "torchair": "GE's ROIPooling rounds halves to even, and before the 950 takes only float16"
}
ROI_POOL = Operator(
    f"ascend_ops::roi_pool({_ARGUMENTS}) -> Tensor",
    meta.roi_pool,
    lambda **arguments: reference(**arguments)[0],
    refuses=_REFUSES,
)
ROI_POOL_WITH_ARGMAX = Operator(
    f"ascend_ops::roi_pool_with_argmax({_ARGUMENTS}) -> (Tensor, Tensor)",
    meta.roi_pool_with_argmax,
    reference,
    known_as=["roi_pool"],
    refuses=_REFUSES,
)
# The forward's scale only tells a kernel where each bin's argmax can be.
ROI_POOL_BACKWARD = Operator(
    "ascend_ops::roi_pool_backward(Tensor grad, Tensor boxes, Tensor argmax, SymInt[] input_size,"
    " bool channels_last, float[]? spatial_scale=None) -> Tensor",
    meta.roi_pool_backward,
    backward_reference,
    refuses=_REFUSES,
)
ROI_POOL.reuses_memory = True
ROI_POOL_WITH_ARGMAX.reuses_memory = True
ROI_POOL_BACKWARD.reuses_memory = True


@ROI_POOL.cpu_kernel
def _on_cpu(out: Tensor, input: Tensor, boxes: Tensor, spatial_scale: Sequence[float]) -> None:
    cpu.kernels.roi_pool(cpu.width, out, None, input, widened(boxes), *spatial_scale)


@ROI_POOL_WITH_ARGMAX.cpu_kernel
def _with_argmax_on_cpu(
    out: tuple[Tensor, Tensor], input: Tensor, boxes: Tensor, spatial_scale: Sequence[float]
) -> None:
    cpu.kernels.roi_pool(cpu.width, *out, input, widened(boxes), *spatial_scale)


@ROI_POOL_BACKWARD.cpu_kernel
def _backward_on_cpu(out: Tensor, grad: Tensor, boxes: Tensor, argmax: Tensor, **_: Any) -> None:
    cpu.kernels.roi_pool_backward(
        cpu.width, out, with_flat_planes(grad), with_flat_planes(argmax), widened(boxes)
    )


def bin_spans(
    boxes: Tensor, input_size: Sequence[int], bins: Sequence[int], scale: Sequence[float]
) -> tuple[Tensor, Tensor]:
    """Computes the bins as the CPU kernel does, and checks the image indices of the CPU `boxes`.

    Returns:
        int32 [K, PH, 2] and [K, PW, 2]: the first pixel and the end of each bin row and bin column.
        All spans are empty for a box that is not finite.
    """
    images, _, height, width = input_size
    spans = boxes.new_empty(len(boxes), sum(bins), 2, dtype=torch.int32)
    cpu.kernels.roi_pool_spans(spans, widened(boxes), images, height, width, bins[0], *scale)
    return spans[:, : bins[0]], spans[:, bins[0] :]


# Given the argmax, RoI pooling is linear: it is `_select`, and roi_pool_backward is its transpose.


def _backward(
    grads: Sequence[Tensor],
    boxes: Tensor,
    argmax: Tensor,
    layout: dict[str, Any],
    spatial_scale: Any,
) -> Any:
    return ROI_POOL_BACKWARD.fast_call(grads[0], boxes, argmax, *layout.values(), spatial_scale)


ROI_POOL_WITH_ARGMAX.derivatives(
    ["input"],
    save=lambda results, input: {"argmax": results[1], "layout": layout_of(input)},
    backward=_backward,
    jvp=lambda tangent, results, boxes: (_select(tangent, boxes, results[1]), None),
)
ROI_POOL_BACKWARD.derivatives(
    ["grad"],
    backward=lambda map_grad, boxes, argmax, spatial_scale: _select(map_grad, boxes, argmax),
    jvp=lambda tangent, _, grad, **rest: ROI_POOL_BACKWARD.op(tangent, **rest),
)
ROI_POOL.derivatives(["input"])
ROI_POOL.differentiate_as(lambda *call: ROI_POOL_WITH_ARGMAX.op(*call)[0])
for _operator in (ROI_POOL, ROI_POOL_WITH_ARGMAX, ROI_POOL_BACKWARD):
    register_vmap(_operator)
