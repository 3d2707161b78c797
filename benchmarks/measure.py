"""Timing and peak memory of contenders that compute the same thing."""

import ctypes
import re
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import ascend_ops

Contender = Callable[[], Any]

OURS = "ascend_ops"
_SAMPLE_SECONDS = 0.02
_ROUNDS = 15
_FEWEST_ROUNDS = 3
_CONTENDER_SECONDS = 1.5
_SLOW_SECONDS = 0.25
_SPIN_SECONDS = 0.01  # how long a library's idle threads keep spinning


@dataclass
class Case:
    """A comparison. `peers` compute the same as `ours`. `yardsticks` only show what is possible."""

    operator: str
    name: str
    ours: Contender
    peers: dict[str, Contender]
    yardsticks: dict[str, Contender] = field(default_factory=dict)
    # How many times as fast we must be as a yardstick. The key "peer" means the fastest peer.
    targets: dict[str, float] = field(default_factory=dict)
    tolerance: float = 0.0
    # For a peer with slightly different rules, the share of its values that may differ from ours.
    may_differ: dict[str, float] = field(default_factory=dict)
    is_peer_racy: bool = False  # if so, its result is checked on one thread
    must_win: bool = True  # False if most of the time is in torch's own kernels
    allowance: float = 15e-6  # the seconds by which we may be slower, and still count as winning


@dataclass
class Timing:
    median: float
    spread: float  # the interquartile range, as a share of the median


def time_interleaved(contenders: dict[str, Contender]) -> dict[str, Timing]:
    """Returns seconds per call. Contenders take turns, so a change in load affects them all."""
    first = {name: _seconds_per_call(call, 1) for name, call in contenders.items()}
    samples: dict[str, list[float]] = {name: [] for name in contenders}
    for turn in range(_ROUNDS):
        for name, call in contenders.items():
            if turn >= _FEWEST_ROUNDS and sum(samples[name]) > _CONTENDER_SECONDS:
                continue
            time.sleep(_SPIN_SECONDS)
            if first[name] < _SLOW_SECONDS:
                call()  # wakes the threads, caches and free pages that idled in the others' turns
            repeats = max(1, min(2000, int(_SAMPLE_SECONDS / first[name])))
            samples[name].append(_seconds_per_call(call, repeats))
    return {name: _summary(seconds) for name, seconds in samples.items()}


def peak_bytes(call: Contender) -> int:
    """Returns the resident memory that one call adds, with its result. Needs Linux and glibc."""
    ascend_ops.empty_cache()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # resets the high-water mark
    before = _status_bytes("VmRSS")
    result = call()
    peak = _status_bytes("VmHWM")
    del result
    return peak - before


def _status_bytes(key: str) -> int:
    return 1024 * int(re.findall(rf"{key}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def _seconds_per_call(call: Contender, repeats: int) -> float:
    start = time.perf_counter()
    for _ in range(repeats):
        call()
    return (time.perf_counter() - start) / repeats


def _summary(seconds: list[float]) -> Timing:
    low, median, high = statistics.quantiles(seconds, method="inclusive")
    return Timing(median, (high - low) / median)
