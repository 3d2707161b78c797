"""The NMS operators for NPU tensors.

The arguments go to the host in one copy, the CPU kernel runs, and the indices come back in another.
"""

from typing import Any

import torch
from torch import Tensor

from ascend_ops.library.chips import current_chip
from ascend_ops.library.nested import refilled, tensors_in
from ascend_ops.meta.checks import REALS
from ascend_ops.nms import NMS, PADDED_NMS
from ascend_ops.npu.chips import ALL_BUT_310B


@NMS.route("host", dtypes=REALS)
def _on_the_host(out: Tensor, **arguments: Any) -> None:
    if len(out) > 0:
        kept = NMS.run_on_cpu(*to_host(*arguments.values()))
        out.resize_(kept.shape).copy_(kept)


@PADDED_NMS.route("host", dtypes=REALS)
def _padded_on_the_host(out: tuple[Tensor, Tensor], **arguments: Any) -> None:
    for target, value in zip(
        out, PADDED_NMS.run_on_cpu(*to_host(*arguments.values())), strict=True
    ):
        target.copy_(value)


def to_host(*values: Any) -> Any:
    """Each copy waits for the device, so the tensors travel together, as bytes."""
    tensors = tensors_in(values)
    if tensors[0].numel() == 0 or current_chip().name not in ALL_BUT_310B:
        return refilled(values, (tensor.cpu() for tensor in tensors))
    # as_strided, because a lone element counts as contiguous whatever its stride.
    flat = [t.contiguous().as_strided([t.numel()], [1]).view(torch.uint8) for t in tensors]
    parts = zip(torch.cat(flat).cpu().split([len(part) for part in flat]), tensors, strict=True)
    # A clone is aligned for any dtype.
    return refilled(values, (part.clone().view(t.dtype).view(t.shape) for part, t in parts))
