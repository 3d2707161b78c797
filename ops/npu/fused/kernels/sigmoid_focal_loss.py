"""sigmoid_focal_loss and its gradients, on flat tiles of float32.

With up = max(x, 0) and down = max(-x, 0), no step needs a selection:

    p = exp(-down) / total,    1 - p = exp(-up) / total,    total = exp(-down) + exp(-up)
    cross-entropy = log(total) + (1 - t) * up + t * down
"""

import triton
import triton.language as tl
from triton.language import constexpr, tensor

from ascend_ops.npu.fused.kernels.common import kernel, larger, load_unpadded, smaller
from ascend_ops.sigmoid_focal_loss import HEADROOM

_HEADROOM = constexpr(HEADROOM)
_LARGEST, _LEAST_MISS = constexpr(3.4028234663852886e38), constexpr(2.0**-63)


@kernel
def forward(
    out: tensor,
    inputs: tensor,
    targets: tensor,
    count: tl.int64,
    classes: tl.int32,
    negative_weight: tl.float32,
    positive_weight: tl.float32,
    gamma: tl.float32,
    power_of_minus_one: tl.float32,
    run: tl.int32,
    is_summed: tl.int32,
    TILE: constexpr,
) -> None:
    """A work item is `run` tiles. `out` gets each item's sum if `is_summed`, else each loss."""
    lane = tl.arange(0, TILE)
    for item in range(tl.program_id(0), tl.cdiv(count, run * TILE), tl.num_programs(0)):
        sums = tl.zeros([TILE], tl.float32)
        for first in range(item * run * TILE, tl.minimum((item + 1) * run * TILE, count), TILE):
            size = tl.minimum(count - first, TILE).to(tl.int32)
            logit = load_unpadded(inputs + first + lane, lane < size)
            positive = _targets(targets, first, size, classes, TILE)
            negative, finite = 1 - positive, _finite(logit)
            odds, against, total, entropy = _terms(finite, positive, negative)
            miss = (negative * odds + positive * against) / total
            focus = miss * miss if gamma == 2 else _power(_nonzero(miss), gamma, power_of_minus_one)
            weight = positive * (positive_weight - negative_weight) + negative_weight
            loss = weight * focus * entropy
            # An infinite logit has either no loss, or an infinite one.
            loss += smaller(tl.abs(logit - finite), tl.abs(loss) * _LARGEST)
            if is_summed == 0:
                tl.store(out + first + lane, loss, lane < size)
            elif size < TILE:
                loss = tl.where(lane.to(tl.float32) < size.to(tl.float32), loss, 0.0)
            sums += loss
        if is_summed != 0:
            tl.store(out + item, tl.sum(sums))


@kernel
def backward(
    out: tensor,
    inputs: tensor,
    targets: tensor,
    count: tl.int64,
    classes: tl.int32,
    negative_weight: tl.float32,
    positive_weight: tl.float32,
    gamma: tl.float32,
    power_of_minus_one: tl.float32,
    grad: tensor,
    is_summed: tl.int32,
    OF_TARGETS: constexpr,
    TILE: constexpr,
) -> None:
    """If the losses were summed, `grad` is one number."""
    lane = tl.arange(0, TILE)
    scale = tl.where(is_summed != 0, tl.load(grad), 1.0)
    base, weight_slope = negative_weight * scale, (positive_weight - negative_weight) * scale
    for tile in range(tl.program_id(0), tl.cdiv(count, TILE), tl.num_programs(0)):
        first = tile * TILE
        size = tl.minimum(count - first, TILE).to(tl.int32)
        logit = _finite(load_unpadded(inputs + first + lane, lane < size))
        positive = _targets(targets, first, size, classes, TILE)
        negative = 1 - positive
        odds, against, total, entropy = _terms(logit, positive, negative)
        p, not_p = odds / total, against / total
        false_positive, false_negative = negative * p, positive * not_p
        miss = false_positive + false_negative
        if gamma == 2:
            focus, focus_slope = miss * miss, miss * 2
        else:
            nonzero = _nonzero(miss)
            focus = _power(nonzero, gamma, power_of_minus_one)
            focus_slope = focus * gamma / nonzero
        weight = positive * weight_slope + base
        if OF_TARGETS:
            by_entropy = focus * weight_slope + weight * focus_slope * (not_p - p)
            shrunk = by_entropy / _HEADROOM * entropy - weight / _HEADROOM * focus * logit
            slope = shrunk * _HEADROOM
        else:
            through_miss = focus_slope * (p * not_p) * (negative - positive) * entropy
            slope = (focus * (false_positive - false_negative) + through_miss) * weight
        if is_summed != 0:
            tl.store(out + first + lane, slope, lane < size)
        else:
            slope *= load_unpadded(grad + first + lane, lane < size)
            tl.store(out + first + lane, slope, lane < size)


@triton.jit
def _finite(logit: tensor) -> tensor:
    return smaller(larger(logit, -_LARGEST), _LARGEST)


@triton.jit
def _terms(logit: tensor, positive: tensor, negative: tensor) -> tl.tuple:
    """Returns two numbers in the ratio of p to 1 - p, their total, and the cross-entropy."""
    less_down = smaller(logit, 0.0)
    less_up = less_down - logit
    odds, against = tl.exp(less_down), tl.exp(less_up)
    total = odds + against
    rounded_off = smaller(odds, against) - (total - 1)  # one of the two is 1
    entropy = tl.log(total) + rounded_off - (negative * less_up + positive * less_down)
    return odds, against, total, entropy


@triton.jit
def _nonzero(miss: tensor) -> tensor:
    return tl.where(tl.abs(miss) < _LEAST_MISS, _LEAST_MISS, miss)


@triton.jit
def _power(miss: tensor, gamma: tensor, power_of_minus_one: tensor) -> tensor:
    """Returns `miss ** gamma`. Only a target outside [0, 1] makes `miss` negative."""
    power = tl.exp(tl.log(tl.abs(miss)) * gamma)
    return tl.where(miss < 0, power * power_of_minus_one, power)


@triton.jit
def _targets(
    targets: tensor, first: tensor, size: tensor, classes: tensor, TILE: constexpr
) -> tensor:
    """Returns the targets as floats. Labels are only compared, and one out of range gives NaN."""
    lane = tl.arange(0, TILE)
    if targets.dtype.element_ty == tl.float32:
        return load_unpadded(targets + first + lane, lane < size)
    else:
        top = first // classes
        skipped = (first - top * classes).to(tl.int32)
        labels = load_unpadded(targets + top + lane, lane < tl.cdiv(skipped + size, classes))
        width = classes.to(tl.float32)
        place = lane.to(tl.float32) + skipped.to(tl.float32)
        row = tl.floor((place + 0.5) * (1 / width))
        label = tl.gather(labels.to(tl.float32), row.to(tl.int32), 0)
        one_hot = larger(1 - tl.abs(place - row * width - label), 0.0)
        zero_or_infinite = larger(label * (label - width), 0.0) * _LARGEST
        return one_hot + (zero_or_infinite - zero_or_infinite)
