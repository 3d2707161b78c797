"""The CPU kernels of RoI align on one feature map, for upright or rotated boxes."""

from collections.abc import Sequence

from torch import Tensor

from ascend_ops.library import Operator, cpu, widened
from ascend_ops.shared.roi_arguments import with_flat_planes


def register_cpu_kernels(forward: Operator, backward: Operator) -> None:
    """Registers the CPU kernels of both operators. Each C++ kernel has its operator's name."""
    forward.reuses_memory = backward.reuses_memory = True

    @forward.cpu_kernel
    def pool(
        out: Tensor,
        input: Tensor,
        boxes: Tensor,
        spatial_scale: Sequence[float],
        sampling_ratio: int,
        aligned: bool,
    ) -> None:
        kernel = getattr(cpu.kernels, forward.name)
        kernel(cpu.width, out, input, widened(boxes), *spatial_scale, sampling_ratio, aligned)

    @backward.cpu_kernel
    def spread(
        out: Tensor,
        grad: Tensor,
        boxes: Tensor,
        spatial_scale: Sequence[float],
        sampling_ratio: int,
        aligned: bool,
    ) -> None:
        kernel, grad = getattr(cpu.kernels, backward.name), with_flat_planes(grad)
        kernel(cpu.width, out, grad, widened(boxes), *spatial_scale, sampling_ratio, aligned)
