"""var_mean in one pass over the input, and its backward.

    variance = (sum(d ** 2) - sum(d) ** 2 / N) / (N - correction),    where d = input - mean

That holds for any `mean`, and is accurate if `mean` is near the true mean. `mean` therefore starts
as the mean of the first tile and follows the data. The moments are three vectors, with a lane for
each slice:

    mean      a float32 near the mean so far
    excess    sum(d)
    squares   sum(d ** 2)

If a sum is not finite, the work is repeated on the input times SHRINK, whose sums cannot overflow.

`kept` and `reduced` hold a size, an input stride and an output stride for each dimension. A tile
spans the first dimension of each. AXIS says which of a tile's axes is the reduced one.
"""

import triton
import triton.language as tl
from triton.language import constexpr, tensor

from ascend_ops.npu.fused.kernels.common import (
    dense_copy,
    integer_of,
    kernel,
    larger,
    load_strided,
    load_unpadded,
    once_if,
    store_strided,
)

MOST_PARTS = constexpr(64)
FIELDS = constexpr(6)  # per part: its three moments, and those of the shrunk input
MERGED_LANES = constexpr(16)

_SHRINK, _GROW = constexpr(2.0**-90), constexpr(2.0**90)
_INFINITY = constexpr(float("inf"))
_TILES_PER_MEAN = constexpr(4)  # with more, sum(d) ** 2 could cancel most of sum(d ** 2)


@kernel
def reduce_tiles(
    input: tensor,
    variance: tensor,
    mean: tensor,
    partials: tensor,
    counts: tensor,
    kept: tl.tuple,
    reduced: tl.tuple,
    items: tl.int64,
    steps: tl.int64,
    parts: tl.int64,
    per_degree: tl.float32,
    KEPT: constexpr,
    REDUCED: constexpr,
    AXIS: constexpr,
    IS_DENSE: constexpr,
) -> None:
    """Reduces `items` groups of KEPT slices, each in `steps` tiles that `parts` programs share.

    With several parts, their moments go to `partials`, which is [items, FIELDS, parts, KEPT], and
    their counts of terms to `counts`, which is [items, parts].
    """
    source = input, reduced, _layout(kept, reduced, KEPT, REDUCED, AXIS, IS_DENSE)
    targets, work = (variance, mean, partials, counts, per_degree), (kept, items, steps, parts)
    if not _reduce_tasks(source, targets, work, AXIS, IS_DENSE, SHRINKS=False):
        _reduce_tasks(source, targets, work, AXIS, IS_DENSE, SHRINKS=True)


@triton.jit
def _reduce_tasks(
    whole: tl.tuple,
    targets: tl.tuple,
    work: tl.tuple,
    AXIS: constexpr,
    IS_DENSE: constexpr,
    SHRINKS: constexpr,
) -> tensor:
    """Does this program's share of the work. Returns whether all its unscaled sums were finite."""
    input, reduced, layout = whole
    variance, mean, partials, counts, per_degree = targets
    kept, items, steps, parts = work
    KEPT: constexpr = layout[0].shape[1 - AXIS]
    zeros = tl.zeros([KEPT], tl.float32)
    for task in range(tl.program_id(0), items * parts, tl.num_programs(0)):
        item, part = task // parts, task % parts
        slices, origin, place = _locate(item, kept, KEPT)
        source, span = (input + origin, slices, reduced, layout), _span(steps, part, parts)
        plain, count = _moments(source, span, AXIS, IS_DENSE, SHRINKS=False)
        zeros += _only_first((plain[2] * 0.0)[None, :], slices, 1).reshape(KEPT)
        if SHRINKS:
            shrunk, count = _moments(source, span, AXIS, IS_DENSE, SHRINKS=True)
            results = _either(plain, shrunk, shrunk[0], count, per_degree)
        else:
            shrunk, results = _shrunk(plain), _results(plain, count, per_degree)

        if parts == 1:
            _store(variance + place, mean + place, integer_of(kept[2]), slices, results)
        else:
            first = partials + (item * FIELDS * parts + part) * KEPT + tl.arange(0, KEPT)
            for field in tl.static_range(3):
                tl.store(first + field * parts * KEPT, dense_copy(plain[field]))
                tl.store(first + (3 + field) * parts * KEPT, dense_copy(shrunk[field]))
            tl.store(counts + task + tl.arange(0, 1), count)
    return tl.sum(zeros) == 0


