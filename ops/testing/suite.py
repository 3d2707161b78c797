"""Builds the checks of a row: each mode, on each device, through each kernel."""

import contextlib
import warnings
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch

from ascend_ops import npu
from ascend_ops.library import Operator, cpu
from ascend_ops.library.chips import current_chip
from ascend_ops.library.operator import OPERATORS
from ascend_ops.testing.hooks import poisoned_results, recorded_kernels
from ascend_ops.testing.modes import MODES
from ascend_ops.testing.table import BadCall, Call, Device, Row
from ascend_ops.testing.variants import dispatched
from ascend_ops.testing.verify import verify_bad_call

_latest_calls: list[Any] = [None, None, []]


class NotServed(AssertionError):
    """A kernel declined all the calls of a check."""


@dataclass
class Outcome:
    """The result of one check."""

    failures: list[tuple[Any, Exception]] = field(default_factory=list)  # each call and its error
    served: int = 0  # how many calls ran on the check's kernel, which may decline some


@dataclass(frozen=True)
class Check:
    """One row in one mode. Calling it raises AssertionError if any of the mode's calls fails."""

    row: Row
    mode: str
    device: Device
    kernel: str | None = None  # a CPU kernel or an NPU route; None for the usual choice

    def __repr__(self) -> str:
        return "-".join(map(str, filter(None, (self.row, self.mode, self.device, self.kernel))))

    def __call__(self) -> None:
        if failures := self.failures():
            lines = (f"{call}: {type(error).__name__}: {error}" for call, error in failures)
            raise AssertionError("\n".join([f"{self} failed on", *lines])) from failures[0][1]

    def calls(self) -> list[Any]:
        """Returns the mode's calls for this row.

        The latest list is cached, so that consecutive checks of one row and mode share the calls
        and the oracle's results.
        """
        row, mode, calls = _latest_calls
        if row is not self.row or mode != self.mode:
            calls = list(MODES[self.mode].calls(self.row))
            _latest_calls[:] = self.row, self.mode, calls
        return list(calls)

    def failures(self) -> list[tuple[Any, Exception]]:
        return self.run().failures

    def run(self) -> Outcome:
        outcome, operators = Outcome(), []
        try:
            operators_of(self.row)
            operators = operators_of(self.row, backward=False)
        except Exception as error:  # `checks` then could not list the row's kernels either
            outcome.failures.append(("its examples, on the CPU", error))
        runs: Counter[tuple[Operator, str]] = Counter()
        for call in self.calls():
            with recorded_kernels() as ran, poisoned_results(), warnings.catch_warnings():
                warnings.filterwarnings("ignore", "ComplexHalf support is experimental")
                try:
                    with self.using_kernel():
                        self._verify(call, operators)
                except Exception as error:
                    outcome.failures.append((call, error))
            if _is_npu(self.device):  # some modes also run the operator on the CPU
                ran = [(op, name) for op, name in ran if name in (r.name for r in op.routes)]
            runs.update(ran)
            outcome.served += isinstance(call, Call) and self.kernel in {name for _, name in ran}
        if self.kernel and self.mode != "bad_calls":
            outcome.failures += self._unserved(runs)
        return outcome

    def _unserved(self, runs: Counter[tuple[Operator, str]]) -> Iterator[tuple[str, Exception]]:
        """Yields a failure if the kernel declined every call, since it was then not checked."""
        for operator in dict.fromkeys(operator for operator, _ in runs):
            if (
                self.kernel in _kernels_in(operator, self.device)
                and not runs[operator, self.kernel]
            ):
                message = f"{self.kernel} served no call of {operator.name}: add one that it takes"
                yield "every call", NotServed(message)

    def _verify(self, call: Any, operators: list[Operator]) -> None:
        """Verifies one call. If the chip cannot run the call, the error must name the chip."""
        if _is_npu(self.device) and isinstance(call, Call):
            dtype = call.tensors[0].dtype
            if not all(chip_runs(operator, dtype) for operator in operators):
                named = f"cannot (be {dtype}|run) on an Ascend {current_chip().name}"
                return verify_bad_call(self.row, BadCall(call, Exception, named), self.device)
        if self.kernel == "fused" and isinstance(call, BadCall) and call.needs_data:
            return _verify_error_or_nan(self.row, call, self.device)
        MODES[self.mode].verify(self.row, call, self.device)

    def using_kernel(self) -> contextlib.AbstractContextManager[None]:
        if self.kernel is None:
            return contextlib.nullcontext()
        return (npu.use_route if _is_npu(self.device) else cpu.use_cpu_kernel)(self.kernel)


