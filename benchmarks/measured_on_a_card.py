"""Compares the times of the fused routes on a card with their estimates.

python -m ascend_ops tune --save card.json                        # on the card
ascend-emulate python benchmarks/measured_on_a_card.py card.json  # anywhere
"""

import argparse
import json
from pathlib import Path

import ascend_emulator
from ascend_emulator.estimate import estimating
from ascend_ops.npu import use_route
from ascend_ops.testing.user_rows import OURS, rows_in
from ascend_ops.tuning.kinds import kind_of
from ascend_ops.tuning.trial import calls_in, workloads_of


def print_row(row, times):
    measured = {(time["operator"], time["workload"], time["dtype"]): time for time in times}
    for workload in workloads_of(row):
        for operator, call in calls_in(row, "fused", workload).items():
            case = operator.op.name(), workload.name, kind_of(operator, call).dtype
            if case not in measured:
                continue
            with use_route("fused"), estimating(), ascend_emulator.costs() as used:
                operator.dispatch(*call)
            took, on_host = (1e6 * measured[case][key] for key in ("seconds", "host_seconds"))
            figures = took, on_host, used.estimated_us, used.lower_bound_us
            print(f"| {', '.join(case)} |", *(f"{us:.1f} |" for us in figures), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file", type=Path, help="from `tune --save`")
    parser.add_argument("--rows", default=OURS, help="as given to `tune`")
    options = parser.parse_args()
    saved = json.loads(options.file.read_text())
    rows = {row.name: row for row in rows_in(options.rows)}
    print(", ".join(f"{name} {value}" for name, value in saved["setup"].items()), end="\n\n")
    print("| Call | Measured, µs | On the host, µs | Kernels' estimate, µs | Rest, at least, µs |")
    print("|---|---|---|---|---|")
    for trial in saved["trials"]:
        if trial["route"] == "fused" and trial["times"]:
            print_row(rows[trial["row"]], trial["times"])


if __name__ == "__main__":
    main()
