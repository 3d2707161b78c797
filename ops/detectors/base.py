"""What all static detectors share: computing feature maps, and clipping and rescaling boxes."""

import copy
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ascend_ops.detectors.constants import Constant
from ascend_ops.detectors.mirrored import OP, check_eval_mode
from ascend_ops.library import check_tensor
from ascend_ops.meta.checks import FLOATS, check_dtype, check_shape, require

Features = dict[str, Tensor]


class Probe(NamedTuple):
    """The transformed image and the feature maps that the model computes for one blank image."""

    images: Any  # torchvision's ImageList
    features: Features

    def anchors(self, generator: nn.Module) -> Constant:
        """Returns the anchors [N, 4].

        It runs a copy of the generator, because a generator casts its own tables to the dtype of
        the feature maps.
        """
        blank = torch.zeros((), dtype=torch.float32, device="cpu")
        maps = [blank.expand(feature.shape) for feature in self.features.values()]
        return Constant(copy.deepcopy(generator)(self.images, maps)[0])


class StaticDetector(nn.Module):
    """A subclass reads the model's geometry in `prepare`, and finds objects in `detect`."""

    def __init__(self, model: Any, image_size: tuple[int, int]) -> None:
        super().__init__()
        self.model: Any = model
        self.image_size = image_size
        transform, weight = model.transform, next(model.parameters())
        self.mean = Constant(torch.as_tensor(transform.image_mean).view(-1, 1, 1))
        self.std = Constant(torch.as_tensor(transform.image_std).view(-1, 1, 1))
        self.channels = _count_channels(model)

        with torch.no_grad():
            images, _ = transform([torch.zeros(self.channels, *image_size, device="cpu")])
            probe = Probe(images, self._features(images.tensors.to(weight)))
        height, width = self.resized_size = tuple(images.image_sizes[0])
        self.padding = 0, images.tensors.shape[3] - width, 0, images.tensors.shape[2] - height
        self.far_corner = Constant([width, height] * 2)
        self.enlargement = Constant([image_size[1] / width, image_size[0] / height] * 2)
        self.prepare(probe)
        for module in self.modules():
            if isinstance(module, Constant) and not weight.is_meta:
                module.to(weight.device)

    def prepare(self, probe: Probe) -> None:
        raise NotImplementedError

    def detect(self, features: Features) -> dict[str, Tensor]:
        raise NotImplementedError

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        check_eval_mode("model", self.model)
        check_tensor(OP, "images", images)
        check_dtype(OP, "images", images, FLOATS)
        check_shape(OP, "images", images, ("B", self.channels, *self.image_size))
        require(images.shape[0] > 0, lambda: f"{OP}: images must hold an image, got none")

        images = (images - self.mean.cast(images)) / self.std.cast(images)
        if self.resized_size != self.image_size:
            images = F.interpolate(images, self.resized_size, mode="bilinear", align_corners=False)
        if any(self.padding):
            images = F.pad(images, self.padding)
        return self.detect(self._features(images.contiguous()))

    def clipped(self, boxes: Tensor) -> Tensor:
        """Returns the boxes clipped to the resized image."""
        return torch.minimum(boxes.clamp(min=0), self.far_corner.cast(boxes))

    def restored(self, points: Tensor) -> Tensor:
        """Scales rows of (x, y) or (x1, y1, x2, y2) from the resized image to the original one."""
        if self.resized_size == self.image_size:
            return points
        return (points * self.enlargement(points)[: points.shape[-1]]).to(points.dtype)

    def _features(self, images: Tensor) -> Features:
        features = self.model.backbone(images)
        return {"0": features} if isinstance(features, Tensor) else features


def _count_channels(model: Any) -> int:
    """Returns the number of image channels.

    A single mean fits any number of channels, so in that case the first convolution decides.
    """
    statistics = model.transform.image_mean, model.transform.image_std
    if (channels := max(map(len, statistics))) > 1:
        return channels
    return next((m.in_channels for m in model.backbone.modules() if isinstance(m, nn.Conv2d)), 3)
