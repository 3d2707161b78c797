"""One call through each way that users make it, beside a peer's function used in the same way."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from measure import Case, Contender
from onnx_peer import onnx_session
from torch import Tensor

import ascend_ops
from ascend_ops.library.nested import tensors_in
from ascend_ops.library.signature import items_at
from ascend_ops.testing import TABLE, Call, Row
from ascend_ops.testing.verify import trainable

ROWS = {row.name: row for row in TABLE}
BATCH = 2
INTERFACES = (
    *("eager", "module", "compiled", "exported", "vmap", "backward"),
    *("patched", "mmcv", "loaded"),
)

# A peer with no vmap rule of its own would warn at every call.
torch._C._functorch._set_vmap_fallback_warning_enabled(False)

# torch's own cost for an operator that is written in Python. It is a floor for ours.
torch.library.define("benchmarks::nothing", "(Tensor x) -> Tensor")
torch.library.impl("benchmarks::nothing", "default", lambda x: x.new_empty(0))
_WITHOUT_WORK = {
    "compiled": torch.ops.benchmarks.nothing.default,
    "exported": torch.ops.benchmarks.nothing.default,
    "vmap": Tensor.detach,
}


@dataclass
class Usage:
    """`theirs` takes the same arguments as the operator. `library` is where it comes from."""

    operator: str
    call: Call
    library: str
    theirs: Callable[..., Any]
    tolerance: float = 1e-3
    has_gradient: bool = True  # theirs, where ours has one
    # If theirs branches on its data, it runs eagerly where ours is compiled, exported or mapped.
    can_be_traced: bool = True
    can_be_exported: bool = True  # not if theirs lacks a shape rule
    is_racy: bool = False  # theirs, so its result is checked on one thread
    module: Contender | None = None  # the call through our torch.nn.Module
    mmcv: Contender | None = None  # and through the function that replaces MMCV's


def interface_cases(usage: Usage, ways: Collection[str] = INTERFACES) -> Iterator[Case]:
    row, call = ROWS[usage.operator], usage.call
    peer = row.calling(usage.theirs)
    eager = partial(peer.run, call)

    def both(contender: Callable[[Row, Call], Contender]) -> Sequence[Contender]:
        return contender(row, call), contender(peer, call)

    def traced(contender: Callable[[Row, Call], Contender]) -> Sequence[Contender]:
        return both(contender) if usage.can_be_traced else (contender(row, call), eager)

    def mapped() -> Sequence[Contender]:
        return _mapped(row, call), (_mapped if usage.can_be_traced else _looped)(peer, call)

    contenders: dict[str, Any] = {
        "eager": lambda: (partial(row.run, call), eager),
        "module": usage.module and (lambda: (usage.module, eager)),
        "compiled": partial(traced, _compiled),
        "exported": usage.can_be_exported and partial(traced, _exported),
        "vmap": not row.sized_by_data and mapped,
        "backward": row.inputs(call) and usage.has_gradient and partial(both, _differentiated),
        "patched": usage.library == "torchvision"
        and (lambda: (_switched(True, eager), _switched(False, eager))),
        "mmcv": usage.mmcv and (lambda: (usage.mmcv, eager)),
        "loaded": "onnx" not in row.refuses and partial(_loaded, row, call),
    }
    for way, make in contenders.items():
        if make and way in ways:
            torch.compiler.reset()
            ours, theirs = make()
            peers = {"onnxruntime" if way == "loaded" else usage.library: theirs}
            checks = {"tolerance": usage.tolerance, "is_peer_racy": usage.is_racy}
            yield Case(row.name, f"{call}, {way}", ours, peers, _floor(row, call, way), **checks)
            _switched(False, tuple)()


def _floor(row: Row, call: Call, way: str) -> dict[str, Contender]:
    """A call that does no work, made in the same way."""
    if not (function := _WITHOUT_WORK.get(way)):
        return {}
    use = {"compiled": _compiled, "exported": _exported, "vmap": _mapped}[way]
    return {"no work": use(row.calling(lambda *args, **_: function(tensors_in(args)[0])), call)}


def _compiled(row: Row, call: Call) -> Contender:
    return partial(torch.compile(row.module(call).function, dynamic=False), *call.tensors)


def _exported(row: Row, call: Call) -> Contender:
    program = torch.export.export(row.module(call), tuple(call.tensors))
    return partial(program.module(), *call.tensors)


def _mapped(row: Row, call: Call) -> Contender:
    """Over the first tensor. A peer with no rule of its own falls back to a loop."""
    first, *rest = call.tensors
    mapped = torch.vmap(row.module(call).function, in_dims=(0, *[None] * len(rest)))
    return partial(mapped, torch.stack([first] * BATCH), *rest)


def _looped(row: Row, call: Call) -> Contender:
    return lambda: tuple(map(torch.stack, zip(*(row.run(call) for _ in range(BATCH)), strict=True)))


def _differentiated(row: Row, call: Call) -> Callable[[], Any]:
    trained, leaves = trainable(row, call)
    run = partial(row.run, trained)
    torch.manual_seed(0)
    floats = items_at([i for i, result in enumerate(run()) if result.requires_grad])
    grads = [torch.randn_like(result) / 8 for result in floats(run())]
    return lambda: torch.autograd.grad(floats(run()), leaves, grads)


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
