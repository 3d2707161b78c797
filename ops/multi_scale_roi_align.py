"""multi_scale_roi_align: RoI align of each box from one level of a feature pyramid."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, SupportsFloat, SupportsIndex

import torch
from torch import Tensor

from ascend_ops.library import Operator, check_tensor, cpu, fx_node, has_proxy, widened
from ascend_ops.library.arguments import Integers, Numbers, as_bool, as_float, as_int, is_sequence
from ascend_ops.meta import multi_scale_roi_align as rules
from ascend_ops.meta.checks import INTEGERS, check_dtype
from ascend_ops.meta.multi_scale_roi_align import per_level
from ascend_ops.meta.roi import ROTATED, UPRIGHT, is_rotated
from ascend_ops.shared.roi_align_modes import register_modes
from ascend_ops.shared.roi_align_reference import boxes_by_level, pool, spread
from ascend_ops.shared.roi_arguments import Boxes, as_bins, as_boxes, as_scale, with_flat_planes

_OP = "multi_scale_roi_align"


def multi_scale_roi_align(
    features: Sequence[Tensor],
    boxes: Boxes,
    output_size: Integers,
    spatial_scales: Sequence[Numbers],
    sampling_ratio: SupportsIndex = -1,
    aligned: bool = False,
    *,
    canonical_scale: SupportsFloat = 224,
    canonical_level: SupportsIndex = 4,
    levels: Tensor | None = None,
) -> Tensor:
    """Applies :func:`roi_align` or :func:`roi_align_rotated` to a feature pyramid.

    Each box reads one feature map, chosen by its size: the square root of its area. A box of size
    ``canonical_scale`` reads the feature map of scale ``2**-canonical_level``. Each doubling of the
    size halves that scale, within the range of the given feature maps. A feature map that no box
    uses gets a gradient of zeros.

    Args:
        features (list of Tensor[N, C, H, W]): the feature maps, finest first. Only H and W may
            differ.
        boxes (Tensor[K, 5] or Tensor[K, 6]): upright, as for :func:`roi_align`, or rotated, as for
            :func:`roi_align_rotated`. Or a list of N tensors without the image's index.
        output_size: bins per side, or ``(PH, PW)``; at most 4096.
        spatial_scales: for each feature map, its pixels per unit of the boxes.
        sampling_ratio: as for :func:`roi_align`.
        aligned: as for :func:`roi_align`.
        canonical_scale: the size of a box that is assigned to ``canonical_level``.
        canonical_level: the pyramid level for a box of size ``canonical_scale``.
        levels (Tensor[K]): each box's index into ``features``, in place of the rule above.

    Returns:
        Tensor[K, C, PH, PW]: in the order of the boxes, with the dtype and memory format of
        ``features[0]``.
    """
    arguments = features, boxes, output_size, spatial_scales, sampling_ratio, aligned
    if has_proxy(*arguments, canonical_scale, canonical_level, levels):
        rule = {"canonical_scale": canonical_scale, "canonical_level": canonical_level}
        return fx_node(multi_scale_roi_align, *arguments, **rule, levels=levels)
    features = _as_features(features)
    boxes = as_boxes(_OP, features[0], boxes, _columns_of(boxes))
    if torch.compiler.is_compiling() and is_rotated(boxes):
        boxes = boxes.expand(-1, ROTATED)  # otherwise ONNX's exporter keeps this size symbolic
    scales = _as_scales(spatial_scales)
    if levels is None:
        rules.check_scales(_OP, scales, len(features))
        levels = ROI_LEVELS.fast_call(boxes, _least_areas(scales, canonical_scale, canonical_level))
    else:
        check_tensor(_OP, "levels", levels)
        check_dtype(_OP, "levels", levels, INTEGERS)
    return MULTI_SCALE_ROI_ALIGN.fast_call(
        features,
        boxes,
        levels.long(),
        as_bins(_OP, output_size),
        scales,
        as_int(_OP, "sampling_ratio", sampling_ratio),
        as_bool(_OP, "aligned", aligned),
    )


class MultiScaleRoIAlign(torch.nn.Module):
    """:func:`multi_scale_roi_align` as a module."""

    def __init__(
        self,
        output_size: Integers,
        spatial_scales: Sequence[Numbers],
        sampling_ratio: SupportsIndex = -1,
        aligned: bool = False,
        *,
        canonical_scale: SupportsFloat = 224,
        canonical_level: SupportsIndex = 4,
    ) -> None:
        super().__init__()
        self.output_size = tuple(as_bins(_OP, output_size))
        self.spatial_scales = tuple(map(tuple, per_level(_as_scales(spatial_scales), 2)))
        self.sampling_ratio = as_int(_OP, "sampling_ratio", sampling_ratio)
        self.aligned = as_bool(_OP, "aligned", aligned)
        self.canonical_scale = as_float(_OP, "canonical_scale", canonical_scale)
        self.canonical_level = as_int(_OP, "canonical_level", canonical_level)

    def forward(
        self, features: Sequence[Tensor], rois: Boxes, levels: Tensor | None = None
    ) -> Tensor:
        return multi_scale_roi_align(
            features,
            rois,
            self.output_size,
            self.spatial_scales,
            self.sampling_ratio,
            self.aligned,
            canonical_scale=self.canonical_scale,
            canonical_level=self.canonical_level,
            levels=levels,
        )

    def extra_repr(self) -> str:
        names = ["output_size", "spatial_scales", "sampling_ratio", "aligned"]
        names += ["canonical_scale", "canonical_level"]
        return ", ".join(f"{name}={getattr(self, name)}" for name in names)


def _as_features(features: Any) -> list[Tensor]:
    if not isinstance(features, (list, tuple)):
        raise TypeError(f"{_OP}: features must be a list of tensors, got {type(features).__name__}")
    if not features:
        raise ValueError(f"{_OP}: features must hold a feature map, got none")
    for level, each in enumerate(features):
        check_tensor(_OP, f"features[{level}]", each)
    return list(features)


def _columns_of(boxes: Any) -> int:
    """Returns the number of columns that a list of boxes has once it is joined."""
    first = boxes[0] if isinstance(boxes, (list, tuple)) and boxes else None
    rotated = isinstance(first, Tensor) and first.dim() == 2 and first.shape[1] == ROTATED - 1
    return ROTATED if rotated else UPRIGHT


def _as_scales(spatial_scales: Any) -> list[float]:
    if not is_sequence(spatial_scales):
        raise TypeError(f"{_OP}: spatial_scales must be a sequence, got {spatial_scales!r}")
    pairs = [as_scale(_OP, scale, "spatial_scales") for scale in spatial_scales]
    if any(len(pair) != 2 for pair in pairs):
        raise ValueError(f"{_OP}: spatial_scales must hold numbers or pairs, got {pairs}")
    return [scale for pair in pairs for scale in pair]


def _least_areas(scales: list[float], canonical_scale: Any, canonical_level: Any) -> list[float]:
    """Returns the smallest box area for each feature map after the first."""
    side = as_float(_OP, "canonical_scale", canonical_scale)
    level = as_int(_OP, "canonical_level", canonical_level)
    if not 0 < side < 2.0**64:
        raise ValueError(f"{_OP}: canonical_scale must be positive and under 2^64, got {side}")
    if abs(level) > 64:
        raise ValueError(f"{_OP}: canonical_level must be in [-64, 64], got {level}")
    side = side * 2.0**-level  # in pixels of its feature map
    areas = [(side / height) * (side / width) for height, width in per_level(scales, 2)]
    if any(finer > coarser for finer, coarser in itertools.pairwise(areas)):
        raise ValueError(
            f"{_OP}: spatial_scales must go from the finest feature map to the coarsest, unless "
            f"levels is given, got {scales[::2]}"
        )
    return areas[1:]


def levels_by_area(boxes: Tensor, least_areas: Tensor) -> Tensor:
    """Returns each box's level. Compares areas, since sqrt and log round differently by device."""
    values = widened(boxes[:, 1:5])
    sides = values[:, 2:] if is_rotated(boxes) else values[:, 2:] - values[:, :2]
    return (sides[:, :1] * sides[:, 1:] >= least_areas).sum(1, dtype=torch.int32)


