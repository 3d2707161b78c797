"""The static forms of RetinaNet, FCOS and SSD."""

import math

import torch
from torch import Tensor, nn

from ascend_ops.detectors.base import Features, Probe, StaticDetector
from ascend_ops.detectors.boxes import DeltaDecoder, DistanceDecoder
from ascend_ops.detectors.candidates import Cut
from ascend_ops.detectors.selection import look_up, take, zero_padded
from ascend_ops.multiclass_nms import multiclass_nms
from ascend_ops.nms import padded_nms
from ascend_ops.shared.gathering import gather


class OneStage(StaticDetector):
    decoder_type: type[nn.Module] = DeltaDecoder

    def prepare(self, probe: Probe) -> None:
        self.anchors = probe.anchors(self.model.anchor_generator)
        self.decoder = self.decoder_type(self.model.box_coder)


class StaticSSD(OneStage):
    def detect(self, features: Features) -> dict[str, Tensor]:
        model = self.model
        outputs = model.head(list(features.values()))
        deltas = outputs["bbox_regression"]
        found = multiclass_nms(
            self.clipped(self.decoder(deltas, self.anchors(deltas))),
            outputs["cls_logits"].softmax(-1)[..., 1:],  # class 0 is the background
            model.nms_thresh,
            model.detections_per_img,
            score_threshold=model.score_thresh,
            max_class_candidates=model.topk_candidates,
        )
        return {
            "boxes": self.restored(found.boxes),
            "scores": found.scores,
            "labels": found.labels + (found.labels >= 0),
            "count": found.count,
        }


class StaticRetinaNet(OneStage):
    def quality(self, outputs: dict[str, Tensor]) -> Tensor | None:
        """Returns a factor [B, N, 1] for all of an anchor's probabilities, or None."""
        return None

    def detect(self, features: Features) -> dict[str, Tensor]:
        model, maps = self.model, list(features.values())
        outputs = model.head(maps)
        pixels = [feature.shape[2] * feature.shape[3] for feature in maps]
        logits = outputs["cls_logits"]
        level_sizes = [count * (logits.shape[1] // sum(pixels)) for count in pixels]
        limit, threshold = model.topk_candidates, model.score_thresh
        if limit == 0:  # gather needs at least one candidate
            limit, threshold = 1, math.inf
        anchors, labels, scores = Cut(level_sizes, limit, threshold)(logits, self.quality(outputs))

        deltas = take(outputs["bbox_regression"], anchors)
        boxes = self.clipped(self.decoder(deltas, look_up(self.anchors(deltas), anchors)))
        kept, count = padded_nms(
            boxes,
            scores,
            model.nms_thresh,
            model.detections_per_img,
            labels,
            score_threshold=threshold,
        )
        is_found, kept = kept >= 0, kept.clamp(min=0)
        return {
            "boxes": self.restored(zero_padded(take(boxes, kept), is_found)),
            "scores": zero_padded(gather(scores, 1, kept), is_found),
            "labels": torch.where(is_found, labels.gather(1, kept), -1),
            "count": count,
        }


class StaticFCOS(StaticRetinaNet):
    decoder_type = DistanceDecoder

    def quality(self, outputs: dict[str, Tensor]) -> Tensor:
        return outputs["bbox_ctrness"].sigmoid()