@kernel
def merge_parts(
    partials: tensor,
    counts: tensor,
    variance: tensor,
    mean: tensor,
    kept: tl.tuple,
    items: tl.int32,
    parts: tl.int32,
    tile_size: tl.int32,
    per_degree: tl.float32,
) -> None:
    """Merges the `partials` of `reduce_tiles`. `tile_size` is that kernel's KEPT."""
    rows, lanes = tl.arange(0, MOST_PARTS)[:, None], tl.arange(0, MERGED_LANES)[None, :]
    groups, stride = tl.cdiv(tile_size, MERGED_LANES), integer_of(kept[2])
    for task in range(tl.program_id(0), items * groups, tl.num_programs(0)):
        item, lane = task // groups, task % groups * MERGED_LANES
        slices, _, place = _locate(item, kept, tile_size)
        if lane < slices:
            first = partials + item * FIELDS * parts * tile_size + lane + rows * tile_size + lanes
            inside = (rows < parts) & (lanes < slices - lane)
            fields = [
                tl.load(first + field * parts * tile_size, inside, 0.0)
                for field in (0, 1, 2, 3, 4, 5)
            ]
            each = tl.arange(0, MOST_PARTS)
            terms = tl.load(counts + item * parts + each, each < parts, 0.0)
            count, total = tl.sum(terms), tl.sum(fields[3], 0)
            plain = _merged(fields[0:3], terms[:, None], count)
            shrunk = _merged(fields[3:6], terms[:, None], count)
            results = _either(plain, shrunk, total, count, per_degree)
            place += lane * stride
            _store(variance + place, mean + place, stride, slices - lane, results)


@kernel
def backward(
    out: tensor,
    input: tensor,
    mean: tensor,
    grad_variance: tensor,
    grad_mean: tensor,
    grad_steps: tl.tuple,
    partials: tensor,
    kept: tl.tuple,
    reduced: tl.tuple,
    items: tl.int64,
    steps: tl.int64,
    parts: tl.int64,
    has_partials: tl.int32,
    per_degree: tl.float32,
    per_element: tl.float32,
    grad_mean_share: tl.float32,
    KEPT: constexpr,
    REDUCED: constexpr,
    AXIS: constexpr,
) -> None:
    """out = 2 * grad_variance * (d - sum(d) / N) / (N - correction) + grad_mean / N

    `mean` is rounded, and sum(d) corrects for that. With several parts, a first launch leaves their
    sums in `partials`, which is [items, parts, KEPT]. `out` has the strides of `input`.
    """
    layout = _layout(kept, reduced, KEPT, REDUCED, AXIS, True)
    lanes, stride = tl.arange(0, KEPT), integer_of(kept[2])
    for task in range(tl.program_id(0), items * parts, tl.num_programs(0)):
        item, span = task // parts, _span(steps, task % parts, parts)
        slices, origin, place = _locate(item, kept, KEPT)
        source, places = (input + origin, slices, reduced, layout), (place, stride, slices)
        rough = tl.expand_dims(_load_slices(mean, places, 1, KEPT), AXIS)

        rest = tl.zeros([KEPT], tl.float32)
        for step in range(span[0], tl.where(has_partials != 0, 0, span[1])):
            values, count = _load_tile(source, step, AXIS, True)
            rest += tl.sum(_only_first((values - rough) * per_element, count, AXIS), AXIS)
        for part in range(tl.where(has_partials != 0, parts, 0)):
            rest += tl.load(partials + (item * parts + part) * KEPT + lanes)

        if (parts > 1) & (has_partials == 0):
            tl.store(partials + task * KEPT + lanes, dense_copy(rest))
        else:
            slope = _load_slices(grad_variance, places, integer_of(grad_steps[0]), KEPT)
            slope *= 2 * per_degree
            base = _load_slices(grad_mean, places, integer_of(grad_steps[1]), KEPT)
            base = tl.where(grad_mean_share == 0, 0.0, base * grad_mean_share)
            for step in range(span[0], span[1]):
                values, _ = _load_tile(source, step, AXIS, True)
                values = (values - rough - tl.expand_dims(rest, AXIS)) * tl.expand_dims(slope, AXIS)
                pointers, inside, _ = _tile_at((out + origin, slices, reduced, layout), step, AXIS)
                tl.store(pointers, values + tl.expand_dims(base, AXIS), inside)