def levels_reference(boxes: Tensor, least_areas: Sequence[float]) -> Tensor:
    return levels_by_area(boxes, widened(boxes).new_tensor(least_areas))


def reference(features: Sequence[Tensor], **arguments: Any) -> Tensor:
    first, (high, wide) = features[0], arguments["output_size"]
    out = first.new_empty(len(arguments["boxes"]), first.shape[1], high, wide)
    for each, (members, own) in zip(features, _by_level(_OP, len(first), **arguments), strict=True):
        out[members.to(out.device)] = pool(_OP, each, **own)
    return out


def backward_reference(
    grad: Tensor, input_sizes: Sequence[int], channels_last: bool, **arguments: Any
) -> list[Tensor]:
    op = f"{_OP}_backward"
    groups = _by_level(op, input_sizes[0], **arguments)
    return [
        spread(op, grad[members.to(grad.device)], input_size=size, **own)
        for size, (members, own) in zip(per_level(input_sizes, 4), groups, strict=True)
    ]


def _by_level(
    op: str, images: int, boxes: Tensor, levels: Tensor, spatial_scales: Any, **rest: Any
) -> Iterator[tuple[Tensor, dict[str, Any]]]:
    """Yields, for each level, the indices of its boxes and the arguments for RoI pooling."""
    boxes, scales = boxes.cpu(), per_level(spatial_scales, 2)
    groups = boxes_by_level(op, images, boxes, levels, len(scales))
    for members, scale in zip(groups, scales, strict=True):
        yield members, rest | {"boxes": boxes[members], "spatial_scale": scale}


