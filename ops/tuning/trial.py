"""Checks and times one row on one route. `tune` runs it in a subprocess, since it may crash."""

import contextlib
import pickle
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch

from ascend_ops import npu
from ascend_ops.library import Operator, routes
from ascend_ops.library.nested import map_tensors, tensors_in
from ascend_ops.library.operator import OPERATORS
from ascend_ops.library.signature import Call as Arguments
from ascend_ops.testing.compare import assert_alike, assert_near
from ascend_ops.testing.hooks import before_each_kernel, poisoned_results
from ascend_ops.testing.suite import Check, NotServed, chip_runs, operators_of
from ascend_ops.testing.table import Call, Row, copy_to, is_inexact
from ascend_ops.testing.user_rows import rows_in
from ascend_ops.testing.verify import differentiate
from ascend_ops.tuning import variants
from ascend_ops.tuning.kinds import Kind, kind_of

PEER = "torch_npu"  # used as a route name for the row's peer
# Relative to the largest value. These are loose, since the table's samples check the details.
_TOLERANCES = {torch.float32: 1e-4, torch.float16: 4e-3, torch.bfloat16: 3e-2}


class Case(NamedTuple):
    """One operator's call in a workload."""

    operator: str
    workload: str
    kind: Kind


class Timing(NamedTuple):
    seconds: float  # in total, including the host's work and its waits for the device
    host_seconds: float  # until the call returned; if this equals `seconds`, the device was idle


@dataclass
class Outcome:
    failures: list[str] = field(default_factory=list)
    is_wrong: bool = False  # not every failure is a wrong result: memory may have run out
    times: dict[Case, Timing] = field(default_factory=dict)
    variants: set[str] = field(default_factory=set)  # the kernel variants that were launched

    def fail(self, call: Any, error: Exception) -> None:
        first_line = next(iter(str(error).splitlines()), "")
        self.failures.append(f"{call}: {type(error).__name__}: {first_line}")
        self.is_wrong |= not isinstance(error, (NotServed, torch.OutOfMemoryError))


def trial(row: Row, route: str, timed: bool) -> Outcome:
    outcome = Outcome()
    with _alone(route), _noting(outcome.variants):
        for mode in ("values", "layouts") if route != PEER else ():
            for call, error in Check(row, mode, "npu", route).failures():
                outcome.fail(call, error)
        for workload in workloads_of(row) if timed and not outcome.failures else ():
            try:
                _time_workload(row, route, workload, outcome.times)
            except Exception as error:
                outcome.fail(workload, error)
    return outcome


@contextlib.contextmanager
def _alone(route: str) -> Iterator[None]:
    """Runs all other routes on the CPU, so that their faults do not count against `route`."""
    before = {operator: operator.routes for operator in OPERATORS.values()}
    # Ignore the routes that an earlier run ruled out.
    why_ruled_out, routes.why_ruled_out = routes.why_ruled_out, lambda *_: None
    for operator, own in before.items():
        on_cpu = partial(_fill_on_cpu, operator)
        operator.routes = [r if r.name == route else replace(r, kernel=on_cpu) for r in own]
    try:
        yield
    finally:
        routes.why_ruled_out = why_ruled_out
        for operator, own in before.items():
            operator.routes = own


def _on_cpu(operator: Operator, call: Arguments) -> list[torch.Tensor]:
    return tensors_in(operator.dispatch(*map_tensors(partial(copy_to, device="cpu"), call)))


def _fill_on_cpu(operator: Operator, out: Any, *call: Any) -> None:
    for target, values in zip(tensors_in(out), _on_cpu(operator, call), strict=True):
        target.set_(copy_to(values, target.device))  # type: ignore[call-overload]


@contextlib.contextmanager
def _noting(launched: set[str]) -> Iterator[None]:
    variants.LISTENERS.append(launched.add)
    try:
        yield
    finally:
        variants.LISTENERS.remove(launched.add)


def workloads_of(row: Row) -> Iterator[Call]:
    """Yields each workload in each dtype that the chip supports and that some sample uses."""
    sampled = {sample.tensors[0].dtype for sample in row.samples()}
    operators = operators_of(row, backward=False)
    dtypes = [d for d in _TOLERANCES if d in sampled and all(chip_runs(op, d) for op in operators)]
    for workload in row.workloads():
        trained = row.inputs(workload) or [0]
        for dtype in dtypes:
            tensors = [t.to(dtype) if i in trained else t for i, t in enumerate(workload.tensors)]
            yield workload.with_tensors(tensors)


def calls_in(row: Row, route: str, workload: Call) -> dict[Operator, Arguments]:
    """Returns the calls that `route` receives in inference and training when it is preferred.

    The calls depend on the route. For example, roi_align's backward gets its boxes on whichever
    device its forward left them.
    """
    seen: dict[Operator, Arguments] = {}

    def note(operator: Operator, kernel: str, _: Any, call: Arguments) -> None:
        if kernel == route:
            seen.setdefault(operator, map_tensors(torch.Tensor.detach, call))

    on_npu = workload.to("npu")
    with npu.use_route(route), before_each_kernel(note):
        row.run(on_npu)
        if row.inputs(workload):
            differentiate(row, on_npu)
    return seen


def _time_workload(row: Row, route: str, workload: Call, times: dict[Case, Timing]) -> None:
    def case(operator: Operator, call: Arguments) -> Case:
        return Case(operator.op.name(), workload.name, kind_of(operator, call))

    if route == PEER and row.peer:
        on_npu, cases = workload.to("npu"), []
        with before_each_kernel(lambda operator, _, __, call: cases.append(case(operator, call))):
            row.run(on_npu)
        times[cases[0]] = _time(partial(row.peer, *on_npu.args, **on_npu.kwargs))
        return
    # Some operators are called only when the fused route is preferred, but still need a time on
    # this route for comparison.
    calls = calls_in(row, "fused", workload) if route != "fused" else {}
    for operator, call in (calls | calls_in(row, route, workload)).items():
        with npu.use_route(route):
            if operator.choose_route(call).name == route:
                _verify(operator, call)
                times[case(operator, call)] = _time(partial(operator.dispatch, *call))


def _verify(operator: Operator, call: Arguments) -> None:
    with poisoned_results():
        actual = tensors_in(operator.dispatch(*call))
    for got, wanted in zip(actual, _on_cpu(operator, call), strict=True):
        if is_inexact(wanted):
            assert_near([got], [wanted], _TOLERANCES[wanted.dtype.to_real()])
        else:
            assert_alike([got], [wanted])


def _time(run: Callable[[], Any]) -> Timing:
    def batch(calls: int) -> Timing:
        torch.accelerator.synchronize()
        start = time.perf_counter()
        for _ in range(calls):
            run()
        returned = time.perf_counter()
        torch.accelerator.synchronize()
        return Timing((time.perf_counter() - start) / calls, (returned - start) / calls)

    batch(1)  # compiles and allocates
    calls = min(max(round(0.02 / batch(1).seconds), 1), 100)
    return sorted(batch(calls) for _ in range(7))[3]


if __name__ == "__main__":
    from ascend_ops.tuning import trial as importable  # pickles must not name __main__

    source, index, route_name, timing, file = sys.argv[1:]
    result = importable.trial(rows_in(source)[int(index)], route_name, timing == "timed")
    Path(file).write_bytes(pickle.dumps(result))
