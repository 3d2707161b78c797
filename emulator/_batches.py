"""Compiles the sources of aclnn calls in batches, which halves the time of the first build."""

import re
import zlib
from collections.abc import Sequence
from pathlib import Path

from ascend_builder import Source

_BATCHES = 4


def in_batches(calls: Sequence[Source], root: Path) -> list[Source]:
    """Joins the sources into batches by file name, so a changed or new file rebuilds one batch."""
    # What a header declares must be defined in the namespace `emulator` itself.
    shared = [source for source in calls if source.path.with_suffix(".h").exists()]
    batches: dict[int, list[Source]] = {}
    for source in calls:
        if source not in shared:
            batches.setdefault(zlib.crc32(source.path.name.encode()) % _BATCHES, []).append(source)
    return [*(_kept_apart(batch, root) for batch in batches.values()), Source.joined(shared, root)]


def _kept_apart(sources: Sequence[Source], root: Path) -> Source:
    """Joins the sources after all their headers, each in its own namespace so no names clash."""
    lines = re.findall(r"(?m)^#include .*", "".join(s.texts[s.path].decode() for s in sources))
    for source in sources:
        namespace = f"#define emulator emulator::in_{source.path.stem}"
        lines += [namespace, source.inclusion(root), "#undef emulator"]
    return Source.joined(sources, root, lines)
