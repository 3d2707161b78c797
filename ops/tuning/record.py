"""The record that `python -m ascend_ops tune` writes, and how calls use it to choose a route.

A record belongs to one chip and one set of software versions. Without a matching record, no fused
route is used by default.
"""

import functools
import hashlib
import importlib.metadata
import importlib.resources
import json
import os
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import ascend_ops
from ascend_ops.library import routes
from ascend_ops.library.chips import soc_name
from ascend_ops.library.operator import OPERATORS
from ascend_ops.library.signature import Call
from ascend_ops.tuning.kinds import Kind, kind_of

_PACKAGES = ("torch", "torch_npu", "triton-ascend")


@dataclass
class Findings:
    """What `tune` found for one operator."""

    verdicts: dict[Kind, bool] = field(default_factory=dict)  # whether the fused route was faster
    variants: set[str] = field(default_factory=set)  # launched in trials that had no failure
    wrong: set[str] = field(default_factory=set)  # the routes that are ruled out
    wrong_variants: set[str] = field(default_factory=set)  # launched in trials that went wrong

    def as_plain_data(self) -> list[list[Any]]:
        names = self.variants, self.wrong, self.wrong_variants
        return [list(self.verdicts.items()), *map(sorted, names)]

    @classmethod
    def from_plain_data(cls, verdicts: list[Any], *names: list[str]) -> "Findings":
        kinds = {Kind(dtype, tuple(a), tuple(b)): wins for (dtype, a, b), wins in verdicts}
        return cls(kinds, *map(set, names))


def favours_fused(operator: str, call: Call) -> bool:
    """Returns whether the fused route won the most similar trial of this operator and dtype."""
    return ever_favours_fused(operator) and _verdict(operator, kind_of(OPERATORS[operator], call))


def ever_favours_fused(operator: str) -> bool:
    found = load().get(operator)
    return found is not None and "fused" not in found.wrong and any(found.verdicts.values())


@functools.lru_cache(maxsize=1024)
def _verdict(operator: str, wanted: Kind) -> bool:
    verdicts = load()[operator].verdicts
    alike = [kind for kind in verdicts if kind.dtype == wanted.dtype]
    return bool(alike) and verdicts[min(alike, key=wanted.distance)]


def why_ruled_out(operator: str, route: str) -> str | None:
    found = load().get(operator)
    return (
        f"`tune` found it wrong here, as {path()} records"
        if found and route in found.wrong
        else None
    )


@functools.cache
def proven_variants(operator: str) -> set[str]:
    """Returns the kernel variants that passed the trials of this operator.

    Operators share kernels, so a variant that was wrong for any operator is excluded.
    """
    wrong = (found.wrong_variants for found in load().values())
    return load().get(operator, Findings()).variants.difference(*wrong)


@functools.cache
def load() -> dict[str, Findings]:
    """Returns the findings by operator, or {} if the record is missing, damaged or mismatched."""
    try:
        record = json.loads(path().read_bytes())
        if record["setup"] != setup() or record["digest"] != _digest(record["operators"]):
            return {}
        return {name: Findings.from_plain_data(*data) for name, data in record["operators"].items()}
    except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return {}


def save(findings: Mapping[str, Findings]) -> None:
    """Writes the findings to the record, and keeps the earlier findings for other operators."""
    reload()  # another process may have tuned other operators meanwhile
    entries = {name: found.as_plain_data() for name, found in {**load(), **findings}.items()}
    path().parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path().parent) as folder:  # for an atomic replacement
        draft = Path(folder, "record")
        draft.write_text(
            json.dumps({"setup": setup(), "digest": _digest(entries), "operators": entries})
        )
        draft.replace(path())
    reload()


def reload() -> None:
    for cached in (load, _verdict, proven_variants):
        cached.cache_clear()


def path() -> Path:
    """Returns the path of the record.

    Each set-up has its own file, since machines and environments may share a home directory.
    """
    home = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state")
    return home / "ascend_ops" / f"tuned-{_digest(setup())}.json"


@functools.cache
def setup() -> dict[str, object]:
    import torch_npu

    import ascend_emulator

    kernels = Path(str(importlib.resources.files("ascend_ops.npu.fused"))).rglob("*.py")
    return {
        "ascend_ops": ascend_ops.__version__,
        "chip": soc_name(),
        "emulated": ascend_emulator.is_active(),
        "CANN": torch_npu.npu.utils.get_cann_version(),
        **{
            name: next((d.version for d in importlib.metadata.distributions(name=name)), None)
            for name in _PACKAGES
        },
        "kernels": _digest([file.read_text() for file in sorted(kernels)]),
    }


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16]


routes.fused_proof = routes.Proof(favours_fused, ever_favours_fused)
routes.why_ruled_out = why_ruled_out
