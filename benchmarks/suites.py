"""The sections of the benchmark. Each gathers its cases from the operators of the table."""

import importlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from call_costs import cost_cases
from detector_models import MODELS
from detectors import detector_case, static_cases
from interfaces import interface_cases
from measure import Case
from onnx_files import onnx_cases, suppression_cases

from ascend_ops.testing import TABLE

FILES = tuple(dict.fromkeys(row.file for row in TABLE))


def _gathered(section: str, files: Sequence[str], *args: Any) -> Iterator[Any]:
    for file in files:
        if cases := getattr(importlib.import_module(f"cases.{file}"), section, None):
            yield from cases(*args)


def headline(files: Sequence[str]) -> Iterator[Case]:
    """Cases of real sizes, with targets."""
    return _gathered("headline", files)


def one_thread(files: Sequence[str]) -> Iterator[Case]:
    """The headline cases again, where the only target is never to be slower."""
    return (replace(case, targets={}, yardsticks={}) for case in headline(files))


def detector(files: Sequence[str]) -> Iterator[Case]:
    for model in ("fasterrcnn_mobilenet_v3_large_fpn", "maskrcnn_resnet50_fpn"):
        yield detector_case(model, training=False)
        yield detector_case(model, training=True)
    yield from _gathered("detector", files)


def static(_files: Sequence[str]) -> Iterator[Case]:
    """static_detector, beside the model as it is and patched."""
    return (case for name in MODELS for case in static_cases(name))


def onnx(_files: Sequence[str]) -> Iterator[Case]:
    return onnx_cases()


def onnx_nms(_files: Sequence[str]) -> Iterator[Case]:
    return suppression_cases()


def calls(_files: Sequence[str]) -> Iterator[Case]:
    return cost_cases()


def tiny(files: Sequence[str]) -> Iterator[Case]:
    """The cost of a call."""
    return _gathered("tiny", files)


def cliffs(files: Sequence[str]) -> Iterator[Case]:
    """Ordinary input away from the headline cases, where a fast path could turn out slow."""
    return _gathered("cliffs", files)


def interfaces(files: Sequence[str], ways: Sequence[str]) -> Iterator[Case]:
    """Sizes that nothing was tuned to, through each way in which users call."""
    return (case for usage in _gathered("usages", files) for case in interface_cases(usage, ways))


def growth(files: Sequence[str], factor: int) -> Iterator[Case]:
    """Cases too large for the caches, with `factor` times the work."""
    return _gathered("growth", files, factor)
