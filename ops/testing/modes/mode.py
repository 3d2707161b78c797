"""The definition of a mode, and the registry of all modes."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, TypeVar

from ascend_ops.testing.table import Call, Device, Row

Verify = TypeVar("Verify", bound=Callable[[Row, Any, Device], None])


@dataclass(frozen=True)
class Mode:
    calls: Callable[[Row], Iterable[Any]]  # empty if the mode does not apply to the row
    verify: Callable[[Row, Any, Device], None]
    every_kernel: bool  # whether it is repeated on each CPU kernel and each NPU route
    cpu_only: bool


MODES: dict[str, Mode] = {}


def mode(
    name: str,
    calls: Callable[[Row], Iterable[Any]],
    *,
    every_kernel: bool = False,
    cpu_only: bool = False,
) -> Callable[[Verify], Verify]:
    def register(verify: Verify) -> Verify:
        MODES[name] = Mode(calls, verify, every_kernel, cpu_only)
        return verify

    return register


def examples(row: Row) -> Iterable[Call]:
    return row.examples()
