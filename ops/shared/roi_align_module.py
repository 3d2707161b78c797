"""The base of the modules `RoIAlign` and `RoIAlignRotated`."""

from typing import Any, SupportsIndex

import torch

from ascend_ops.library.arguments import Integers, as_bool, as_int
from ascend_ops.shared.roi_arguments import as_bins

_SETTINGS = "output_size", "spatial_scale", "sampling_ratio", "aligned"


class AlignModule(torch.nn.Module):
    """Holds the settings of RoI align. Each subclass converts its own `spatial_scale`."""

    def __init__(
        self,
        op: str,
        output_size: Integers,
        spatial_scale: Any,
        sampling_ratio: SupportsIndex,
        aligned: bool,
    ) -> None:
        super().__init__()
        self.output_size = tuple(as_bins(op, output_size))
        self.spatial_scale = spatial_scale
        self.sampling_ratio = as_int(op, "sampling_ratio", sampling_ratio)
        self.aligned = as_bool(op, "aligned", aligned)

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={getattr(self, name)}" for name in _SETTINGS)
