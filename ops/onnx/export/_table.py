"""Collects the translations that the operators' files declare."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple, TypeVar

import torch
from onnxscript import evaluator

from ascend_ops.onnx.export._calls import note_calls, remember_call
from ascend_ops.onnx.export._target import TARGET, Target, check_conversions, export_arguments
from ascend_ops.shared.refusals import refusals

Translation = TypeVar("Translation", bound=Callable[..., Any])

_NEWEST_FOR_CANN = 18  # CANN's importer registers no node type for a later opset


class _Entry(NamedTuple):
    translation: Callable[..., Any]
    lowest_opset: int


_TRANSLATIONS: dict[str, _Entry] = {}


def translates(name: str, lowest_opset: int = 11) -> Callable[[Translation], Translation]:
    """Registers a translation, which takes the arguments of ``namespace::name`` in order."""

    def register(translation: Translation) -> Translation:
        _TRANSLATIONS[name] = _Entry(translation, lowest_opset)
        return translation

    return register


def translations(
    runtime: Literal["cann"] | None = None,
) -> dict[Callable[..., Any], Callable[..., Any]]:
    """Return the ``custom_translation_table`` for ``torch.onnx.export(..., dynamo=True)``.

    The table also covers torchvision's versions of our operators, once torchvision is imported.
    With this table, an ``opset_version`` that the model cannot reach is an error.

    Args:
        runtime: ``"cann"`` for a file that ATC will convert. The export then avoids nodes that
            behave differently in CANN, and raises for a call whose result would change.
    """
    if runtime not in (None, "cann"):
        raise ValueError(f"onnx.translations: runtime must be None or 'cann', got {runtime!r}")
    check_conversions()
    note_calls()
    table: dict[Any, Callable[..., Any]] = {**refusals("onnx")}
    for name, entry in _TRANSLATIONS.items():
        namespace, operator = name.split("::")
        operator, _, overload = operator.partition(".")
        if packet := getattr(getattr(torch.ops, namespace), operator, None):
            key = getattr(packet, overload or "default")
            table[key] = _for_target(name, entry, cann=runtime == "cann")
    return table


def _for_target(full_name: str, entry: _Entry, cann: bool) -> Callable[..., Any]:
    name = full_name.partition("::")[2].partition(".")[0].removesuffix("_with_argmax")

    @functools.wraps(entry.translation)
    def translate(*args: Any, **kwargs: Any) -> Any:
        recorder: Any = evaluator.default()
        opset = export_arguments().get("opset_version") or recorder.opset.version
        if opset < entry.lowest_opset:
            raise ValueError(
                f"{name}: opset_version must be at least {entry.lowest_opset}, got {opset}"
            )
        if cann and opset > _NEWEST_FOR_CANN:
            raise ValueError(
                f"{name}: opset_version must be at most {_NEWEST_FOR_CANN} for CANN, got {opset}"
            )
        given = next(argument for argument in args if argument is not None)
        first = given[0] if isinstance(given, Sequence) else given
        token = TARGET.set(Target(opset, cann, first.graph))
        try:
            results = entry.translation(*args, **kwargs)
        finally:
            TARGET.reset(token)
        remember_call(first.graph, full_name, args, kwargs, results)
        return results

    vars(translate)["ascend_ops_translation"] = True
    return translate
