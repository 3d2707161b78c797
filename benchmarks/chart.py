"""Draws the headline results: ours, the fastest peer and the memory limit, case by case."""

from dataclasses import dataclass
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure
from measure import OURS

LIMITS = ("sum", "copy")


@dataclass
class Result:
    label: str
    seconds: dict[str, float]
    peer: str


def draw(results: list[Result], path: Path) -> None:
    figure = Figure(figsize=(8.5, 1.2 + 0.27 * len(results)), layout="constrained")
    axes = figure.subplots()
    rows = range(len(results))
    ours = [result.seconds[OURS] * 1e3 for result in results]
    peers = [result.seconds[result.peer] * 1e3 for result in results]
    limits = [
        (result.seconds[name] * 1e3, row)
        for row, result in enumerate(results)
        for name in LIMITS
        if name in result.seconds
    ]
    axes.hlines(rows, ours, peers, color="0.85", zorder=1)
    axes.scatter(ours, rows, color="#c7000b", label=OURS, zorder=3)
    axes.scatter(peers, rows, color="0.4", label="the fastest peer")
    axes.scatter(
        [time for time, _ in limits],
        [row for _, row in limits],
        marker="|",
        s=140,
        color="#0072b2",
        label="torch moving as many bytes",
        zorder=4,
    )
    for row, result in enumerate(results):
        text = f"{peers[row] / ours[row]:.1f}x {result.peer}"
        place = max(ours[row], peers[row]), row
        axes.annotate(text, place, (8, 0), textcoords="offset points", va="center", fontsize=8)
    axes.set_yticks(rows, [result.label for result in results], fontsize=9)
    axes.set(xscale="log", xlabel="milliseconds per call on the CPU (less is better)")
    axes.set(xlim=(None, max(peers) * 12), ylim=(len(results) - 0.4, -0.6))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    path.parent.mkdir(parents=True, exist_ok=True)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": OURS}):
        figure.savefig(path, metadata={"Date": None})
