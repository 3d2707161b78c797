"""soft_nms for NPU tensors, on the host: one wait, and the roundings of the CPU."""

from typing import Any

from torch import Tensor

from ascend_ops.meta.checks import REALS
from ascend_ops.npu.transfers import to_host, upload_into
from ascend_ops.soft_nms import SOFT_NMS


@SOFT_NMS.route("host", dtypes=REALS)
def _on_the_host(out: tuple[Tensor, Tensor], **arguments: Any) -> None:
    if len(out[0]) > 0:
        results = SOFT_NMS.run_on_cpu(*to_host(*arguments.values()))
        for target, result in zip(out, results, strict=True):
            upload_into(target.resize_(result.shape), result)