# Tiles


@triton.jit
def _layout(
    kept: tl.tuple,
    reduced: tl.tuple,
    KEPT: constexpr,
    REDUCED: constexpr,
    AXIS: constexpr,
    IS_DENSE: constexpr,
) -> tl.tuple:
    """Returns the indices of a tile's slices and terms, and each element's offset."""
    lanes = tl.expand_dims(tl.arange(0, KEPT), AXIS)
    terms = tl.expand_dims(tl.arange(0, REDUCED), 1 - AXIS)
    kept_stride = 1 if IS_DENSE and AXIS == 0 else integer_of(kept[1])
    reduced_stride = 1 if IS_DENSE and AXIS == 1 else integer_of(reduced[1])
    return lanes, terms, lanes * kept_stride + terms * reduced_stride


@triton.jit
def _span(steps: tensor, part: tensor, parts: tensor) -> tl.tuple:
    return steps * part // parts, steps * (part + 1) // parts


@triton.jit
def _locate(index: tensor, dims: tl.tuple, tile_size: tensor) -> tl.tuple:
    """Returns the length of tile `index`, and its offsets in the input and the output."""
    size = integer_of(dims[0])
    tiles = tl.cdiv(size, tile_size)
    first, index = index % tiles * tile_size, index // tiles
    source, target = first * integer_of(dims[1]), first * integer_of(dims[2])
    for dim in tl.static_range(3, len(dims), 3):
        position, index = index % integer_of(dims[dim]), index // integer_of(dims[dim])
        source += position * integer_of(dims[dim + 1])
        target += position * integer_of(dims[dim + 2])
    return tl.minimum(size - first, tile_size).to(tl.int32), source, target


@triton.jit
def _tile_at(source: tl.tuple, step: tensor, AXIS: constexpr) -> tl.tuple:
    """Returns a tile's pointers, mask and number of terms."""
    origin, slices, reduced, layout = source
    lanes, terms, offsets = layout
    count, offset, _ = _locate(step, reduced, terms.shape[AXIS])
    return origin + offset + offsets, (lanes < slices) & (terms < count), count


@triton.jit
def _load_tile(source: tl.tuple, step: tensor, AXIS: constexpr, IS_DENSE: constexpr) -> tl.tuple:
    pointers, inside, count = _tile_at(source, step, AXIS)
    if IS_DENSE:
        return load_unpadded(pointers, inside).to(tl.float32), count
    else:
        return load_strided(pointers, inside), count


@triton.jit
def _only_first(values: tensor, count: tensor, AXIS: constexpr) -> tensor:
    """Zeroes the values past `count` along AXIS, which are undefined and may be NaN."""
    bits = values.to(tl.int32, bitcast=True)
    for zero in range(once_if(count < values.shape[AXIS])):  # keeps the mask inside the loop
        is_term = tl.minimum(tl.maximum(count + zero - tl.arange(0, values.shape[AXIS]), 0), 1)
        bits *= tl.expand_dims(is_term, 1 - AXIS)
    return bits.to(tl.float32, bitcast=True)


# Moments


