"""Adds up the events of a run, in total and by line. The result is `--report-file`'s JSON."""

import json
import linecache
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from ascend_emulator._costs import Counts, is_launch

Event = dict[str, Any]
# A line's file and number, and those of its caller. A number is 0 if there is no such line.
Place = tuple[str, int, str, int]

_NOWHERE: Place = ("", 0, "", 0)


@dataclass
class _Tally:
    counts: Counts = field(default_factory=Counts)
    backward_launches: int = 0
    causes: Counter[tuple[str, str | None]] = field(default_factory=Counter)
    names: defaultdict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))

    def add(self, event: Event) -> None:
        self.counts.add(event)
        if "wait" in event:
            self.causes[event.get("cause", "unknown"), event.get("operator")] += 1
        elif "fallback" in event:
            self.names["fallback_operators"][event["call"]] += 1
        elif "status" in event:
            self.names["failed_calls"][event["call"].removesuffix("GetWorkspaceSize")] += 1
        elif is_launch(event):
            self.backward_launches += event["backward"]
            self.names["calls"][event.get("kernel") or event["call"]] += 1
            if "ai_cpu" in event:
                self.names["ai_cpu_calls"][event["call"]] += 1

    def as_json(self) -> dict[str, Any]:
        return {
            **asdict(self.counts),
            "backward_launches": self.backward_launches,
            "wait_causes": [
                {"cause": cause, "operator": operator, "count": count}
                for (cause, operator), count in self.causes.most_common()
            ],
            **{
                kind: dict(self.names[kind].most_common())
                for kind in ("fallback_operators", "ai_cpu_calls", "failed_calls", "calls")
            },
        }


@dataclass
class _Peak:
    in_tensors: int = 0
    reserved: int = 0
    place: Place = _NOWHERE


def summarize(files: Iterable[Path]) -> dict[str, Any]:
    """Return the report. Each file holds the events of one process, and is named by its number."""
    totals = _Tally()
    lines: defaultdict[Place, _Tally] = defaultdict(_Tally)
    processes = []
    for file in sorted(files, key=lambda file: int(file.stem)):
        rank, counts = None, Counts()
        peaks: defaultdict[int, _Peak] = defaultdict(_Peak)
        for event, place in _events(file):
            if "rank" in event:
                rank = event["rank"]
            elif "in_use" in event:
                peak = peaks[event["device"]]
                peak.reserved = max(peak.reserved, event["in_use"])
            elif "in_tensors" in event:
                peak = peaks[event["device"]]
                peak.in_tensors, peak.place = event["in_tensors"], place
            # torch_npu waits once more as the process ends, which no line has asked for.
            elif place != _NOWHERE or "wait" not in event or "operator" in event:
                counts.add(event)
                totals.add(event)
                lines[place].add(event)
        memory = [
            {"device": device, "in_tensors": peak.in_tensors, "reserved": peak.reserved}
            | _place_as_json(peak.place)
            for device, peak in sorted(peaks.items())
        ]
        processes.append({"pid": int(file.stem), "rank": rank, **asdict(counts), "peaks": memory})
    return {
        "totals": totals.as_json(),
        "processes": processes,
        "lines": [
            _place_as_json(place) | tally.as_json()
            for place, tally in sorted(lines.items())
            if tally.counts != Counts() or tally.names
        ],
    }


def _events(file: Path) -> Iterator[tuple[Event, Place]]:
    origins: dict[int | None, tuple[Place, bool]] = {None: (_NOWHERE, False)}
    with file.open(encoding="utf-8", errors="surrogateescape") as texts:
        for text in texts:
            if not text.endswith("\n"):  # The disk was full, or the process is still writing.
                return
            event = json.loads(text)
            if source := event.get("source"):
                place = source["file"], source["line"], source["caller_file"], source["caller_line"]
                origins[event["origin"]] = place, source["backward"]
            place, event["backward"] = origins[event.get("origin")]
            yield event, place


def _place_as_json(place: Place) -> dict[str, Any]:
    caller = _line_as_json(*place[2:]) if place[3] else None
    return _line_as_json(*place[:2]) | {"caller": caller}


def _line_as_json(file: str, line: int) -> dict[str, Any]:
    return {
        "file": file or None,
        "line": line or None,
        "source": linecache.getline(file, line).strip(),
    }
