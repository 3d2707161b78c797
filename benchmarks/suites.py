"""The sections of the benchmark. Each gathers its cases from the operators of the table."""

import importlib
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from detectors import detector_case
from measure import Case
from onnx_files import onnx_cases

from ascend_ops.testing import TABLE


def _gathered(section: str, *args: Any) -> Iterator[Case]:
    for file in dict.fromkeys(row.file for row in TABLE):
        if cases := getattr(importlib.import_module(f"cases.{file}"), section, None):
            yield from cases(*args)


def headline() -> Iterator[Case]:
    """Cases of real sizes, with targets."""
    return _gathered("headline")


def one_thread() -> Iterator[Case]:
    """The headline cases again, where the only target is never to be slower."""
    return (replace(case, targets={}, yardsticks={}) for case in headline())


def detector() -> Iterator[Case]:
    for model in ("fasterrcnn_mobilenet_v3_large_fpn", "maskrcnn_resnet50_fpn"):
        yield detector_case(model, training=False)
        yield detector_case(model, training=True)


def onnx() -> Iterator[Case]:
    return onnx_cases()


def tiny() -> Iterator[Case]:
    """The cost of a call."""
    return _gathered("tiny")


def cliffs() -> Iterator[Case]:
    """Ordinary input away from the headline cases, where a fast path could turn out slow."""
    return _gathered("cliffs")


def growth(factor: int) -> Iterator[Case]:
    """Cases too large for the caches, with `factor` times the work."""
    return _gathered("growth", factor)
