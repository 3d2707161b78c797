"""One call through each way that users make it, beside a peer's function used in the same way."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from measure import Case
from onnx_peer import onnx_session
from torch import Tensor

import ascend_ops
from ascend_ops.library.nested import tensors_in
from ascend_ops.testing import TABLE, Call, Row
from ascend_ops.testing.verify import trainable

ROWS = {row.name: row for row in TABLE}
BATCH = 2


@dataclass
class Usage:
    """`theirs` takes the same arguments as the operator. `library` is where it comes from."""

    operator: str
    call: Call
    library: str
    theirs: Callable[..., Any]
    tolerance: float = 1e-3
    has_gradient: bool = True  # theirs, where ours has one


def interface_cases(usage: Usage) -> Iterator[Case]:
    row, call = ROWS[usage.operator], usage.call
    peer = row.calling(usage.theirs)

    def case(interface: str, contender: Callable[[Row], Callable[[], Any]]) -> Case:
        ours, peers = contender(row), {usage.library: contender(peer)}
        return Case(row.name, f"{call}, {interface}", ours, peers, tolerance=usage.tolerance)

    eager = case("eager", lambda side: partial(side.run, call))
    yield eager
    torch.compiler.reset()
    yield case("compiled", lambda side: partial(_compiled(side, call), *call.tensors))
    if not row.sized_by_data:
        yield case("vmap", lambda side: _mapped(side, call))
    if row.inputs(call) and usage.has_gradient:
        yield case("backward", lambda side: _differentiated(side, call))
    if usage.library == "torchvision":
        yield case("patched", lambda side: _switched(side is row, partial(peer.run, call)))
        _switched(False, tuple)()
    if "onnx" not in row.refuses:
        ours, theirs = _loaded(row, call)
        yield replace(eager, name=f"{call}, loaded", ours=ours, peers={"onnxruntime": theirs})


def _compiled(row: Row, call: Call) -> Callable[..., Any]:
    return torch.compile(row.module(call).function, dynamic=False)


def _mapped(row: Row, call: Call) -> Callable[[], Any]:
    """Over the first tensor. A peer with no rule of its own falls back to a loop."""
    torch._C._functorch._set_vmap_fallback_warning_enabled(False)
    first, *rest = call.tensors
    mapped = torch.vmap(row.module(call).function, in_dims=(0, *[None] * len(rest)))
    return partial(mapped, torch.stack([first] * BATCH), *rest)


def _differentiated(row: Row, call: Call) -> Callable[[], Any]:
    trained, leaves = trainable(row, call)
    run = partial(row.run, trained)
    torch.manual_seed(0)
    grads = [torch.randn_like(result) / 8 for result in run()]
    return lambda: torch.autograd.grad(run(), leaves, grads)


_patch_is_on = False


def _switched(patched: bool, run: Callable[[], Any]) -> Callable[[], Any]:
    """The switch falls into the untimed call with which each turn starts."""

    def contender() -> Any:
        global _patch_is_on
        if patched != _patch_is_on:
            (ascend_ops.patch_torchvision if patched else ascend_ops.unpatch_torchvision)()
            _patch_is_on = patched
        return run()

    return contender


def _loaded(row: Row, call: Call) -> Sequence[Callable[[], Any]]:
    """The call's own export, as a loaded module and in ONNX Runtime."""
    inputs: list[Tensor] = call.tensors
    program = torch.onnx.export(
        row.module(call),
        tuple(inputs),
        opset_version=20,
        custom_translation_table=ascend_ops.onnx.translations(),
        verbose=False,
    )
    module, session = ascend_ops.onnx.load(program.model_proto), onnx_session(program.model_proto)
    feed = {value.name: x.numpy() for value, x in zip(session.get_inputs(), inputs, strict=True)}
    return lambda: tuple(tensors_in(module(*inputs))), lambda: tuple(session.run(None, feed))
