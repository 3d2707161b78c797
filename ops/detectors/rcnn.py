"""The static form of Faster, Mask and Keypoint R-CNN."""

import math
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from ascend_ops.detectors.base import Features, Probe, StaticDetector
from ascend_ops.detectors.boxes import DeltaDecoder, is_at_least
from ascend_ops.detectors.keypoints import locate_peaks
from ascend_ops.detectors.mirrored import OP, branches_of
from ascend_ops.detectors.selection import for_each_found, look_up, only, take, zero_padded
from ascend_ops.library import widened
from ascend_ops.multi_scale_roi_align import multi_scale_roi_align
from ascend_ops.multiclass_nms import multiclass_nms
from ascend_ops.nms import padded_nms
from ascend_ops.paste_masks import paste_masks
from ascend_ops.shared.gathering import gather

_SMALLEST_SIDE = 0.01  # the shortest side that a detection may have, in pixels


class StaticRCNN(StaticDetector):
    def prepare(self, probe: Probe) -> None:
        rpn, heads = self.model.rpn, self.model.roi_heads
        self.anchors = probe.anchors(rpn.anchor_generator)
        self.proposal_decoder = DeltaDecoder(rpn.box_coder)
        self.box_decoder = DeltaDecoder(heads.box_coder)
        self.poolers = nn.ModuleDict(
            {name: Pooler(name, heads, probe) for name in branches_of(heads)}
        )

    def detect(self, features: Features) -> dict[str, Tensor]:
        heads = self.model.roi_heads
        proposals, is_proposed = self._propose(list(features.values()))
        logits, deltas = for_each_found(
            partial(self._classify, features), is_proposed, proposals, _image_indices(proposals)
        )
        deltas = deltas.unflatten(2, (-1, 4))[:, :, 1:]  # class 0 is the background
        boxes = self.clipped(self.box_decoder(deltas, proposals[:, :, None]))
        takes_part = is_at_least(boxes, _SMALLEST_SIDE) & is_proposed[..., None]
        boxes, scores, labels, _, count = multiclass_nms(
            boxes,
            only(takes_part, logits.softmax(-1)[..., 1:]),
            heads.nms_thresh,
            heads.detections_per_img,
            score_threshold=heads.score_thresh,
        )
        is_found = labels >= 0
        classes, images = labels + 1, _image_indices(boxes)
        found = {"boxes": self.restored(boxes), "labels": labels + is_found, "scores": scores}

        if "mask" in self.poolers:
            segment = partial(self._segment, features)
            (masks,) = for_each_found(segment, is_found, boxes, images, classes)
            pasted = paste_masks(masks.flatten(0, 1), found["boxes"].flatten(0, 1), self.image_size)
            found["masks"] = pasted.unflatten(0, is_found.shape)
        if "keypoint" in self.poolers:
            found["keypoints"], found["keypoints_scores"] = for_each_found(
                partial(self._locate, features), is_found, boxes, images
            )
        return {**found, "count": count}

    def _propose(self, maps: list[Tensor]) -> tuple[Tensor, Tensor]:
        """Returns the proposals [B, P, 4], and a mask that is False for padding."""
        rpn = self.model.rpn
        logits, deltas, anchors, levels = [], [], [], []
        start = 0
        for level, (objectness, regression) in enumerate(zip(*rpn.head(maps), strict=True)):
            objectness = objectness.detach().permute(0, 2, 3, 1).flatten(1)
            regression = regression.detach().permute(0, 2, 3, 1).reshape(*objectness.shape, 4)
            # This is the same call as the model's, so ties in flat image regions break alike.
            top = objectness.topk(min(rpn.pre_nms_top_n(), objectness.shape[1]))
            logits.append(top.values)
            deltas.append(take(regression, top.indices))
            anchors.append(top.indices + start)
            levels.append(top.indices.new_full(top.indices.shape[1:], level, dtype=torch.int32))
            start += objectness.shape[1]

        scores = torch.cat(logits, 1).sigmoid()
        chosen = look_up(self.anchors(scores), torch.cat(anchors, 1))
        boxes = self.clipped(self.proposal_decoder(torch.cat(deltas, 1), chosen))
        takes_part = is_at_least(boxes, rpn.min_size) & (scores >= rpn.score_thresh)
        kept, _ = padded_nms(
            boxes,
            only(takes_part, scores),
            rpn.nms_thresh,
            min(rpn.post_nms_top_n(), scores.shape[1]),
            torch.cat(levels),
            score_threshold=-1.0,
        )
        is_proposed = kept >= 0
        return zero_padded(take(boxes, kept.clamp(min=0)), is_proposed), is_proposed

    def _run_branch(self, name: str, features: Features, boxes: Tensor, images: Tensor) -> Any:
        heads = self.model.roi_heads
        pooled = self.poolers[name](features, boxes, images).contiguous()  # as heads expect
        return getattr(heads, f"{name}_predictor")(getattr(heads, f"{name}_head")(pooled))

    def _classify(self, features: Features, boxes: Tensor, images: Tensor) -> tuple[Tensor, ...]:
        return tuple(
            result.flatten(1) for result in self._run_branch("box", features, boxes, images)
        )

    def _segment(
        self, features: Features, boxes: Tensor, images: Tensor, classes: Tensor
    ) -> tuple[Tensor]:
        logits = self._run_branch("mask", features, boxes, images)
        own_class = classes[:, None, None, None].expand(-1, 1, *logits.shape[2:])
        return (gather(logits, 1, own_class).sigmoid(),)

    def _locate(self, features: Features, boxes: Tensor, images: Tensor) -> tuple[Tensor, Tensor]:
        heat_maps = self._run_branch("keypoint", features, boxes, images)
        points, scores = locate_peaks(heat_maps, boxes, self.resized_size)
        is_visible = torch.ones_like(points[..., :1])
        return torch.cat([self.restored(points), is_visible], 2), scores


