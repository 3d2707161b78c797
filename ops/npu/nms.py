"""The NMS operators for NPU tensors.

The arguments go to the host in one copy, the CPU kernel runs, and the indices come back in another.
Only the first copy waits for the device.
"""

from typing import Any

from torch import Tensor

from ascend_ops.library import Operator
from ascend_ops.library.nested import tensors_in
from ascend_ops.meta.checks import REALS
from ascend_ops.nms import NMS, PADDED_NMS
from ascend_ops.npu.transfers import to_host, upload_into


def add_host_route(operator: Operator) -> None:
    @operator.route("host", dtypes=REALS)
    def on_the_host(out: Tensor | tuple[Tensor, ...], **arguments: Any) -> None:
        targets = tensors_in(out)
        if any(target.numel() for target in targets):
            results = tensors_in(operator.run_on_cpu(*to_host(*arguments.values())))
            for target, result in zip(targets, results, strict=True):
                upload_into(target.resize_(result.shape), result)


add_host_route(NMS)
add_host_route(PADDED_NMS)
