"""Meta and fake tensors, opcheck, torch.compile and torch.export."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ascend_ops.library.nested import tensors_in
from ascend_ops.testing.compare import assert_alike, assert_near, to_numpy
from ascend_ops.testing.modes.mode import examples, mode
from ascend_ops.testing.table import BadCall, Call, Device, Row, copy_to
from ascend_ops.testing.variants import dispatched, grown, in_each_layout
from ascend_ops.testing.verify import (
    arrays_in,
    assert_same_layouts,
    differentiate,
    refusal,
    verify_outputs,
)


def _fake_mode() -> Any:
    # These take seconds to import, and `check` seldom needs them.
    from torch._subclasses import FakeTensorMode
    from torch.fx.experimental.symbolic_shapes import ShapeEnv

    return FakeTensorMode(shape_env=ShapeEnv(), static_shapes=True)


def _without_data(row: Row) -> list[Call | BadCall]:
    return [*row.examples(), *(bad for bad in row.bad_calls() if not bad.needs_data)]


@mode("fake", _without_data, cpu_only=True)
def verify_without_data(row: Row, case: Call | BadCall, device: Device) -> None:
    """Fake results must have the real layouts, and bad calls must raise the same messages."""
    fake = _fake_mode()
    if isinstance(case, Call):
        call = case.map(fake.from_tensor)
        with fake:
            outputs = row.run(call)
        if all(isinstance(size, int) for output in outputs for size in output.shape):
            assert_same_layouts(row.run(case), outputs, "fake tensors")
        return
    messages = {refusal(row, case), refusal(row, replace(case, call=case.call.to("meta")))}
    bad = replace(case, call=case.call.map(fake.from_tensor))
    with fake:
        messages.add(refusal(row, bad))
    if len(messages) > 1:
        raise AssertionError(f"real, meta and fake tensors are refused differently: {messages}")


def _for_opcheck(row: Row) -> Iterator[Call]:
    first, *rest = row.examples()
    yield from (first, *rest, *in_each_layout(first, [0]))
    empty = [sample for sample in row.samples() if sample.tensors[0].numel() == 0]
    yield from [sample for sample in empty if not _gives_nan(row, sample)][:1]


def _gives_nan(row: Row, call: Call) -> bool:
    """Returns whether the oracle gives a NaN, which opcheck would report as a difference."""
    arrays = call.map(to_numpy)
    outputs = arrays_in(row.oracle(*arrays.args, **arrays.kwargs)[0])
    return any(np.isnan(output).any() for output in outputs)


@mode("opcheck", _for_opcheck, cpu_only=True)
def verify_opcheck(row: Row, call: Call, device: Device) -> None:
    """Runs opcheck on each operator that the call runs, including those of its backward."""
    for op, recorded in dispatched(row, call).items():
        copy = recorded.map(lambda t: copy_to(t, device).requires_grad_(t.requires_grad))
        torch.library.opcheck(op, copy.args, copy.kwargs)


def _compiled(row: Row, backend: str) -> Row:
    torch.compiler.reset()
    function = row.function
    return row.calling(
        torch.compile(
            lambda *args, **kwargs: function(*args, **kwargs),
            backend=backend,
            fullgraph=True,
            dynamic=True,
        )
    )


@mode("compile", examples)
def verify_compiled(row: Row, example: Call, device: Device) -> None:
    """Checks that forward and backward compile to one graph each, which also fits other sizes."""
    compiled = _compiled(row, "aot_eager")
    _verify_like_eager(row, compiled, example.map(Tensor.clone), device)
    with torch.compiler.set_stance("fail_on_recompile"):
        _verify_like_eager(row, compiled, grown(row, example.map(Tensor.clone)), device)


def _unusual(row: Row) -> list[Call]:
    """Returns the first sample of each kind that tracing treats differently."""

    def kinds(call: Call) -> Iterator[Any]:
        named = row.named(call)
        firsts = {
            f"{name}[0]": tensors[0] for name in named if (tensors := tensors_in(named[name]))
        }
        for name, arg in (named | firsts).items():  # a list's first tensor stands for them all
            if isinstance(arg, Tensor):
                yield name, "0-d" if arg.dim() == 0 else "empty" if arg.numel() == 0 else "full"
                yield name, arg.is_contiguous()
                yield (
                    name,
                    "gaps",
                    arg.numel() * arg.element_size() < arg.untyped_storage().nbytes(),
                )
                yield from ((name, "none along", d) for d, size in enumerate(arg.shape) if not size)
            else:
                yield name, type(arg), isinstance(arg, (list, tuple)) and not arg

    first: dict[Any, Call] = {}
    for call in filter(_is_plain, row.samples()):
        for kind in kinds(call):
            first.setdefault(kind, call)
    return list(dict.fromkeys(first.values()))


def _is_plain(call: Call) -> bool:
    """Returns whether the call has no NumPy arguments.

    Under fullgraph, torch treats a NumPy number as data, and supports only some types.
    """
    args = [*call.args, *call.kwargs.values()]
    items = [item for arg in args for item in (arg if isinstance(arg, (list, tuple)) else [arg])]
    return not any(isinstance(item, (np.generic, np.ndarray)) for item in items)


@mode("compile_samples", _unusual, cpu_only=True)
def verify_compiled_sample(row: Row, sample: Call, device: Device) -> None:
    assert_alike(_compiled(row, "aot_eager").run(sample), row.run(sample))


@mode("inductor", lambda row: list(row.examples())[:1], cpu_only=True)
def verify_inductor(row: Row, example: Call, device: Device) -> None:
    verify_outputs(row, example, _compiled(row, "inductor").run(example))


@mode("export", examples)
def verify_exported(row: Row, example: Call, device: Device) -> None:
    """Checks that a program exported at one size also runs at another."""
    example = example.map(Tensor.clone)
    tensors = tuple(example.to(device).tensors)
    sizes = tuple([torch.export.Dim.AUTO] * tensor.dim() for tensor in tensors)
    module = torch.export.export(row.module(example), tensors, dynamic_shapes=(sizes,)).module()
    exported = row.calling(lambda *args, **kwargs: module(*Call("", *args, **kwargs).tensors))
    for call in (example, grown(row, example)):
        _verify_like_eager(row, exported, call, device)


def _verify_like_eager(row: Row, traced: Row, call: Call, device: Device) -> None:
    outputs, grads = differentiate(traced, call.to(device))
    verify_outputs(row, call, outputs)
    assert_near(grads, differentiate(row, call)[1])
