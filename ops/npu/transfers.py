"""Copies between the host and the device, with as few waits as possible."""

from typing import Any

import torch
from torch import Tensor

from ascend_ops.library.chips import current_chip
from ascend_ops.library.nested import replace_tensors, tensors_in
from ascend_ops.npu.chips import ALL_BUT_310B

# A captured graph copies from the same pinned address at each replay. Before torch_npu 2.11 the
# graph does not own that memory, and no hook reports when the graph is freed. The memory is
# therefore kept here, with one entry for equal contents.
_GRAPHS_KEEP_PINNED_MEMORY = torch.__version__ >= "2.11"
_pinned_for_graphs: dict[tuple[Any, ...], Tensor] = {}


def upload(tensor: Tensor, like: Tensor) -> Tensor:
    """Returns `tensor` on the device of `like`, without a wait, so a graph may capture the copy."""
    if not tensor.is_cpu or tensor.numel() == 0:
        return tensor.to(like.device)
    return _pinned(tensor, like.device).to(like.device, non_blocking=True)


def upload_into(out: Tensor, tensor: Tensor) -> None:
    """Copies the CPU `tensor` into `out` on the device. Like `upload`, it does not wait."""
    if tensor.numel() > 0:
        out.copy_(_pinned(tensor, out.device), non_blocking=True)


def to_host(*values: Any) -> Any:
    """Returns `values` with all tensors on the host, after one wait for the device.

    If the chip can concatenate the tensors, they are transferred in one copy.
    """
    tensors = tensors_in(values)
    if tensors[0].numel() == 0:
        return replace_tensors(values, (tensor.cpu() for tensor in tensors))
    if current_chip().name not in ALL_BUT_310B:
        copies = [_empty_pinned(t).copy_(t.contiguous(), non_blocking=True) for t in tensors]
        torch.accelerator.current_stream(tensors[0].device).synchronize()
        return replace_tensors(values, copies)
    # as_strided is needed because a single element counts as contiguous with any stride.
    flat = [t.contiguous().as_strided([t.numel()], [1]).view(torch.uint8) for t in tensors]
    parts = zip(torch.cat(flat).cpu().split([len(part) for part in flat]), tensors, strict=True)
    # A clone is aligned for any dtype.
    return replace_tensors(values, (part.clone().view(t.dtype).view(t.shape) for part, t in parts))


def _pinned(tensor: Tensor, device: torch.device) -> Tensor:
    """Returns a copy in pinned memory, from which a transfer does not wait for the device."""
    pinned = _empty_pinned(tensor).copy_(tensor)
    if _GRAPHS_KEEP_PINNED_MEMORY or not _is_capturing(device):
        return pinned
    contents = bytes(pinned.view(-1).view(torch.uint8).tolist())
    return _pinned_for_graphs.setdefault((device, pinned.dtype, pinned.shape, contents), pinned)


def _empty_pinned(like: Tensor) -> Tensor:
    return torch.empty(like.shape, dtype=like.dtype, device="cpu", pin_memory=True)


def _is_capturing(device: torch.device) -> bool:
    npu = torch.get_device_module(device)
    with npu.device(device):
        return bool(npu.is_current_stream_capturing())
