"""`python -m ascend_ops tune`: finds the routes that are correct here, and where fused wins."""

import pickle
import subprocess
import sys
import tempfile
import time
from collections.abc import Collection, Mapping
from pathlib import Path

import torch

from ascend_ops import npu
from ascend_ops.npu.fused.launch import why_no_triton
from ascend_ops.testing.suite import kernels_of, operators_of
from ascend_ops.testing.table import Row
from ascend_ops.testing.user_rows import OURS, rows_in
from ascend_ops.tuning import record, report
from ascend_ops.tuning.record import Findings
from ascend_ops.tuning.trial import PEER, Case, Outcome

_PATIENCE = 3600  # seconds for one route of one operator, compilation included
_CLEAR_WIN = 0.95  # fused must take less than this share of the next best time, to rule out noise


def tune(source: str = OURS, names: Collection[str] = (), save: Path | None = None) -> bool:
    """Prints tables, records the findings, and returns whether every route was right.

    Args:
        source: the name of the module that defines the rows.
        names: the names of the rows to tune. By default, all rows are tuned.
        save: a JSON file to which all measurements are written.
    """
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    if accelerator is None or accelerator.type != "npu":
        print("tune: there is no NPU here. Without a card, run it under ascend-emulate.")
        return False
    machine = npu.describe()
    print(str(machine).splitlines()[0])
    if reason := why_no_triton():
        print(f"There is no fused route, because {reason}: see the extra 'fused'.")

    rows = rows_in(source)
    timed = not machine.emulated
    plan = {
        index: kernels_of(rows[index], "npu") + [PEER] * bool(timed and rows[index].peer)
        for index in _chosen(rows, names)
    }
    findings: dict[str, Findings] = {}
    measured: list[tuple[Row, dict[str, Outcome]]] = []
    done, total = 0, sum(map(len, plan.values()))
    for index, routes in plan.items():
        row, outcomes = rows[index], {}
        print(f"\n{row.name}")
        for route in routes:
            done += 1
            print(f"  [{done}/{total}] {route}: ", end="", flush=True)
            start = time.monotonic()
            outcomes[route] = _run(source, index, route, timed)
            print(*report.status(outcomes[route], time.monotonic() - start), sep="\n", flush=True)
        _add_findings(findings, row, outcomes)
        print(*report.times(row, outcomes, _wins(outcomes)), sep="", end="", flush=True)
        measured.append((row, outcomes))
        if save:  # after each row, so that an interrupted run leaves what it has measured
            save.write_text(report.as_json(measured))

    if timed:
        record.save(findings)
        fused = sum(wins for found in record.load().values() for wins in found.verdicts.values())
        print(f"\nFused in {fused} cases. Recorded in {record.path()}")
    else:
        print("\nThe emulator checks values only: nothing was timed, and nothing was recorded.")
    return not any(o.failures for _, outcomes in measured for o in outcomes.values())


def _chosen(rows: list[Row], names: Collection[str]) -> list[int]:
    """Returns the indices of the named rows, and of every row that shares an operator with them.

    Any of those rows can show that the operator's kernels are wrong.
    """
    operators = [set() if row.view else set(operators_of(row)) for row in rows]
    named = [
        own for row, own in zip(rows, operators, strict=True) if not names or row.name in names
    ]
    return [index for index, own in enumerate(operators) if any(own & other for other in named)]


def _run(source: str, index: int, route: str, timed: bool) -> Outcome:
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "outcome")
        arguments = [source, str(index), route, "timed" if timed else "untimed", str(file)]
        command = [sys.executable, "-m", "ascend_ops.tuning.trial", *arguments]
        try:
            done = subprocess.run(
                command, capture_output=True, text=True, errors="replace", timeout=_PATIENCE
            )
        except subprocess.TimeoutExpired:
            return Outcome([f"no answer in {_PATIENCE} s"])
        if done.returncode != 0:
            last_words = "".join(done.stderr.strip().splitlines()[-1:])
            # Status 1 is an error outside the checks, such as a busy card. -9 is a lack of memory.
            is_wrong = done.returncode not in (1, -9)
            return Outcome([f"crashed with status {done.returncode}. {last_words}"], is_wrong)
        outcome: Outcome = pickle.loads(file.read_bytes())
        return outcome


def _wins(outcomes: Mapping[str, Outcome]) -> dict[Case, bool]:
    fused = outcomes.get("fused", Outcome())
    rivals = [o for route, o in outcomes.items() if route not in ("fused", PEER) and not o.is_wrong]
    return {
        case: all(seconds < _CLEAR_WIN * o.times[case].seconds for o in rivals if case in o.times)
        for case, (seconds, _) in ({} if fused.failures else fused.times).items()
    }


def _add_findings(findings: dict[str, Findings], row: Row, outcomes: dict[str, Outcome]) -> None:
    """Adds the outcomes of a row to `findings`.

    One wrong result rules a route out for all of the row's operators, whatever other rows find.
    """
    fused = outcomes.get("fused", Outcome())
    timed = {case.operator for outcome in outcomes.values() for case in outcome.times}
    for operator in timed | {operator.op.name() for operator in operators_of(row)}:
        found = findings.setdefault(operator, Findings())
        found.wrong |= {route for route, o in outcomes.items() if o.is_wrong and route != PEER}
        if fused.failures:
            found.wrong.add("fused")
        if fused.is_wrong:
            found.wrong_variants |= fused.variants
        elif not fused.failures:
            found.variants |= fused.variants
    for case, wins in _wins(outcomes).items():
        verdicts = findings[case.operator].verdicts
        verdicts[case.kind] = wins and verdicts.get(case.kind, True)
