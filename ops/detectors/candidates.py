"""Selects the best (anchor, class) pairs on each level of a RetinaNet or an FCOS.

The best k pairs belong to the k anchors whose own best class scores highest. So one pass over the
logits finds those anchors, and only their scores are computed. Equal scores are ordered by anchor
and then by class, which `topk` does not guarantee on any device.
"""

import math
from dataclasses import dataclass
from itertools import accumulate

import torch
import torch.nn.functional as F
from torch import Tensor

from ascend_ops.detectors.selection import is_free_to_read, only, take
from ascend_ops.shared.gathering import gather

_BLOCK = 700  # in logits; on the CPU, a maximum over fewer costs more than reading them

Candidates = tuple[Tensor, Tensor, Tensor]  # anchors, labels and scores


@dataclass
class Cut:
    """Each level keeps its best `limit` pairs among those that score above the threshold."""

    level_sizes: list[int]
    limit: int
    threshold: float

    def __call__(self, logits: Tensor, quality: Tensor | None) -> Candidates:
        """Returns anchors, labels and scores, each [B, K]. Padding never passes the threshold.

        `logits` is [B, N, C]. `quality` [B, N, 1] multiplies all of an anchor's probabilities.
        """
        if not is_free_to_read(logits):
            return self._with_fixed_sizes(logits, quality)
        images = [
            self._of_one_image(own, None if quality is None else quality[image])
            for image, own in enumerate(logits)
        ]
        room = max(1, *(len(anchors) for anchors, _, _ in images))
        anchors, labels, scores = (
            torch.stack([F.pad(part, (0, room - len(part)), value=padding) for part in parts])
            for parts, padding in zip(zip(*images, strict=True), (0, 0, -math.inf), strict=True)
        )
        return anchors, labels, scores

    def _with_fixed_sizes(self, logits: Tensor, quality: Tensor | None) -> Candidates:
        classes = logits.shape[2]
        tops = _scores(_highest(logits.detach()), quality)[..., 0]
        rows, chosen = [], []
        start = taken = 0
        for level in only(tops > self.threshold, tops).split(self.level_sizes, 1):
            best = _best_first(level, self.limit)
            rows.append(best.gather(1, best.float().sort(1).indices) + start)
            start += level.shape[1]
        anchors = torch.cat(rows, 1)
        pairs = _scores(take(logits, anchors), None if quality is None else take(quality, anchors))
        pairs = only(pairs > self.threshold, pairs).flatten(1)
        for level in pairs.split([own.shape[1] * classes for own in rows], 1):
            chosen.append(_best_first(level, self.limit) + taken)
            taken += level.shape[1]
        indices = torch.cat(chosen, 1)
        row = indices.int() // classes  # the A2 divides int64 on its AI CPU
        return anchors.gather(1, row.long()), indices - row * classes, gather(pairs, 1, indices)

    def _of_one_image(self, logits: Tensor, quality: Tensor | None) -> Candidates:
        """Returns one image's candidates without padding, and skips the anchors that score low."""

        def of(anchors: Tensor) -> tuple[Tensor, Tensor | None]:
            return logits.index_select(0, anchors), None if quality is None else quality[anchors]

        classes = logits.shape[1]
        anchors = self._in_hopeful_blocks(logits.detach(), quality)
        own, factors = (logits, quality) if len(anchors) == len(logits) else of(anchors)
        tops = own.detach().amax(1, True)
        if tops.isnan().any():
            tops = _highest(own.detach())
        tops = _scores(tops, factors).flatten()
        levels = self._kept(tops, tops > self.threshold, anchors, 1)
        anchors = anchors[torch.cat(levels)]
        scores = _scores(*of(anchors))
        passes = scores > self.threshold
        # On a level with `limit` anchors, at least `limit` pairs reach the worst anchor's best
        # score, so lower scores can be dropped.
        margin, start = 1 - 4 * torch.finfo(scores.dtype).eps, 0
        for level in levels:
            rows = slice(start, start := start + len(level))
            if len(level) == self.limit:
                passes[rows] &= scores[rows] >= tops[level].min() * margin
        pairs = torch.cat(self._kept(scores.flatten(), passes.flatten(), anchors, classes))
        return anchors[pairs // classes], pairs % classes, scores.flatten()[pairs]

    def _in_hopeful_blocks(self, logits: Tensor, quality: Tensor | None) -> Tensor:
        """Returns the anchor indices, without some blocks in which no score can pass."""
        count, classes = logits.shape
        run = math.ceil(_BLOCK / classes)
        whole = count - count % run

        def highest(values: Tensor) -> Tensor:
            return values[:whole].reshape(-1, run * values.shape[1]).amax(1)

        bounds = _scores(highest(logits), None if quality is None else highest(quality))
        blocks = (bounds <= self.threshold).logical_not_().nonzero()  # a NaN may hide a high score
        if 2 * len(blocks) > len(bounds):
            return torch.arange(count, device="cpu")
        anchors = blocks * run + torch.arange(run, device="cpu")
        return torch.cat([anchors.flatten(), torch.arange(whole, count, device="cpu")])

    def _kept(self, scores: Tensor, passes: Tensor, anchors: Tensor, each: int) -> list[Tensor]:
        """Returns the indices of the scores to keep, in ascending order.

        Every anchor has `each` scores. The result has one tensor per level, or a single tensor if
        fewer than `limit` scores pass.
        """
        passing = passes.nonzero()[:, 0]
        if len(passing) < self.limit:
            return [passing]
        ends = anchors.new_tensor(list(accumulate(self.level_sizes[:-1])))
        ends = torch.searchsorted(passing, torch.searchsorted(anchors, ends) * each)
        kept = []
        for level in passing.tensor_split(ends.tolist()):
            if len(level) > self.limit:
                own = scores[level]
                level = level[own >= own.topk(self.limit, sorted=False).values.min()]
            if len(level) > self.limit:  # the last place is tied
                level = level[_best_first(scores[level][None], self.limit)[0]].sort().values
            kept.append(level)
        return kept


def _best_first(scores: Tensor, limit: int) -> Tensor:
    if torch.onnx.is_in_onnx_export():  # ONNX's TopK is stable
        return scores.topk(min(limit, scores.shape[1])).indices
    return scores.sort(dim=1, descending=True, stable=True).indices[:, :limit]


def _scores(logits: Tensor, quality: Tensor | None) -> Tensor:
    return logits.sigmoid() if quality is None else (logits.sigmoid() * quality).sqrt()


def _highest(logits: Tensor) -> Tensor:
    """Returns each anchor's highest logit, ignoring NaN."""
    return logits.masked_fill(logits.isnan(), -math.inf).amax(-1, True)
