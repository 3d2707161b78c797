"""Sort integer keys, find the runs of equal ones, and reduce each run, in stock operators.

Nothing here waits for the device, and no size or launch depends on the data. Before the 950, the AI
Core sorts only floats, and float32 holds integers only up to 2^24. But positive floats have the
same order as their bits, so an int32 key is sorted as the float that has its bits.

Keys lie in [0, bound]. A row whose key is `bound` is skipped: it sorts last and is in no run.
"""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ascend_ops.library.chips import current_chip
from ascend_ops.npu.chips import CHIPS_WITH_BAGS

KEY_BIAS = 2**23  # the bits of the least normal float32; a chip may treat smaller floats as zero
MAX_INT32_BOUND = 2**31 - 2**25  # biased keys stay below the bits of infinity and NaN
MAX_BOUND = 2**60

_DIGIT_BITS = 30  # the bits of an int64 key that one sort handles
# With these, a sum of 2 million rows has running sums of 38 terms.
_LEVELS, _SHORTEST_PIECE = 4, 16


class Runs(NamedTuple):
    """Run r is `order[starts[r] : starts[r + 1]]`. Runs are sorted by key, and a run by row."""

    order: Tensor  # [P] int64
    ids: Tensor  # [P] int32: the run of each entry of `order`, or `count` for a skipped row
    starts: Tensor  # [P + 1] int32; from `count` on, the number of rows that are not skipped
    count: Tensor  # type: ignore[assignment]  # 0-d int32; it hides tuple.count


def key_dtype(bound: int) -> torch.dtype:
    """Returns int32 if the keys fit, because int64 keys need two sorts."""
    return torch.int32 if bound <= MAX_INT32_BOUND else torch.int64


def bounded(keys: Tensor, bound: int) -> Tensor:
    """Converts signed integers to keys. Values outside [0, bound) become the skipped key."""
    if keys.dtype is not torch.int64:
        keys = keys.to(key_dtype(bound))
    keys = keys.clamp(-1, bound).to(key_dtype(bound))
    return keys - keys.clamp(max=0) * (bound + 1)


def sort_keys(keys: Tensor, bound: int) -> tuple[Tensor, Tensor]:
    """Returns the [P] keys in ascending order, and their int64 rows. The sort is stable."""
    keys = keys.to(key_dtype(bound))
    if len(keys) < 2:  # such a sort would run on the AI CPU
        return keys, torch.arange(len(keys), device=keys.device)
    if keys.dtype is torch.int32:
        floats, order = _as_floats(keys).sort(stable=True)
        return floats.view(torch.int32) - KEY_BIAS, order
    # int64 division runs on the AI CPU, so a product moves the high digit to the high word.
    high = (keys * 2 ** (32 - _DIGIT_BITS)).view(torch.int32)[1::2]
    low = (keys - high.long() * 2**_DIGIT_BITS).int()
    order = _as_floats(low).sort(stable=True).indices
    order = order.index_select(0, _as_floats(high.index_select(0, order)).sort(stable=True).indices)
    return keys.index_select(0, order), order


def find_runs(keys: Tensor, bound: int) -> Runs:
    rows = len(keys)
    keys, order = sort_keys(keys, bound)
    # With one more skipped row, the last run has an end even if no row is skipped.
    edges = torch.cat([keys.new_full([1], -1), keys, keys.new_full([1], bound)])
    begins = (edges[1:] - edges[:-1]).clamp_(max=1).int()
    ids = begins.cumsum(0, dtype=torch.int32) - 1
    return Runs(order, ids[:-1], group_starts(ids[:-1], rows, ids[-1]), ids[-1])


def group_starts(keys: Tensor, groups: int, bound: Tensor | None = None) -> Tensor:
    """Returns int32 [groups + 1]: the sorted start of each key below `groups`, then the end.

    A key that no row has gives an empty run. If the 0-d `bound` is given, it is the skipped key
    instead of `groups`.
    """
    ones = keys.new_ones([1], dtype=torch.int32).expand(len(keys))
    counted = ones if bound is None else (bound - keys).clamp_(max=1)
    lengths = ones.new_zeros(groups + 2)
    lengths[1:].index_add_(0, keys, counted)
    return lengths[:-1].cumsum(0, dtype=torch.int32)


def first_rows(keys: Tensor, bound: int) -> Tensor:
    """Returns int32 [P]: for each row, the lowest row with its key.

    Skipped rows share a key too.
    """
    runs = find_runs(keys, bound)
    firsts = runs.order.int().index_select(0, runs.starts.index_select(0, runs.ids))
    # Before the 950, scatter_ goes to the AI CPU from 1.2 million rows on.
    return torch.zeros_like(firsts).index_add_(0, runs.order, firsts)


def find_keys(table: Tensor, queries: Tensor, bound: int) -> Tensor:
    """Returns each query's lowest row in `table`, or `len(table)` if it is absent or skipped.

    The result is int32, and neither input needs to be sorted. `searchsorted` would run on the AI
    CPU.
    """
    rows, flat = len(table), queries.flatten()
    found = first_rows(torch.cat([table, flat]), bound)[rows:]
    is_skipped = 1 - (bound - flat).clamp_(max=1).int()
    return found.add(is_skipped, alpha=rows).clamp_(max=rows).view(queries.shape)


