"""Registers a kernel for torch_npu's device."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from ascend_ops._operator import Kernel, Operator
from ascend_ops.npu import chips

# aclFormat's NCHW, NHWC, ND and NCDHW. In any other, sizes and strides do not describe the storage.
_BASE_FORMATS = (0, 1, 2, 30)
_ND = 2


def npu_kernel(operator: Operator, name: str, argument: str) -> Callable[[Kernel], Kernel]:
    """Decorates `kernel(out, *args)`, which then sees no private format and no refused dtype.

    Errors call the operator `name` and its first argument `argument`.
    """

    def register(kernel: Kernel) -> Kernel:
        @operator.kernel("PrivateUse1")
        def run(out: Any, first: Tensor, *rest: Any) -> None:
            if first.device.type != "npu":  # the dispatch key belongs to another backend
                operator.fill_from_reference(out, first, *rest)
                return
            chip = chips.current_chip()
            if reason := chip.refusal(name, first.dtype):
                raise TypeError(
                    f"{name}: {argument} cannot be {first.dtype} on an Ascend {chip.name}, as "
                    f"{reason}; convert it to float32 or move it to the CPU"
                )
            if _has_private_format(out):  # empty_like hands an input's format on
                out.set_(out.new_empty_strided(out.shape, out.stride()))
            kernel(out, *map(_in_base_format, (first, *rest)))

        return kernel

    return register


def _has_private_format(value: Any) -> bool:
    import torch_npu

    if not isinstance(value, Tensor) or value.is_cpu:
        return False
    return torch_npu.get_npu_format(value) not in _BASE_FORMATS


def _in_base_format(value: Any) -> Any:
    import torch_npu

    return torch_npu.npu_format_cast(value, _ND) if _has_private_format(value) else value