@triton.jit
def _moments(
    source: tl.tuple, span: tl.tuple, AXIS: constexpr, IS_DENSE: constexpr, SHRINKS: constexpr
) -> tl.tuple:
    """Returns the moments of a span of tiles, and their number of terms.

    With SHRINKS, a slice with NaN or infinity gets its sum as its mean.
    """
    values, terms = _load_tile(source, span[0], AXIS, IS_DENSE)
    if SHRINKS:
        values *= _SHRINK
    KEPT: constexpr = values.shape[1 - AXIS]
    total = tl.zeros([KEPT], tl.float32)
    if SHRINKS:
        total = tl.sum(_only_first(values, terms, AXIS), AXIS)
    # Starting from the first term makes the mean of a constant exact, however the chip divides.
    firsts = tl.arange(0, KEPT) * (values.shape[1] if AXIS == 1 else 1)
    mean = tl.gather(values.reshape(values.numel), firsts, 0)
    mean += tl.sum(_deviations(values, mean, terms, AXIS), AXIS) * (1 / terms.to(tl.float32))
    sums = _deviations(values, mean, terms, AXIS)
    products = sums * sums

    count, zeros = terms.to(tl.int64), tl.zeros_like(mean)
    excess, squares, lost = zeros, zeros, zeros
    for first in range(span[0] + 1, span[1], _TILES_PER_MEAN):
        for step in range(first, tl.minimum(first + _TILES_PER_MEAN, span[1])):
            tile, length = _load_tile(source, step, AXIS, IS_DENSE)
            if SHRINKS:
                tile *= _SHRINK
                total += tl.sum(_only_first(tile, length, AXIS), AXIS)
            deviations = _deviations(tile, mean, length, AXIS)
            sums += deviations
            products += deviations * deviations
            count += length
        for _ in range(once_if(first + _TILES_PER_MEAN < span[1])):
            latest = mean, excess + tl.sum(sums, AXIS), lost + tl.sum(products, AXIS)
            mean, excess, more = _recentered(latest, count.to(tl.float32))
            rounded = squares + more
            squares, lost = rounded, more - (rounded - squares)
            sums, products = sums * 0.0, products * 0.0
    excess, squares = excess + tl.sum(sums, AXIS), squares + (lost + tl.sum(products, AXIS))
    if SHRINKS:
        mean = tl.where(squares < _INFINITY, mean, total)
    return (mean, excess, squares), count.to(tl.float32)


@triton.jit
def _deviations(values: tensor, mean: tensor, count: tensor, AXIS: constexpr) -> tensor:
    return _only_first(values - tl.expand_dims(mean, AXIS), count, AXIS)


@triton.jit
def _recentered(moments: tl.tuple, count: tensor) -> tl.tuple:
    """Returns the same moments about the float32 that is nearest to the true mean."""
    mean, excess, squares = moments
    nearest = mean + excess * (1 / count)
    shift = nearest - mean
    rest = excess - shift * count
    return nearest, rest, squares - shift * (excess + rest)


@triton.jit
def _merged(parts: tl.tuple, counts: tensor, count: tensor) -> tl.tuple:
    """Merges the moments of several parts, one per row. Absent parts are zeros."""
    means, excesses, squares = parts
    mean = tl.sum(means * counts, 0) / count
    mean += tl.sum((means - mean[None, :]) * counts + excesses, 0) / count
    gaps = means - mean[None, :]
    shifted = excesses + gaps * counts
    return mean, tl.sum(shifted, 0), tl.sum(squares + gaps * (excesses + shifted), 0)


@triton.jit
def _shrunk(moments: tl.tuple) -> tl.tuple:
    return moments[0] * _SHRINK, moments[1] * _SHRINK, moments[2] * _SHRINK * _SHRINK


@triton.jit
def _results(moments: tl.tuple, count: tensor, per_degree: tensor) -> tl.tuple:
    mean, excess, squares = moments
    shift = excess * (1 / count)
    return larger(squares - excess * shift, 0.0) * per_degree, mean + shift


@triton.jit
def _either(
    plain: tl.tuple, shrunk: tl.tuple, total: tensor, count: tensor, per_degree: tensor
) -> tl.tuple:
    """Returns results from the plain moments if finite, else the shrunk ones, else `total`."""
    is_plain = plain[2] < _INFINITY
    moments = [tl.where(is_plain, plain[i], shrunk[i]) for i in (0, 1, 2)]
    variance, mean = _results(moments, count, per_degree)
    scale = tl.where(is_plain, 1.0, _GROW)
    return variance * scale * scale, tl.where(moments[2] < _INFINITY, mean * scale, total)


# One value for each slice


@triton.jit
def _load_slices(values: tensor, places: tl.tuple, step: tensor, KEPT: constexpr) -> tensor:
    """Loads one value per slice if `step` is 1, or one value for all slices if it is 0."""
    first, stride, count = places
    lanes = tl.arange(0, KEPT)
    return load_strided(values + first * step + lanes * (stride * step), lanes < count)


@triton.jit
def _store(
    variance: tensor, mean: tensor, stride: tensor, count: tensor, results: tl.tuple
) -> None:
    lanes = tl.arange(0, results[0].shape[0])
    for index in tl.static_range(2):
        output = (variance, mean)[index]
        values = results[index].to(output.dtype.element_ty)
        if stride == 1:
            tl.store(output + lanes, values, lanes < count)
        else:
            store_strided(output + lanes * stride, values, lanes < count)
