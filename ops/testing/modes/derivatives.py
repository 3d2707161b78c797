"""Backward, double backward, forward mode and torch.func, against finite differences."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, func
from torch.autograd import forward_ad, functional

from ascend_ops.testing.compare import assert_near
from ascend_ops.testing.modes.mode import mode
from ascend_ops.testing.modes.plane import Plane
from ascend_ops.testing.table import Call, Device, Row, is_inexact
from ascend_ops.testing.variants import in_each_layout
from ascend_ops.testing.verify import trainable


def _differentiable(row: Row) -> list[Call]:
    return [call for call in row.examples() if row.inputs(call)]


def _takes_float64(row: Row) -> bool:
    return any(call.tensors[0].dtype.to_real() is torch.float64 for call in row.samples())


def _in_float64(call: Call) -> Call:
    return call.map(
        lambda t: t.to(torch.promote_types(t.dtype, torch.float64)) if is_inexact(t) else t
    )


def _planes(row: Row, call: Call, device: Device) -> Iterator[Plane]:
    """Yields a plane for all inputs and outputs, then one for each input and each output alone.

    The later planes test the cases in which some gradients are absent.
    """
    if torch.device(device).type == "cpu" and _takes_float64(row):
        call = _in_float64(call)
    inputs = row.inputs(call)
    outputs = [place for place, output in enumerate(row.run(call)) if is_inexact(output)]
    yield Plane(row, call, device, inputs, outputs)
    for place in inputs if len(inputs) > 1 else ():
        yield Plane(row, call, device, [place], outputs)
    for place in outputs if len(outputs) > 1 else ():
        yield Plane(row, call, device, inputs, [place])


@mode("backward", _differentiable, every_kernel=True)
def verify_backward(row: Row, call: Call, device: Device) -> None:
    for plane in _planes(row, call, device):
        plane.verify("backward", functional.jacobian(plane, plane.origin), plane.jacobian)


@mode("double_backward", _differentiable)
def verify_double_backward(row: Row, call: Call, device: Device) -> None:
    for plane in _planes(row, call, device):
        hessian = functional.hessian(_total(plane), plane.origin)
        plane.verify("double backward", hessian, plane.hessians.sum(0))


@mode("forward_mode", _differentiable)
def verify_forward_mode(row: Row, call: Call, device: Device) -> None:
    for plane in _planes(row, call, device):
        with forward_ad.dual_level():
            dual = forward_ad.make_dual(plane.origin, torch.ones_like(plane.origin))
            value, tangent = forward_ad.unpack_dual(plane(dual))
        plane.verify("a dual tensor's value", value, plane.value)
        tangent = torch.zeros_like(value) if tangent is None else tangent
        plane.verify("a dual tensor's tangent", tangent, plane.jacobian.sum(1))


@mode("func", _differentiable)
def verify_func(row: Row, call: Call, device: Device) -> None:
    for plane in _planes(row, call, device):
        origin, total = plane.origin, _total(plane)
        transforms: dict[str, tuple[Callable[..., Any], np.ndarray]] = {
            "grad": (func.grad(total), plane.jacobian.sum(0)),
            "jvp": (_along_the_diagonal(plane), plane.jacobian.sum(1)),
            "jacrev": (func.jacrev(plane), plane.jacobian),
            "jacfwd": (func.jacfwd(plane), plane.jacobian),
            "hessian": (func.hessian(plane), plane.hessians),
            "jacrev of jacrev": (func.jacrev(func.jacrev(plane)), plane.hessians),
            "jacrev of jacfwd": (func.jacrev(func.jacfwd(plane)), plane.hessians),
            "jacfwd of jacfwd": (func.jacfwd(func.jacfwd(plane)), plane.hessians),
        }
        # torch cannot read sizes from a tensor while it functionalizes.
        if all(map(is_inexact, call.tensors)):
            transforms["functionalize"] = func.functionalize(plane), plane.value
        for name, (transformed, expected) in transforms.items():
            plane.verify(name, transformed(origin), expected)

        points = torch.stack([origin, origin + 0.125, origin - 0.0625, origin + 0.25])
        values = torch.stack([plane(point) for point in points])
        slopes = torch.stack([func.grad(total)(point) for point in points])
        batched = [
            func.vmap(func.vmap(plane))(points.view(2, 2, 2)).reshape(4, 2),
            func.vmap(func.grad(total))(points),
            func.grad(_total(func.vmap(plane)))(points),
        ]
        share = 1e-9 if origin.dtype is torch.float64 else 1e-4
        assert_near(batched, [values, slopes, slopes], share)


def _total(function: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    return lambda point: function(point).sum()


def _along_the_diagonal(plane: Plane) -> Callable[[Tensor], Tensor]:
    return lambda point: func.jvp(plane, (point,), (torch.ones_like(point),))[1]


def _for_gradcheck(row: Row) -> Iterator[Call]:
    for call in _differentiable(row) if _takes_float64(row) else ():
        yield (wide := _in_float64(call))
        variants = in_each_layout(wide, row.inputs(call)[:1])
        yield from (variant for variant in variants if variant.name.endswith("channels_last"))


@mode("gradcheck", _for_gradcheck, every_kernel=True, cpu_only=True)
def verify_gradcheck(row: Row, call: Call, device: Device) -> None:
    """Runs torch's own checks, which also pass absent, batched and strided gradients."""
    module, tensors = row.module(call), trainable(row, call)[0].tensors
    torch.autograd.gradcheck(
        module, tensors, check_forward_ad=True, check_batched_grad=True, fast_mode=True
    )
    torch.autograd.gradgradcheck(module, tensors, check_fwd_over_rev=True, fast_mode=True)
