"""nms and batched_nms for NPU tensors.

Suppression is sequential, and the size of its result has to reach the host anyway. So the
arguments go to the host in one copy, the CPU kernel runs, and the indices come back in another.
"""

import torch
from torch import Tensor

from ascend_ops.nms import NMS
from ascend_ops.npu._kernel import npu_kernel


@npu_kernel(NMS, "nms", "boxes")
def _on_npu(
    out: Tensor, boxes: Tensor, scores: Tensor, idxs: Tensor | None, threshold: float
) -> None:
    if len(boxes) == 0:
        return
    if idxs is None:
        kept = NMS.run_on_cpu(*_to_host(boxes, scores), None, threshold)
    else:
        kept = NMS.run_on_cpu(*_to_host(boxes, scores, idxs), threshold)
    out.resize_(kept.shape).copy_(kept)


def _to_host(*tensors: Tensor) -> list[Tensor]:
    """Each copy waits for the device, so the tensors travel together, as bytes."""
    # as_strided, because a lone element counts as contiguous whatever its stride.
    flat = [t.contiguous().as_strided([t.numel()], [1]).view(torch.uint8) for t in tensors]
    parts = torch.cat(flat).cpu().split([len(part) for part in flat])
    # A clone is aligned for any dtype.
    return [p.clone().view(t.dtype).view(t.shape) for p, t in zip(parts, tensors, strict=True)]
