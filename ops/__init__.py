"""PyTorch operators whose results agree on Ascend NPU and CPU, eager or compiled."""

import importlib
from types import ModuleType

from ascend_ops import _run as _run  # first: the command `run` leaves here, before torch loads
from ascend_ops import library as library
from ascend_ops import npu as npu
from ascend_ops import onnx as onnx
from ascend_ops.bev_pool import bev_pool
from ascend_ops.box_iou_rotated import box_iou_rotated
from ascend_ops.complex import complex
from ascend_ops.deform_conv2d import DeformConv2d, deform_conv2d
from ascend_ops.detectors import static_detector
from ascend_ops.library.blocks import empty_cache
from ascend_ops.library.deferred import import_after
from ascend_ops.ms_deform_attn import ms_deform_attn
from ascend_ops.multi_scale_roi_align import MultiScaleRoIAlign, multi_scale_roi_align
from ascend_ops.multiclass_nms import Detections, multiclass_nms
from ascend_ops.nms import batched_nms, nms, padded_nms
from ascend_ops.nms_rotated import nms_rotated
from ascend_ops.paste_masks import paste_masks
from ascend_ops.patches.complex import patch_complex, unpatch_complex
from ascend_ops.patches.mmcv import patch_mmcv, unpatch_mmcv
from ascend_ops.patches.torchvision import patch_torchvision, unpatch_torchvision
from ascend_ops.patches.transformers import patch_transformers, unpatch_transformers
from ascend_ops.points_in_boxes import points_in_boxes
from ascend_ops.reshape import reshape
from ascend_ops.roi_align import RoIAlign, roi_align
from ascend_ops.roi_align_rotated import RoIAlignRotated, roi_align_rotated
from ascend_ops.roi_pool import RoIPool, roi_pool
from ascend_ops.scatter_rows import scatter_rows
from ascend_ops.sigmoid_focal_loss import sigmoid_focal_loss
from ascend_ops.soft_nms import soft_nms
from ascend_ops.sparse_conv3d import sparse_conv3d
from ascend_ops.sparse_layers import (
    SparseConv3d,
    SparseInverseConv3d,
    SparseModule,
    SparseSequential,
    SparseTensor,
    SubmanifoldConv3d,
)
from ascend_ops.tuning import record as _record  # noqa: F401  (gives the routes the tuning results)
from ascend_ops.unsqueeze import unsqueeze
from ascend_ops.var_mean import var_mean
from ascend_ops.voxelize import padded_voxelize, voxel_cells, voxelize

__version__ = "0.3.0"

__all__ = [
    "DeformConv2d",
    "Detections",
    "MultiScaleRoIAlign",
    "RoIAlign",
    "RoIAlignRotated",
    "RoIPool",
    "SparseConv3d",
    "SparseInverseConv3d",
    "SparseModule",
    "SparseSequential",
    "SparseTensor",
    "SubmanifoldConv3d",
    "batched_nms",
    "bev_pool",
    "box_iou_rotated",
    "complex",
    "deform_conv2d",
    "empty_cache",
    "ms_deform_attn",
    "multi_scale_roi_align",
    "multiclass_nms",
    "nms",
    "nms_rotated",
    "padded_nms",
    "padded_voxelize",
    "paste_masks",
    "patch_complex",
    "patch_mmcv",
    "patch_torchvision",
    "patch_transformers",
    "points_in_boxes",
    "reshape",
    "roi_align",
    "roi_align_rotated",
    "roi_pool",
    "scatter_rows",
    "sigmoid_focal_loss",
    "soft_nms",
    "sparse_conv3d",
    "static_detector",
    "unpatch_complex",
    "unpatch_mmcv",
    "unpatch_torchvision",
    "unpatch_transformers",
    "unsqueeze",
    "var_mean",
    "voxel_cells",
    "voxelize",
]

import_after("torch.distributed.tensor", f"{__name__}.dtensor")
import_after("torchair._ge_concrete_graph.fx2ge_converter", f"{__name__}.torchair")


def __getattr__(name: str) -> ModuleType:
    # These submodules import optional or slow libraries, so they load on first use.
    if name in ("dtensor", "testing", "torchair"):
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