def checks(
    *rows: Row,
    devices: Iterable[Device] | None = None,
    modes: Iterable[str] = MODES,
    kernels: Collection[str] | None = None,
) -> list[Check]:
    """Return the checks of these rows, as a list to parametrize a test with.

    Args:
        rows: the rows to check.
        devices: where to run them. By default, the CPU and the accelerator if there is one.
        modes: names from `MODES`. A mode that does not apply to a row gives no check.
        kernels: run every mode on these CPU kernels or NPU routes, if the row has them. By
            default some modes run on every kernel, and the others on the default kernel.
    """
    modes = list(modes)
    if unknown := [mode for mode in modes if mode not in MODES]:
        raise ValueError(f"checks: modes must be among {list(MODES)}, got {unknown}")
    if devices is None:
        accelerator = torch.accelerator.current_accelerator(check_available=True)
        devices = ["cpu", *([accelerator.type] if accelerator else [])]
    every = (
        check
        for device in devices
        for row in rows
        for check in _checks(row, device, modes, kernels)
    )
    return [check for check in every if check.calls()]


def _checks(
    row: Row, device: Device, modes: list[str], wanted: Collection[str] | None
) -> Iterator[Check]:
    try:
        kernels = kernels_of(row, device)
    except Exception:  # each check reports this error later, so the other rows still run
        kernels, wanted = [], None
    for mode in modes:
        if torch.device(device).type != "cpu" and MODES[mode].cpu_only:
            continue
        if wanted is not None:
            yield from (Check(row, mode, device, kernel) for kernel in kernels if kernel in wanted)
        elif MODES[mode].every_kernel and len(kernels) > 1:
            yield from (Check(row, mode, device, kernel) for kernel in kernels)
        else:
            yield Check(row, mode, device)


def kernels_of(row: Row, device: Device) -> list[str]:
    """Returns the names of the CPU kernels or NPU routes of the row's operators on `device`."""
    names = (name for operator in operators_of(row) for name in _kernels_in(operator, device))
    return list(dict.fromkeys(names))


def _kernels_in(operator: Operator, device: Device) -> list[str]:
    if _is_npu(device):
        chip = current_chip()
        return [r.name for r in operator.routes if r.is_on(chip) and not r.unavailable()]
    return (
        list(cpu.WIDTHS) if torch.device(device).type == "cpu" and operator.has_cpu_kernel else []
    )


def operators_of(row: Row, backward: bool = True) -> list[Operator]:
    """Returns the operators that the row's examples run."""
    ops = [op for call in row.examples() for op in dispatched(row, call, backward=backward)]
    return [OPERATORS[op.name()] for op in dict.fromkeys(ops) if op.name() in OPERATORS]


def _verify_error_or_nan(row: Row, bad: BadCall, device: Device) -> None:
    """Accepts NaN in place of the error, since a kernel that never waits cannot raise."""
    try:
        results = row.run(bad.call.to(device))
    except bad.error:
        return verify_bad_call(row, bad, device)
    if not all(result.numel() == 0 or result.cpu().isnan().any() for result in results):
        raise AssertionError(f"expected {bad.error.__name__} or NaN, got a result")


def chip_runs(operator: Operator, dtype: torch.dtype) -> bool:
    return any(not route.why_not_dtype(current_chip(), dtype) for route in operator.routes)


def _is_npu(device: Device) -> bool:
    return torch.device(device).type == "npu"