def sum_runs(table: Tensor, rows: Tensor, starts: Tensor, weights: Tensor | None = None) -> Tensor:
    """Returns [len(starts) - 1, C]: the sum of `table[rows] * weights` over each run.

    Every entry of `rows` must be a row of `table`, even after the last run. Long runs are summed in
    pieces, over several levels, which bounds the rounding error and keeps all cores busy.
    """
    runs, piece = len(starts) - 1, _piece_length(len(rows), _LEVELS)
    if 0 in (runs, len(rows), table.numel()):
        return table.new_zeros(runs, table.shape[1])
    for _ in range(_LEVELS - 1):
        pieces, starts = _in_pieces(starts, len(rows), piece)
        table = _reduce_bags(table, rows, pieces, "sum", weights)
        rows, weights = _numbers(len(pieces), rows), None
    return _reduce_bags(table, rows, starts, "sum")[:runs]


def max_runs(table: Tensor, rows: Tensor, starts: Tensor) -> Tensor:
    """Returns each run's maximum, with the arguments of `sum_runs`.

    The table must not be empty or hold NaN. An empty run gives an arbitrary value.
    """
    pieces, starts = _in_pieces(starts, len(rows), _piece_length(len(rows), 2))
    maxima = _reduce_bags(table, rows, pieces, "max")
    # A run that starts on a cut starts with an empty piece, so the next piece is read instead.
    is_filled = F.pad((pieces[1:] - pieces[:-1]).clamp_(max=1), (0, 1), value=1)
    return _reduce_bags(maxima, _numbers(len(pieces), rows) + 1 - is_filled, starts, "max")[:-1]


def sum_by_key(terms: Tensor, keys: Tensor, bound: int) -> Tensor:
    """Returns [bound]: the sum of each key's `terms` [P], for keys that are mostly distinct.

    Each piece of the sorted terms passes the sum of its last run on to the next level. So a level
    adds less than one piece to any key.
    """
    piece, sums = _piece_length(len(terms), _LEVELS), terms.new_zeros(_LEVELS, bound + 1)
    if len(terms) == 0:
        return sums[0, :bound]
    keys, order = sort_keys(keys, bound)
    terms = terms.index_select(0, order)
    for level in sums[:-1]:
        padding = 0, -len(keys) % piece
        keys = F.pad(keys, padding, value=bound).view(-1, piece)
        terms = F.pad(terms, padding).view(-1, piece)
        goes_on = keys == keys[:, -1:]
        level.index_add_(0, keys.flatten(), terms.masked_fill(goes_on, 0).flatten())
        keys, terms = keys[:, -1], terms.masked_fill(~goes_on, 0).sum(1)
    sums[-1].index_add_(0, keys, terms)
    return sums.sum(0)[:bound]


def _piece_length(rows: int, levels: int) -> int:
    return max(math.ceil(rows ** (1 / levels)), _SHORTEST_PIECE)


def _numbers(count: int, like: Tensor, step: int = 1) -> Tensor:
    return torch.arange(0, count, step, dtype=torch.int32, device=like.device)


def _in_pieces(starts: Tensor, rows: int, piece: int) -> tuple[Tensor, Tensor]:
    """Cuts the runs every `piece` rows. Returns the pieces' starts and each run's first piece."""
    pieces, _ = sort_keys(torch.cat([starts, _numbers(rows, starts, piece)]), rows)
    # Before a run's start lie the starts of the earlier runs, and the cuts below it.
    cuts_below = (starts + (piece - 1)).div(piece, rounding_mode="floor")
    return pieces, _numbers(len(starts), starts) + cuts_below


def _reduce_bags(
    table: Tensor, rows: Tensor, starts: Tensor, mode: str, weights: Tensor | None = None
) -> Tensor:
    """Returns one reduced row per bag.

    `starts[0]` is 0, and the last bag has the remaining rows.
    """
    if table.dtype is not torch.float64 and current_chip().name in CHIPS_WITH_BAGS:
        return F.embedding_bag(
            rows.int(), table.detach(), starts, mode=mode, per_sample_weights=weights
        )
    bags = group_starts(starts, len(rows))[1:] - 1
    terms = table.index_select(0, rows)
    if mode == "sum":
        terms = terms if weights is None else terms.mul_(weights[:, None])
        return table.new_zeros(len(starts), table.shape[1]).index_add_(0, bags, terms)
    # Each step doubles the number of rows of its bag that a row's maximum covers.
    for step in (2**power for power in range((len(rows) - 1).bit_length())):
        later = terms[step:].masked_fill((bags[step:] != bags[:-step])[:, None], -math.inf)
        terms[:-step] = torch.maximum(terms[:-step], later)
    return terms.index_select(0, starts.clamp(max=len(rows) - 1))


def _as_floats(keys: Tensor) -> Tensor:
    return (keys + KEY_BIAS).view(torch.float32)
