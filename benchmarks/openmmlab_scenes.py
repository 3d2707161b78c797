"""Small models from the configs of MMDetection3D, and scenes for them.

`openmmlab_models` builds and runs them.
"""

from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import openmmlab_models
import torch
from mmdet3d.structures import Det3DDataSample, PointData, get_box_type
from mmengine import Config
from mmengine.structures import InstanceData

LOW, HIGH, CELLS = [0.0, -6.4], [12.8, 6.4], 64  # the square that a small model sees, in metres
# Boxes in LiDAR coordinates: the centre of the bottom face, three sizes and the yaw.
OBJECTS = torch.tensor(
    [[8.1, 2.3, -1.7, 3.9, 1.6, 1.5, 0.1], [5.6, -2.5, -1.6, 4.1, 1.7, 1.6, 1.4]]
)
LIDAR_TO_CAMERA = np.float32([[0, -1, 0, 0], [0, 0, -1, 0], [1, 0, 0, 0], [0, 0, 0, 1]])


def cropped(settings: Any, key: str = "") -> Any:
    """Returns the settings with a small grid of coarse voxels, and one layer in each stage."""
    if isinstance(settings, dict):
        return {name: cropped(value, name) for name, value in settings.items()}
    if not isinstance(settings, (list, tuple)):
        return {"score_threshold": 0.0}.get(key, "whole" if settings == "slide" else settings)
    if not all(isinstance(value, (int, float)) for value in settings):
        return type(settings)(cropped(value, key) for value in settings)
    if key in ("point_cloud_range", "pc_range", "ranges"):
        return [*LOW, settings[2], *HIGH, settings[5]] if len(settings) == 6 else LOW
    return {
        "voxel_size": [(HIGH[0] - LOW[0]) / CELLS] * 2 + list(settings[2:]),
        "grid_size": [CELLS, CELLS, *settings[2:]],
        "sparse_shape": [*settings[:1], CELLS, CELLS],
        "n_voxels": [CELLS // 4, CELLS // 4, *settings[2:]],
        "output_shape": [CELLS, CELLS],
        "layer_nums": [1] * len(settings),
    }.get(key, settings)


def small_config(path: Path, narrower: int = 1) -> Config:
    with mock.patch.dict(openmmlab_models.LIMITS):
        del openmmlab_models.LIMITS["num_points"]  # here the later layers depend on it
        config = openmmlab_models.small_config(path, narrower)
    if config.model.get("data_preprocessor", {}).get("voxel_type") in (None, "hard", "dynamic"):
        config.model = cropped(config.model.to_dict())
    return config


def cloud(count: int, columns: int, seed: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Returns points on the ground and in the objects, and the object of each point.

    Some points lie outside the square that the model sees.
    """
    points = torch.rand(count, columns, generator=torch.Generator().manual_seed(seed))
    owner = torch.arange(count) % 3
    boxes = torch.cat([OBJECTS, torch.tensor([[6.4, 0, -1.8, 13.5, 13.5, 0.1, 0]])])[owner]
    across = torch.view_as_complex((points[:, :2] - 0.5) * boxes[:, 3:5]) * (1j * boxes[:, 6]).exp()
    points[:, :2] = boxes[:, :2] + torch.view_as_real(across)
    points[:, 2] = boxes[:, 2] + points[:, 2] * boxes[:, 5]
    return points, owner


def batch(config: Config, side: int, images: int = 2, points: int = 4200) -> dict[str, Any]:
    """Returns a batch in the form of the config's data loader, with two objects in each scene."""
    steps = {step["type"]: step for step in config.train_pipeline}
    inputs: dict[str, list[torch.Tensor]] = {}
    samples = [_sample(config, side) for _ in range(images)]
    if loading := steps.get("LoadPointsFromFile"):
        columns = steps.get("LoadPointsFromMultiSweeps", loading).get("use_dim", 4)
        columns = columns if isinstance(columns, int) else len(columns)
        columns += loading.get("shift_height", False)
        columns += 3 * steps.get("IndoorPatchPointSample", {}).get("use_normalized_coord", False)
        for seed, sample in enumerate(samples):
            rows, owner = cloud(points, columns, seed)
            inputs.setdefault("points", []).append(rows)
            classes = len(config.get("metainfo", {}).get("classes", []))
            ground = 1 if "decode_head" in config.model else classes
            sample.gt_pts_seg = PointData(
                pts_semantic_mask=owner // 2 * ground, pts_instance_mask=owner
            )
    if any("Image" in name for name in steps):
        inputs["img"] = openmmlab_models.pixels(side, images)
    return {"inputs": inputs, "data_samples": samples}


def _sample(config: Config, side: int) -> Det3DDataSample:
    kind = next(
        (k for k in ("Camera", "Depth") if f"'{k}'" in str(config.train_dataloader)), "LiDAR"
    )
    box_type, mode = get_box_type(kind)
    has_speed = "NuScenes" in str(config.train_dataloader)
    rows = torch.cat([OBJECTS, torch.ones(2, 2)], 1) if has_speed else OBJECTS
    boxes = get_box_type("LiDAR")[0](rows, box_dim=rows.shape[1])
    boxes = boxes.convert_to(mode) if kind == "Camera" else box_type(rows, box_dim=rows.shape[1])
    camera = np.diag(np.float32([side / 2, side / 2, 1, 1]))
    camera[:2, 2] = side / 2
    projection = camera @ LIDAR_TO_CAMERA
    sample = Det3DDataSample(eval_ann_info=None)
    sample.set_metainfo(
        {"box_type_3d": box_type, "box_mode_3d": mode, "img_shape": (side, side)}
        | {"ori_shape": (side, side), "scale_factor": (1.0, 1.0), "cam2img": camera}
        | {"lidar2img": projection, "depth2img": camera[:3, :3] @ LIDAR_TO_CAMERA[:3, :3]}
        | {"trans_mat": np.eye(3), "affine_aug": False}
    )
    middles = torch.cat(
        [OBJECTS[:, :2], OBJECTS[:, 2:3] + OBJECTS[:, 5:6] / 2, torch.ones(2, 1)], 1
    )
    seen = middles @ torch.from_numpy(projection).T
    centres, labels = seen[:, :2] / seen[:, 2:3], torch.zeros(2, dtype=torch.long)
    sample.gt_instances_3d = InstanceData(
        bboxes_3d=boxes, labels_3d=labels, centers_2d=centres, depths=seen[:, 2], attr_labels=labels
    )
    corners = torch.cat([centres - side / 8, centres + side / 8], 1)
    sample.gt_instances = InstanceData(bboxes=corners, labels=labels)
    return sample
