"""Prints timings that others measured on cards beside our estimates. No card is involved here.

Run it under `ascend-emulate`, as `make bench` does. docs/estimate-accuracy.md has the method.
"""

import argparse
import math
import statistics
from typing import Any
from unittest import mock

import indexing
import reductions
import streaming
import torch
from measurement import Measurement

import ascend_emulator
from ascend_emulator.estimate import COSTS, estimating

MISS = 2  # times


# In the sources' releases, each program is a block. Today's compiler has no option for that.
@mock.patch("triton.backends.ascend.compiler._is_auto_map_parallel_blocks_enabled", lambda: False)
def estimate(measurement: Measurement) -> tuple[list[float], dict[str, Any]]:
    """Returns the usual, optimistic and pessimistic estimates in microseconds, and the launch."""
    card = measurement.card
    # The sources repeat a launch, so tensors that fit the L2 stay there and the memory is idle.
    is_cold = measurement.bytes >= card.l2_bytes
    floor = is_cold * measurement.bytes / card.memory_bytes_per_us
    conditions = {"cores": card.cores, "mhz": card.mhz, "cold_share": is_cold}
    with estimating(memory_bytes_per_us=1e30, **conditions), ascend_emulator.record() as calls:
        measurement.run()
    [launch] = [call for call in calls if "kernel" in call]
    cores = min(launch["blocks"], card.cores)
    start = COSTS["launch_us"].usual + COSTS["launch_us_per_core"].usual * cores
    times = (launch[f"estimated{costs}_us"] for costs in ("", "_kind", "_harsh"))
    return [start + max((time - start) * measurement.scale, floor) for time in times], launch


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sources", action="store_true", help="say where each figure is from")
    with_sources = parser.parse_args().sources
    torch.manual_seed(0)

    print("\n| Kernel | Measured, µs | Estimate | Kind | Harsh | Estimate / measured |")
    print("|---|--:|--:|--:|--:|--:|")
    ratios = {}
    for module in streaming, reductions, indexing:
        for measurement in module.measurements():
            times, _ = estimate(measurement)
            ratios[measurement.name] = ratio = times[0] / measurement.measured_us
            name = measurement.name + f" ({measurement.source})" * with_sources
            cells = (f"{time:,.1f}" for time in (measurement.measured_us, *times))
            print(f"| {name} | {' | '.join(cells)} | {ratio:.2f} |", flush=True)

    errors = {name: math.exp(abs(math.log(ratio))) for name, ratio in ratios.items()}
    misses = [name for name, error in errors.items() if error > MISS]
    print(f"\nThe median error is {statistics.median(errors.values()):.2f} times (target: 1.4).")
    print(f"{len(errors) - len(misses)} of {len(errors)} are within {MISS} times (target: 90%).")
    print(f"{sum(ratio < 1 for ratio in ratios.values())} estimates are too low. The misses:")
    for name in misses:
        print(f"- {name}: {errors[name]:.1f} times too {'low' if ratios[name] < 1 else 'high'}")


if __name__ == "__main__":
    main()
