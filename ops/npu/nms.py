"""The NMS operators for NPU tensors.

The arguments go to the host in one copy, the CPU kernel runs, and the indices come back in another.
Only the first copy waits for the device.
"""

from typing import Any

from torch import Tensor

from ascend_ops.library import Operator
from ascend_ops.meta.checks import REALS
from ascend_ops.nms import NMS, PADDED_NMS
from ascend_ops.npu.transfers import to_host, upload_into


def add_host_route(operator: Operator) -> None:
    @operator.route("host", dtypes=REALS)
    def on_the_host(out: Tensor, **arguments: Any) -> None:
        if len(out) > 0:
            kept = operator.run_on_cpu(*to_host(*arguments.values()))
            upload_into(out.resize_(kept.shape), kept)


add_host_route(NMS)


def add_padded_host_route(operator: Operator) -> None:
    @operator.route("host", dtypes=REALS)
    def on_the_host(out: tuple[Tensor, ...], **arguments: Any) -> None:
        results = operator.run_on_cpu(*to_host(*arguments.values()))
        for target, value in zip(out, results, strict=True):
            upload_into(target, value)


add_padded_host_route(PADDED_NMS)
