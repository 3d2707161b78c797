"""Resizing and sampling. Where ONNX does not specify the rounding, we follow ONNX Runtime."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import (
    guard_or_false,
    guard_or_true,
    has_static_value,
    statically_known_true,
)

from ascend_ops.onnx.host import as_list
from ascend_ops.onnx.nodes.axes import normalize_axis
from ascend_ops.onnx.nodes.precision import as_real, widen
from ascend_ops.onnx.signature import Converter, Flag, HostInput, Ints, RequiredInts

Floats = Annotated[Sequence[float] | None, HostInput(as_list)]
Transform = Literal[
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
]
_NEAR_TIE = 1e-6  # a position this close to halfway counts as halfway


@dataclass(frozen=True)
class _Axis:
    """``length`` pixels become ``size``, at a scale of ``numerator / denominator``."""

    dim: int
    length: Any
    size: Any
    numerator: Any
    denominator: Any
    crop: Sequence[Any]

    def has_scale(self, factor: int) -> bool:
        return statically_known_true(self.numerator == self.denominator * factor)

    def is_exact(self) -> bool:
        """Returns whether the scale is the ratio of the two lengths."""
        return statically_known_true(self.size * self.denominator == self.length * self.numerator)

    def positions(self, transform: str, device: torch.device) -> Tensor:
        """Returns each output pixel's position in the input. Rounding in float32 decides ties."""

        def number(value: Any) -> Tensor:
            return torch.ones((), dtype=torch.float32, device=device) * value

        pixel = torch.arange(self.size, dtype=torch.float32, device=device)
        scale = number(self.numerator) / number(self.denominator)
        last, gaps = self.length - 1, number(self.size - 1)
        if transform == "asymmetric":
            return pixel / scale
        if transform == "align_corners":
            return pixel * last / gaps.clamp(min=1)
        if transform == "tf_crop_and_resize":
            start, end = number(self.crop[0]), number(self.crop[1])
            spread = start * last + pixel * (end - start) * last / gaps
            return spread.where(gaps > 0, (start + end) * last / 2)
        centre = (pixel + 0.5) / scale
        if transform == "half_pixel_symmetric":
            centre = centre + number(self.length) / 2 * (1 - self.size / (scale * self.length))
        if transform == "pytorch_half_pixel":
            return (centre - 0.5) * (gaps > 0)
        return centre if transform == "tf_half_pixel_for_nn" else centre - 0.5


def resize(
    x: Tensor,
    roi: Floats = None,
    scales: Floats = None,
    sizes: Ints = None,
    *,
    mode: Literal["nearest", "linear", "cubic"] = "nearest",
    coordinate_transformation_mode: Transform = "half_pixel",
    nearest_mode: Literal[
        "round_prefer_floor", "round_prefer_ceil", "floor", "ceil"
    ] = "round_prefer_floor",
    keep_aspect_ratio_policy: Literal["stretch", "not_larger", "not_smaller"] = "stretch",
    axes: Ints = None,
    antialias: Flag = 0,
    cubic_coeff_a: float = -0.75,
    exclude_outside: Flag = 0,
    extrapolation_value: float = 0.0,
    opset: int,
) -> Tensor:
    """Computes Resize and Upsample. Before opset 11, the second input holds the scales."""
    transform: str = coordinate_transformation_mode
    if opset < 11:
        scales, transform, nearest_mode = scales or roi, "asymmetric", "floor"
    crops = transform == "tf_crop_and_resize"
    changed = _axes(x, roi if crops else None, scales, sizes, axes, keep_aspect_ratio_policy)
    if not changed:
        return x
    if x.is_floating_point() and x.dim() == 4 and all(a.dim >= 2 for a in changed):
        size = [([a.size for a in changed if a.dim == d] or [x.shape[d]])[0] for d in (2, 3)]
        if mode == "nearest" and _repeats_pixels(changed, transform, nearest_mode):
            return F.interpolate(x, size, mode="nearest")
        if mode == "linear" and not antialias and _is_torchs_bilinear(changed, transform):
            return F.interpolate(
                x, size, mode="bilinear", align_corners=transform == "align_corners"
            )

    result = x if mode == "nearest" else as_real(x)
    outside = []
    for axis in reversed(changed):
        position = axis.positions(transform, x.device)
        if mode == "nearest":
            shrinks = opset < 11 and guard_or_false(axis.numerator < axis.denominator)
            pixels = _rounded(position, "ceil" if shrinks else nearest_mode)
            result = result.index_select(axis.dim, pixels.clamp(0, axis.length - 1).long())
        else:
            cubic = cubic_coeff_a if mode == "cubic" else None
            result = _interpolate(result, axis, position, cubic, antialias, exclude_outside)
        if crops:
            off = (position < 0) | (position > axis.length - 1)
            outside.append(off.view(-1, *[1] * (x.dim() - 1 - axis.dim)))
    for off in outside:
        result = result.masked_fill(off, extrapolation_value)
    if result.is_floating_point() and not x.is_floating_point():
        result = result.round().clamp(torch.iinfo(x.dtype).min, torch.iinfo(x.dtype).max)
    return result.to(x.dtype)


