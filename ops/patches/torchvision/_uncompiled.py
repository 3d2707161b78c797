"""Imports a torchvision whose compiled part does not load, by declaring its operators for it.

This happens with PyPI's torchvision and the CPU build of torch, which torch_npu needs.
"""

import functools
import importlib
import importlib.util
import sys
from typing import Any, NoReturn

import torch

_BINS = "float spatial_scale, SymInt pooled_height, SymInt pooled_width"
_SIZE = "SymInt batch_size, SymInt channels, SymInt height, SymInt width"
_DEFORMATION = (
    "Tensor input, Tensor weight, Tensor offset, Tensor mask, Tensor bias, SymInt stride_h,"
    " SymInt stride_w, SymInt pad_h, SymInt pad_w, SymInt dilation_h, SymInt dilation_w,"
    " SymInt groups, SymInt offset_groups, bool use_mask"
)
# These match torchvision's schemas, so that an exported program loads with or without this module.
SCHEMAS = (
    "nms(Tensor dets, Tensor scores, float iou_threshold) -> Tensor",
    "qnms(Tensor dets, Tensor scores, float iou_threshold) -> Tensor",
    "box_iou_rotated(Tensor boxes1, Tensor boxes2) -> Tensor",
    f"roi_align(Tensor input, Tensor rois, {_BINS}, int sampling_ratio, bool aligned) -> Tensor",
    f"_roi_align_backward(Tensor grad, Tensor rois, {_BINS}, {_SIZE}, int sampling_ratio,"
    " bool aligned) -> Tensor",
    "qroi_align(Tensor input, Tensor rois, float input_scale, int input_zero_point,"
    f" float rois_scale, int rois_zero_point, {_BINS}, int sampling_ratio, bool aligned) -> Tensor",
    f"roi_pool(Tensor input, Tensor rois, {_BINS}) -> (Tensor, Tensor)",
    f"_roi_pool_backward(Tensor grad, Tensor rois, Tensor argmax, {_BINS}, {_SIZE}) -> Tensor",
    f"ps_roi_align(Tensor input, Tensor rois, {_BINS}, int sampling_ratio) -> (Tensor, Tensor)",
    f"_ps_roi_align_backward(Tensor grad, Tensor rois, Tensor channel_mapping, {_BINS},"
    f" int sampling_ratio, {_SIZE}) -> Tensor",
    f"ps_roi_pool(Tensor input, Tensor rois, {_BINS}) -> (Tensor, Tensor)",
    f"_ps_roi_pool_backward(Tensor grad, Tensor rois, Tensor channel_mapping, {_BINS}, {_SIZE})"
    " -> Tensor",
    f"deform_conv2d({_DEFORMATION}) -> Tensor",
    f"_deform_conv2d_backward(Tensor grad, {_DEFORMATION})"
    " -> (Tensor, Tensor, Tensor, Tensor, Tensor)",
)

# The declarations outlive the patch, because torchvision's modules refer to them.
_declarations: list[torch.library.Library] = []


def import_torchvision() -> None:
    if "torchvision" in sys.modules:
        _stand_in_for_compiled_part()
        return
    spec = importlib.util.find_spec("torchvision")
    if spec is None or spec.loader is None:
        raise ModuleNotFoundError(
            "patch_torchvision: torchvision is not installed", name="torchvision"
        )
    # A failed import leaves submodules behind, which a second import would treat as complete.
    for name in [name for name in sys.modules if name.startswith("torchvision.")]:
        del sys.modules[name]
    sys.modules["torchvision"] = package = importlib.util.module_from_spec(spec)
    try:
        _stand_in_for_compiled_part()  # first, because the package's own code needs the operators
        spec.loader.exec_module(package)
    except BaseException:
        del sys.modules["torchvision"]
        raise


def lacks_compiled_part() -> bool:
    return bool(_declarations)


def _stand_in_for_compiled_part() -> None:
    extension = importlib.import_module("torchvision.extension")
    if extension._has_ops():
        return
    _declarations.append(library := torch.library.Library("torchvision", "FRAGMENT"))
    for schema in SCHEMAS:
        name = schema.partition("(")[0]
        if not hasattr(torch.ops.torchvision, name):
            library.define(schema)
        library.impl(name, functools.partial(_refuse, name), "CompositeExplicitAutograd")
    library.define("_cuda_version() -> int")
    library.impl("_cuda_version", lambda: -1, "CompositeExplicitAutograd")  # built without CUDA
    for module in (extension, sys.modules.get("torchvision.ops.roi_align", extension)):
        vars(module)["_has_ops"] = _has_ops


def _has_ops() -> bool:
    return True


def _refuse(name: str, tensor: torch.Tensor, *_: Any) -> NoReturn:
    raise NotImplementedError(
        f"torchvision::{name} has no kernel for {tensor.device.type} tensors: torchvision's "
        f"compiled part does not load with torch {torch.__version__}. Until it is undone, "
        "ascend_ops.patch_torchvision() supplies its operators for CPU and NPU tensors that are "
        "not quantized"
    )