_SAMPLING = "float[] spatial_scales, int sampling_ratio, bool aligned"
_REFUSES = {"torchair": "no GE node is known to choose the levels and place the samples as we do"}
MULTI_SCALE_ROI_ALIGN = Operator(
    "ascend_ops::multi_scale_roi_align(Tensor[] features, Tensor boxes, Tensor levels,"
    f" SymInt[] output_size, {_SAMPLING}) -> Tensor",
    rules.multi_scale_roi_align,
    reference,
    refuses=_REFUSES,
)
MULTI_SCALE_ROI_ALIGN_BACKWARD = Operator(
    "ascend_ops::multi_scale_roi_align_backward(Tensor grad, Tensor boxes, Tensor levels,"
    f" SymInt[] input_sizes, bool channels_last, {_SAMPLING}) -> Tensor[]",
    rules.multi_scale_roi_align_backward,
    backward_reference,
    refuses=_REFUSES,
)
ROI_LEVELS = Operator(
    "ascend_ops::roi_levels(Tensor boxes, float[] least_areas) -> Tensor",
    rules.roi_levels,
    levels_reference,
    known_as=[_OP],
    refuses=_REFUSES,
)
ROI_LEVELS.derivatives([])
register_modes(MULTI_SCALE_ROI_ALIGN, MULTI_SCALE_ROI_ALIGN_BACKWARD)
MULTI_SCALE_ROI_ALIGN.reuses_memory = MULTI_SCALE_ROI_ALIGN_BACKWARD.reuses_memory = True


@ROI_LEVELS.cpu_kernel
def _levels_on_cpu(out: Tensor, boxes: Tensor, least_areas: Sequence[float]) -> None:
    cpu.kernels.roi_levels(out, widened(boxes), least_areas)


@MULTI_SCALE_ROI_ALIGN.cpu_kernel
def _on_cpu(
    out: Tensor,
    features: Sequence[Tensor],
    boxes: Tensor,
    levels: Tensor,
    spatial_scales: Sequence[float],
    sampling_ratio: int,
    aligned: bool,
) -> None:
    places = widened(boxes), levels, spatial_scales
    cpu.kernels.multi_scale_roi_align(cpu.width, out, features, *places, sampling_ratio, aligned)


@MULTI_SCALE_ROI_ALIGN_BACKWARD.cpu_kernel
def _backward_on_cpu(
    out: Sequence[Tensor],
    grad: Tensor,
    boxes: Tensor,
    levels: Tensor,
    spatial_scales: Sequence[float],
    sampling_ratio: int,
    aligned: bool,
) -> None:
    places = widened(boxes), levels, spatial_scales
    cpu.kernels.multi_scale_roi_align_backward(
        cpu.width, out, with_flat_planes(grad), *places, sampling_ratio, aligned
    )
