"""The shape rules of ms_deform_attn and its gradient."""

from collections.abc import Sequence

from torch import Tensor

from ascend_ops.meta.checks import FLOATS, check_device, check_dtype, check_shape, exceeds, require

MAX_PIXELS = 2**31 - 2
MAX_DEPTH = 2**24


def levels_of(spatial_shapes: Sequence[int]) -> list[tuple[int, int, int]]:
    """Returns each level's first pixel, height and width, from the schema's flat list of sizes."""
    levels, start = [], 0
    for height, width in zip(spatial_shapes[::2], spatial_shapes[1::2], strict=True):
        levels.append((start, height, width))
        start = start + height * width
    return levels


def ms_deform_attn(
    value: Tensor,
    spatial_shapes: Sequence[int],
    sampling_locations: Tensor,
    attention_weights: Tensor,
) -> Tensor:
    """Returns [N, queries, heads * depth], contiguous, in the dtype of `value`."""
    size = _checked("ms_deform_attn", value, spatial_shapes, sampling_locations, attention_weights)
    return value.new_empty(size)


def ms_deform_attn_backward(
    grad: Tensor,
    value: Tensor,
    spatial_shapes: Sequence[int],
    sampling_locations: Tensor,
    attention_weights: Tensor,
) -> tuple[Tensor, ...]:
    """Returns three contiguous gradients, each with the shape and dtype of its input."""
    op = "ms_deform_attn_backward"
    size = _checked(op, value, spatial_shapes, sampling_locations, attention_weights)
    check_dtype(op, "grad", grad, (value.dtype,))
    check_device(op, "grad", grad, "value", value)
    check_shape(op, "grad", grad, size)
    return tuple(t.new_empty(t.shape) for t in (value, sampling_locations, attention_weights))


def _checked(
    op: str, value: Tensor, spatial_shapes: Sequence[int], locations: Tensor, weights: Tensor
) -> tuple[int, int, int]:
    """Checks the arguments, and returns the shape of the result."""
    check_dtype(op, "value", value, FLOATS)
    check_shape(op, "value", value, ("N", "S", "heads", "depth"))
    images, pixels, heads, depth = value.shape
    _check_levels(op, spatial_shapes, pixels)
    if exceeds(depth, MAX_DEPTH):
        raise ValueError(f"{op}: value must have a depth of at most 2^24, got {depth}")
    for name, tensor in ("sampling_locations", locations), ("attention_weights", weights):
        check_dtype(op, name, tensor, FLOATS)
        check_device(op, name, tensor, "value", value)
    levels = len(spatial_shapes) // 2
    check_shape(
        op, "sampling_locations", locations, (images, "queries", heads, levels, "points", 2)
    )
    check_shape(op, "attention_weights", weights, locations.shape[:-1])
    return images, locations.shape[1], heads * depth


def _check_levels(op: str, sizes: Sequence[int], pixels: int) -> None:
    def must(requirement: str) -> str:
        pairs = [tuple(sizes[i : i + 2]) for i in range(0, len(sizes), 2)]
        return f"{op}: spatial_shapes must {requirement}, got {pairs}"

    require(len(sizes) % 2 == 0, lambda: must("hold (height, width) pairs"))
    for size in sizes:
        require(size >= 1, lambda: must("hold positive sizes"))
    require(
        sum(height * width for _, height, width in levels_of(sizes)) == pixels,
        lambda: must(f"have areas that add up to the {pixels} pixels of value"),
    )
    if exceeds(pixels, MAX_PIXELS):
        raise ValueError(f"{op}: value must have under 2^31 - 1 pixels an image, got {pixels}")
