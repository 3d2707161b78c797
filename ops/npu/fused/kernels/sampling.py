"""Where roi_align's samples lie along one axis, in scalars.

    position[bin, s] = low + bin * step + (s + 0.5) * step / samples

An `axis` is the tuple (low, step, samples, the feature map's size, 1 / samples).
"""

import triton
import triton.language as tl
from triton.language import constexpr, tensor

from ascend_ops.npu.fused.kernels.pooling import ceil, clamp, is_finite, per_bin, pixels_between

_WHOLE = constexpr(2.0**23)  # every float32 from here on is a whole number
_MOST_MERGED = constexpr(8)  # samples merged into one weight, which keeps its sum short


@triton.jit
def axis_of(
    low: tensor, high: tensor, bins: tensor, size: tensor, ratio: tensor, aligned: tensor
) -> tl.tuple:
    shift = tl.where(aligned != 0, 0.5, 0.0)
    low, high = low - shift, high - shift
    return axis_from(low, high - low, bins, size, ratio, aligned)


@triton.jit
def axis_from(
    low: tensor, length: tensor, bins: tensor, size: tensor, ratio: tensor, aligned: tensor
) -> tl.tuple:
    """Returns an axis. It has no samples if the feature map is empty or the length overflows."""
    step = per_bin(tl.where((aligned == 0) & (length < 1), 1.0, length), bins)
    adaptive = tl.where(step < _WHOLE, ceil(clamp(step, 0.0, _WHOLE)).to(tl.float32), step)
    samples = tl.where(ratio > 0, ratio.to(tl.float32), adaptive)
    samples = tl.where(is_finite(step) & (size > 0), samples, 0.0)
    return low, step, samples, size, 1 / samples


@triton.jit
def _position(axis: tl.tuple, bin: tensor, sample: tensor) -> tensor:
    low, step, samples, _, _ = axis
    return low + tl.cast(bin, tl.float32) * step + (sample + 0.5) * step / samples


@triton.jit
def _samples_near(axis: tl.tuple, bin: tensor, first: tensor, pixels: tensor) -> tl.tuple:
    """Returns how many samples of a bin to skip and to visit, to cover `pixels` from `first` on."""
    low, step, samples, _, _ = axis
    # Adaptive samples are over half a pixel apart, so few of a huge bin's samples are near.
    most = 2 * pixels + 12
    skipped, visits = 0.0, tl.where(samples < _WHOLE, samples, _WHOLE).to(tl.int32)
    if samples > most:  # noqa: SIM102  (Triton's `and` would test all for every bin)
        if (samples >= step) & (samples <= step + 1):
            before = (first - 1 - (low + tl.cast(bin, tl.float32) * step)) / (step / samples) - 2
            before = clamp(before, 0.0, samples)
            whole = clamp(before, 0.0, _WHOLE).to(tl.int32).to(tl.float32)
            skipped, visits = tl.where(before < _WHOLE, whole, before), tl.cast(most, tl.int32)
    return skipped, visits


@triton.jit
def _sample(axis: tl.tuple, bin: tensor, sample: tensor) -> tl.tuple:
    """Returns whether a sample counts, its first pixel, and the weights of its two pixels.

    The weights include the division by the number of samples. At the last pixel, the second pixel
    is the same one, with weight 0.
    """
    _, _, samples, size, share = axis
    position = _position(axis, bin, sample)
    counts = (position >= -1) & (position <= size) & (sample < samples)
    position = clamp(position, 0.0, size.to(tl.float32))
    below = tl.minimum(position.to(tl.int32), size - 1)
    fraction = tl.where(below < size - 1, position - below.to(tl.float32), 0.0)
    share = tl.where(counts, share, 0.0)
    return counts, below, (1 - fraction) * share, fraction * share


@triton.jit
def for_each_tap(
    axis: tl.tuple, bin: tensor, span: tl.tuple, visit: constexpr, state: tl.tuple, given: tl.tuple
) -> tl.tuple:
    """Runs `state = visit(state, given, pixel, weight, anchor)` for each pixel that a bin reads.

    Samples on the same pixel share one visit, but a weight of 0 gets its own: 0 * inf is NaN.
    `anchor` is `pixel` or the pixel before it. Unless the box is inverted, no later visit lies
    before `anchor`. Only pixels within `span`, a start and an end, are visited.
    """
    skipped, visits = _samples_near(axis, bin, span[0], span[1] - span[0])
    # The last sample's two pixels are held back to collect more weight. An extra round visits them.
    anchor, waiting, weight, next_weight = 0, 0, 0.0, 0.0
    for sample in range(visits + 1):
        counts, below, near, far = False, 0, 0.0, 0.0
        if sample < visits:
            counts, below, near, far = _sample(axis, bin, skipped + sample)
        merges = counts & (below >= anchor) & (far > 0) & (next_weight > 0)
        merges &= sample % _MOST_MERGED != 0
        ready = tl.where(merges, tl.minimum(below - anchor, waiting), waiting)
        second = tl.minimum(anchor + 1, axis[3] - 1)
        first_step = tl.where(anchor >= span[0], 0, tl.where(second >= span[0], 1, 2))
        steps = tl.where(second < span[1], 2, tl.where(anchor < span[1], 1, 0))
        for step in range(first_step, tl.minimum(ready, steps)):
            share = tl.where(step == 0, weight, next_weight)
            state = visit(state, given, tl.where(step == 0, anchor, second), share, anchor)
        weight = tl.where(ready == 0, weight, tl.where(ready == 1, next_weight, 0.0)) + near
        next_weight = tl.where(ready == 0, next_weight, 0.0) + far
        anchor, waiting = below, tl.where(counts, 2, 0)
    return state


@triton.jit
def reach(axis: tl.tuple, bins: tl.tuple) -> tl.tuple:
    """Returns the start and end of the pixels that the samples of a range of bins can touch."""
    _, _, samples, size, _ = axis
    a, b = _position(axis, bins[0], 0.0), _position(axis, bins[1] - 1, samples - 1)
    first, end = pixels_between(a, b, 0.0, size)
    return tl.minimum(first, size - 1), tl.where(samples > 0, tl.minimum(end + 1, size), 0)