def _axes(
    x: Tensor, roi: Floats, scales: Floats, sizes: Ints, axes: Ints, policy: str
) -> list[_Axis]:
    """Returns the axes that the resize changes."""
    dims = [normalize_axis("Resize", axis, x.dim()) for axis in axes or range(x.dim())]
    count, lengths = len(dims), [x.shape[dim] for dim in dims]
    given: Sequence[Any] = sizes or scales or ()
    roi = roi or [0] * count + [1] * count
    if (
        (sizes and scales)
        or not len(given) == len(set(dims)) == count == len(roi) / 2
        or any(guard_or_false(n < 0) if sizes else not _is_scale(n) for n in given)
    ):
        raise ValueError(
            f"Resize: needs a positive scale or else a size for each of the distinct axes {dims}, "
            f"got scales {scales}, sizes {sizes} and roi {roi}"
        )
    ratios = list(zip(given, lengths if sizes else [1] * count, strict=True))
    if not sizes:
        sizes = [_scaled(length, scale) for length, scale in zip(lengths, given, strict=True)]
    elif policy != "stretch":
        numerator, denominator = ratios[0]
        for size, length in ratios[1:]:
            if guard_or_false(size * denominator < numerator * length) == (policy == "not_larger"):
                numerator, denominator = size, length
        ratios = [(numerator, denominator)] * count
        sizes = [(2 * numerator * length + denominator) // (2 * denominator) for length in lengths]

    changed = []
    for i, (dim, (numerator, denominator)) in enumerate(zip(dims, ratios, strict=True)):
        axis = _Axis(dim, lengths[i], sizes[i], numerator, denominator, roi[i::count])
        # A guard on the batch or channel axis costs nothing, as these are almost never resized.
        same = guard_or_false(numerator == denominator) if dim < 2 else axis.has_scale(1)
        if not (same and guard_or_false(roi[i] == 0) and guard_or_false(roi[count + i] == 1)):
            changed.append(axis)
    return changed


def _is_scale(scale: Any) -> bool:
    return guard_or_true(scale > 0) and guard_or_true(scale < 2.0**63)


def _scaled(length: Any, scale: Any) -> Any:
    """Returns ``floor(length * scale)``, multiplying in float32: 10 pixels at 0.7 become 7."""
    if has_static_value(scale):
        numerator, denominator = float(scale).as_integer_ratio()
        if denominator <= 256:
            return length * numerator // denominator
        # Rounding raises the product by a relative 2**-25 to 2**-24. Both usually give one size.
        low, high = [torch.sym_int(length * (scale + scale * 2.0**-bits)) for bits in (25, 24)]
        if guard_or_true(low == high):
            return low
    size = (torch.ones((), dtype=torch.float32, device="cpu") * scale * length).long().item()
    torch._check(size >= 0)
    return size


def _repeats_pixels(axes: list[_Axis], transform: str, rounding: str) -> bool:
    """Returns whether torch's nearest mode matches.

    It multiplies by the reciprocal of the scale, which is exact for the scales 2, 4 and 8.
    """
    centred = transform in ("half_pixel", "pytorch_half_pixel") and rounding.startswith("round")
    return (centred or (transform, rounding) == ("asymmetric", "floor")) and all(
        any(axis.has_scale(factor) for factor in (2, 4, 8)) for axis in axes
    )


def _is_torchs_bilinear(axes: list[_Axis], transform: str) -> bool:
    least = 2 if transform == "pytorch_half_pixel" else 1
    return transform in ("half_pixel", "pytorch_half_pixel", "align_corners") and all(
        axis.is_exact() and guard_or_false(axis.size >= least) for axis in axes
    )


def _rounded(position: Tensor, rounding: str) -> Tensor:
    if rounding == "round_prefer_floor":
        return (position - 0.5 - _NEAR_TIE).ceil()
    if rounding == "round_prefer_ceil":
        return (position + 0.5 + _NEAR_TIE).floor()
    return position.floor() if rounding == "floor" else position.ceil()


def _interpolate(
    x: Tensor, axis: _Axis, position: Tensor, a: float | None, antialias: int, exclude_outside: int
) -> Tensor:
    """Interpolates along one axis: linear if ``a`` is None, else cubic with coefficient ``a``."""
    radius: Any = 1 if a is None else 2
    filter_scale: Any = 1
    if antialias:  # shrinking widens the filter by the same factor
        filter_scale = (position.new_ones(()) * axis.numerator / axis.denominator).clamp(max=1)
        radius = torch.sym_max(
            radius, torch.sym_int(radius * axis.denominator / axis.numerator) + 1
        )
    pixels = position.floor()[:, None] + torch.arange(1 - radius, radius + 1, device=x.device)
    d = ((pixels - position[:, None]) * filter_scale).abs().to(x.dtype)
    if a is None:
        weights = (1 - d).clamp(min=0)
    else:
        near, far = ((a + 2) * d - (a + 3)) * d * d + 1, a * (d - 1) * (d - 2) ** 2
        weights = torch.where(d <= 1, near, far * (d < 2))
    inside = pixels.clamp(0, axis.length - 1)
    if exclude_outside:
        weights = weights * (pixels == inside)
    if exclude_outside or antialias:
        total = weights.sum(1, keepdim=True)
        weights = weights / total.masked_fill(total == 0, 1)
    taps = x.index_select(axis.dim, inside.T.flatten().long()).unflatten(axis.dim, pixels.T.shape)
    return (taps * weights.T[(..., *[None] * (x.dim() - 1 - axis.dim))]).sum(axis.dim)


def affine_grid(theta: Tensor, size: RequiredInts, *, align_corners: Flag = 0) -> Tensor:
    """Computes AffineGrid without ONNX's definition, which squeezes away a batch of one image."""
    rank = len(size) - 2
    if rank not in (2, 3) or theta.dim() != 3 or tuple(theta.shape[1:]) != (rank, rank + 1):
        raise ValueError(
            "AffineGrid: theta must be [N, 2, 3] for a size of 4 numbers or [N, 3, 4] for 5, "
            f"got {list(theta.shape)} and size {size}"
        )
    columns = widen(theta).reshape(-1, *[1] * rank, rank, rank + 1).unbind(-1)
    grid = columns[rank]
    for column, length in enumerate(reversed(size[2:])):  # x, y and then z
        pixel = torch.arange(length, dtype=grid.dtype, device=grid.device)
        span = torch.sym_max(length - 1, 1) if align_corners else length
        position = (2 * pixel + 1 - length) / span
        grid = grid + columns[column] * position.view(-1, *[1] * (column + 1))
    return grid.to(theta.dtype)


def grid_sample(
    x: Tensor,
    grid: Tensor,
    *,
    align_corners: Flag = 0,
    mode: Literal["linear", "bilinear", "nearest", "cubic", "bicubic"] = "linear",
    padding_mode: Literal["zeros", "border", "reflection"] = "zeros",
) -> Tensor:
    dtype = torch.promote_types(x.dtype if x.is_floating_point() else as_real(x).dtype, grid.dtype)
    name = {"linear": "bilinear", "cubic": "bicubic"}.get(mode, mode)
    result = F.grid_sample(x.to(dtype), grid.to(dtype), name, padding_mode, bool(align_corners))
    return result.to(x.dtype)


CONVERTERS: dict[str, Converter] = {
    "AffineGrid": affine_grid,
    "GridSample": grid_sample,
    "Resize": resize,
    "Upsample": resize,
}
