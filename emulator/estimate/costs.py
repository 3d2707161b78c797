"""All numbers of the time model. Change one only with evidence from a real card."""

import math
from typing import NamedTuple


class Cost(NamedTuple):
    """A cost: its usual, kind (optimistic) and harsh (pessimistic) values, and their source."""

    usual: float
    kind: float
    harsh: float
    source: str


def _known(value: float, source: str) -> Cost:
    return Cost(value, value, value, source)


GUESS = "guess"
_MSKPP = "Ascend/mskpp: csrc/prof_data/resource910b.cpp"
_PTO = "hw-native-sys/pto-isa: include/pto/costmodel/a2a3"
_VTRITON = "shane-kshongmo/vTriton: perfbound/calibration"
_DEVKIT = "cannmirror/asc-devkit: examples/01_simd_cpp_api/05_best_practices"
_PROFILE = "McZyWu/triton-ascend-visual-tutorial: public/profiling-data/mul-add-kernel-details.csv"
_AKG = "mindspore-ai/akg: akg_agents/benchmark/akg_kernels_bench/triton_ascend/docs"

# In cycles, unless a name or a comment says otherwise.
COSTS = {
    # The chip
    "cores": _known(48, _DEVKIT),
    "mhz": _known(1850, _DEVKIT),
    "memory_bytes_per_us": _known(1.49e6, _DEVKIT),
    # A task lasts 0.63 µs longer than its cores work with one core, and 1.65 µs longer with 40.
    "launch_us": _known(0.6, _VTRITON),
    "launch_us_per_core": _known(0.026, _PROFILE),
    # Measured for an addition; the harsh value is for an RMS norm.
    "block_start": Cost(1300, 1300, 3400, _VTRITON),
    # The scalar unit
    "scalar_integer": Cost(1, 0.5, 1.5, GUESS),
    "scalar_float": Cost(2.5, 1, 4, GUESS),
    "scalar_division": Cost(15, 5, 30, GUESS),
    "scalar_buffer_load": Cost(12, 3, 25, GUESS),
    "scalar_buffer_store": Cost(3, 1, 6, GUESS),
    "scalar_cache_hit": _known(4, GUESS),
    "scalar_global_store": _known(4, GUESS),  # into a line that the cache holds
    "scalar_cache_miss": _known(215, GUESS),
    # Between the pipes
    "flag": Cost(10, 0, 30, GUESS),
    "queue_depth": Cost(32, 128, 16, GUESS),  # instructions
    # Transfers. Each occupies its pipe for the longest of three times: the minimum, the time for
    # its bursts and the time for its bytes.
    "transfer": Cost(20.6, 10, 20.6, _DEVKIT),
    "burst": Cost(8, 2, 8, _DEVKIT),
    "load_bytes_per_cycle": Cost(67, 67, 40, f"{_DEVKIT}; the harsh one from {_AKG}"),
    "store_bytes_per_cycle": Cost(64, 64, 40, GUESS),
    "load_latency": _known(195, _MSKPP),
    "store_latency": _known(130, _MSKPP),
    "alignment_bytes": _known(32, GUESS),
    "misaligned_factor": _known(1.28, _DEVKIT),
    "atomic_factor": Cost(2, 1, 4, GUESS),
    "l2_miss": _known(235, _DEVKIT),
    "cold_share": Cost(0, 0, 1, GUESS),  # the share of a launch's first reads that miss the cache
    "lock": Cost(430, 215, 900, GUESS),  # to take a lock, and again to release it
    # Vector operations. Each kind, from instructions.py, has a time for a repeat of 256 bytes, and
    # a latency after its last repeat. The latencies are 2 to 3 under the source's head plus tail,
    # and the unary one is that of the binary: a measured chain of unary operations gives 19.
    "vector_issue": _known(1, GUESS),  # on the scalar unit, beside the library's instructions
    "vector_least": _known(3, _MSKPP),
    "unary_repeat": _known(1, _MSKPP),
    "unary_latency": _known(21, _PTO),
    "binary_repeat": Cost(2, 1, 2, _MSKPP),
    "binary_latency": _known(21, _PTO),
    "division_repeat": _known(4, _MSKPP),
    "division_latency": _known(28, _PTO),
    "transcendental_repeat": _known(2, _MSKPP),
    "transcendental_latency": _known(31, _PTO),
    "conversion_repeat": _known(1, _MSKPP),
    "conversion_latency": _known(29, GUESS),
    "comparison_repeat": Cost(2, 1, 2, _MSKPP),
    "comparison_latency": _known(33, GUESS),
    "scalar_comparison_repeat": _known(1, _MSKPP),
    "scalar_comparison_latency": _known(33, GUESS),
    "selection_repeat": Cost(2, 1, 2, _MSKPP),
    "selection_latency": _known(24, _PTO),
    "gather_repeat": _known(12, _MSKPP),
    "gather_latency": _known(21, GUESS),
    "reduction_repeat": Cost(7, 3, 7, f"{_PTO}; the kind one from {_MSKPP}"),
    "reduction_latency": _known(43, _PTO),
    "partial_reduction_repeat": _known(1, _MSKPP),
    "partial_reduction_latency": _known(33, GUESS),
    "compaction_repeat": _known(14, _MSKPP),
    "compaction_latency": _known(31, _PTO),
    "rearrangement_repeat": _known(2, GUESS),
    "rearrangement_latency": _known(31, GUESS),
    "sort_repeat": _known(16, _MSKPP),
    "sort_latency": _known(21, GUESS),
}


def as_variable(**changes: float) -> dict[str, str]:
    """Return the table as an environment variable. A change applies to all three sets of costs."""
    if unknown := changes.keys() - COSTS.keys():
        raise ValueError(f"there is no cost named {', '.join(sorted(unknown))}")
    for name, value in changes.items():
        is_a_divisor = name in ("cores", "mhz") or "bytes_per" in name
        if not 0 <= value < math.inf or (is_a_divisor and value == 0):
            least = "above" if is_a_divisor else "at least"
            raise ValueError(f"the cost {name} must be finite and {least} 0, got {value}")
    table = COSTS | {name: _known(float(value), "given") for name, value in changes.items()}
    rows = (f"{name} {cost.usual} {cost.kind} {cost.harsh}" for name, cost in table.items())
    return {"ASCEND_EMULATOR_COST_TABLE": " ".join(rows)}
