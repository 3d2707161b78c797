"""Values, bad calls, layouts, inference mode, autocast and vmap."""

from collections.abc import Iterator

import torch
from torch import Tensor

from ascend_ops.testing.compare import assert_alike, assert_near
from ascend_ops.testing.modes.mode import examples, mode
from ascend_ops.testing.table import Call, Device, Row, is_inexact
from ascend_ops.testing.variants import in_each_layout
from ascend_ops.testing.verify import (
    differentiate,
    verify_bad_call,
    verify_outputs,
    verify_shared_sample,
)

mode("values", lambda row: row.samples(), every_kernel=True)(verify_shared_sample)
mode("bad_calls", lambda row: row.bad_calls(), every_kernel=True)(verify_bad_call)


def _laid_out(row: Row) -> Iterator[Call]:
    for call in row.examples():
        yield from in_each_layout(call, list(range(len(call.tensors))))


@mode("layouts", _laid_out, every_kernel=True)
def verify_layout(row: Row, call: Call, device: Device) -> None:
    verify_shared_sample(row, call, device)
    # Compare with a contiguous call too, since the oracle may have no gradients.
    packed = call.map(Tensor.contiguous).to(device)
    assert_near(differentiate(row, call.to(device))[1], differentiate(row, packed)[1])


@mode("inference_mode", lambda row: row.samples())
def verify_inference_mode(row: Row, sample: Call, device: Device) -> None:
    expected = row.run(sample.to(device))
    with torch.inference_mode():
        call = sample.to(device)
        inside = row.run(call)
    for outputs in (inside, row.run(call)):
        assert_alike(outputs, expected)


@mode("autocast", examples)
def verify_autocast(row: Row, example: Call, device: Device) -> None:
    """An operator may return a lower dtype, but must be as precise as that dtype allows."""
    call = example.to(device)
    plain, plain_grads = differentiate(row, call)
    autocast = torch.autocast(torch.device(device).type, torch.bfloat16)
    outputs, grads = differentiate(row.calling(autocast(row.function)), call)
    if [output.dtype for output in outputs] == [output.dtype for output in plain]:
        verify_outputs(row, example, outputs)
        assert_near(grads, plain_grads)
    else:
        assert_near([*outputs, *grads], [*plain, *plain_grads], share=0.03)


def _batchable(row: Row) -> list[Call]:
    return [] if row.sized_by_data else list(row.examples())


@mode("vmap", _batchable)
def verify_vmap(row: Row, example: Call, device: Device) -> None:
    """Maps over each float tensor alone and over all of them, with the batch dimension last."""
    tensors, trained = example.tensors, row.inputs(example)
    floats = [place for place, tensor in enumerate(tensors) if is_inexact(tensor)]
    # Scaling could make the image index in a box invalid, so such tensors are only reordered.
    others = [
        0.75 * tensor if place in trained else tensor.flip(0) if tensor.dim() else tensor
        for place, tensor in enumerate(tensors)
    ]
    for mapped in {*((place,) for place in floats), tuple(floats)} - {()}:
        second = [others[i] if i in mapped else tensor for i, tensor in enumerate(tensors)]
        batch = [
            (torch.stack([tensor, others[i]], -1) if i in mapped else tensor).to(device)
            for i, tensor in enumerate(tensors)
        ]
        in_dims = tuple(-1 if i in mapped else None for i in range(len(tensors)))
        outputs = torch.func.vmap(row.module(example), in_dims)(*batch)
        for index, sample in enumerate((example, example.with_tensors(second))):
            verify_outputs(row, sample, [output.cpu()[index] for output in outputs])
