"""Small models from the configs of MMDetection and MMRotate, and batches for them.

Call `ascend_ops.patch_mmcv()` first. Nothing is downloaded: all weights are random.
"""

import copy
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
from mmdet.models import ResNet
from mmdet.structures import DetDataSample
from mmdet.structures.bbox import HorizontalBoxes
from mmdet.structures.mask import BitmapMasks
from mmengine import Config, MessageHub
from mmengine.model import revert_sync_batchnorm
from mmengine.registry import MODELS, init_default_scope
from mmengine.structures import InstanceData, PixelData

# The upper limit of each setting.
LIMITS = {
    "max_num": 30,
    "max_per_img": 10,
    "max_per_image": 10,
    "nms_pre": 60,
    "num": 24,
    "num_cp": 0,
    "num_dn_queries": 8,
    "num_layers": 3,
    "num_points": 64,
    "num_proposals": 10,
    "num_queries": 20,
    "stacked_convs": 1,
}
DROPPED = ("pretrained", "teacher_ckpt", "batch_augments")  # the last pads to a large size
WIDTHS = ("channels", "embed_dims", "num_feats", "num_groups", "widen_factor")


def shrunk(settings: Any, narrower: int = 1, key: str = "") -> Any:
    """Removes checkpoints and most layers and boxes, and divides the channels by `narrower`."""
    if key in DROPPED or (key == "init_cfg" and "checkpoint" in str(settings)):
        return None
    if isinstance(settings, dict):
        return {name: shrunk(value, narrower, name) for name, value in settings.items()}
    if isinstance(settings, (list, tuple)):
        return type(settings)(shrunk(value, narrower, key) for value in settings)
    if key == "score_thr" and settings is not None:
        return 0.0  # so that an untrained model finds something
    if type(settings) is int and key in LIMITS:
        return min(settings, LIMITS[key])
    if type(settings) in (int, float) and key.endswith(WIDTHS) and narrower > 1:
        return settings / narrower if key == "widen_factor" else max(settings // narrower, 1)
    return settings


def small_config(path: Path, narrower: int = 1) -> Config:
    config = Config.fromfile(path)
    model = shrunk(config.model.to_dict(), narrower)
    if narrower > 1 and model["backbone"]["type"].endswith("ResNet"):
        model["backbone"]["base_channels"] = 64 // narrower
    config.model, config.load_from = model, None
    return config


def one_block_a_stage() -> Any:
    """Inside this context, a ResNet of any depth is built with one block in each stage."""
    shallow = {depth: (block, (1,) * 4) for depth, (block, _) in ResNet.arch_settings.items()}
    return mock.patch.dict(ResNet.arch_settings, shallow)


def build(config: Config) -> Any:
    init_default_scope(config.default_scope)
    torch.manual_seed(0)
    refusal = PermissionError("the config still names a checkpoint, and none may be fetched")
    with one_block_a_stage(), mock.patch("socket.getaddrinfo", side_effect=refusal):
        model = MODELS.build(copy.deepcopy(config.model))
        model.init_weights()
    return revert_sync_batchnorm(model)


def pixels(side: int, images: int) -> list[torch.Tensor]:
    generator = torch.Generator().manual_seed(0)
    return list(torch.randint(256, (images, 3, side, side), generator=generator).byte())


def batch(config: Config, side: int, images: int = 2) -> dict[str, list[Any]]:
    """Returns a batch in the form of the config's data loader, with two objects in each image."""
    return {
        "inputs": pixels(side, images),
        "data_samples": [_sample(config, side, image) for image in range(images)],
    }


def _sample(config: Config, side: int, image: int) -> DetDataSample:
    corners = torch.tensor([[0.11, 0.13, 0.62, 0.71], [0.53, 0.41, 0.83, 0.91]]) * side + image
    masks = np.zeros((2, side, side), np.uint8)
    for mask, (x1, y1, x2, y2) in zip(masks, corners.int().tolist(), strict=True):
        mask[y1:y2, x1:x2] = 1
    boxes: Any = HorizontalBoxes(corners)
    if config.default_scope == "mmrotate":
        from mmrotate.structures import RotatedBoxes

        boxes = RotatedBoxes(torch.cat([boxes.cxcywh, torch.tensor([[0.3], [-0.6]])], 1))
        if "'box_type_mapping': {'gt_bboxes': 'rbox'}" not in str(config.get("train_dataloader")):
            boxes = boxes.convert_to("qbox")
    size = side, side
    facts = {"img_shape": size, "ori_shape": size, "scale_factor": (1.0, 1.0), "img_id": image}
    sample = DetDataSample(metainfo={**facts, "border": np.array([0, side, 0, side], np.float32)})
    labels = torch.zeros(2, dtype=torch.long)
    sample.gt_instances = InstanceData(bboxes=boxes, labels=labels)
    sample.ignored_instances = InstanceData(bboxes=boxes[:0], labels=labels[:0])
    data = str(config.get("train_dataloader"))
    if "'with_mask': True" in data or "Panoptic" in data:
        sample.gt_instances.masks = BitmapMasks(masks, side, side)
    if "'with_seg': True" in data or "Panoptic" in data:
        sample.gt_sem_seg = PixelData(sem_seg=torch.from_numpy(masks[:1] * 100))
    if "LoadProposals" in data:
        sample.proposals = InstanceData(bboxes=corners + 1, scores=torch.ones(2))
    return sample


def losses(model: Any, data: dict[str, list[Any]]) -> dict[str, torch.Tensor]:
    """Returns the losses by name. "loss" is their sum."""
    MessageHub.get_current_instance().update_info_dict({"iter": 1, "epoch": 0})  # as the Runner
    model.train()
    inputs = model.data_preprocessor(copy.deepcopy(data), True)
    return model.parse_losses(model(**inputs, mode="loss"))[1]


def predictions(model: Any, data: dict[str, list[Any]]) -> list[Any]:
    model.eval()
    with torch.no_grad():
        return model.test_step(copy.deepcopy(data))