class Pooler(nn.Module):
    """Mirrors a MultiScaleRoIAlign.

    It uses that module's scales, or the ones that the module would infer from the probe image.
    """

    def __init__(self, branch: str, heads: Any, probe: Probe) -> None:
        from torchvision.ops.poolers import LevelMapper

        super().__init__()
        pooler = getattr(heads, f"{branch}_roi_pool")
        self.names = [name for name in probe.features if name in pooler.featmap_names]
        if not self.names:
            raise ValueError(
                f"{OP}: model.roi_heads.{branch}_roi_pool must name some of the feature maps "
                f"{list(probe.features)}, got {pooler.featmap_names}"
            )
        self.output_size, self.sampling_ratio = pooler.output_size, pooler.sampling_ratio
        self.scales, self.level_of = pooler.scales, pooler.map_levels
        if self.scales is None or self.level_of is None:
            height = probe.images.image_sizes[0][0]
            depths = [round(math.log2(height / probe.features[n].shape[2])) for n in self.names]
            self.scales = [2.0**-depth for depth in depths]
            canonical = pooler.canonical_scale, pooler.canonical_level
            self.level_of = LevelMapper(depths[0], depths[-1], *canonical)

    def forward(self, features: Features, boxes: Tensor, images: Tensor) -> Tensor:
        maps = [features[name] for name in self.names]
        rois = torch.cat([images, widened(boxes)], 1)
        pool = partial(
            multi_scale_roi_align, maps, rois, self.output_size, self.scales, self.sampling_ratio
        )
        if len(maps) == 1:
            return pool(levels=rois.new_zeros(rois.shape[0], dtype=torch.int64))
        levels = self.level_of([boxes])
        if 0 <= self.level_of.k_max - self.level_of.k_min < len(maps):
            return pool(levels=levels)
        # If the scales skip a power of two, a level can have no feature map. The model pools zeros
        # for the boxes of that level.
        nearest = levels.clamp(0, len(maps) - 1)
        return torch.where((levels == nearest)[:, None, None, None], pool(levels=nearest), 0)


def _image_indices(boxes: Tensor) -> Tensor:
    """Returns the image index [B, K, 1] of each box in `boxes` [B, K, 4]."""
    images = torch.arange(boxes.shape[0], dtype=torch.float32, device=boxes.device)
    return images[:, None, None].expand(-1, boxes.shape[1], 1)
