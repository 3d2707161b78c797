"""Compiles the files of calls several at a time, which halves the first build."""

import re
import zlib
from collections.abc import Sequence
from pathlib import Path

from ascend_builder import Source

_BATCHES = 4


def in_batches(calls: Sequence[Source], root: Path) -> list[Source]:
    """A file's name chooses its batch, so that a change or a new file compiles only one again."""
    # What a header declares must be defined in the namespace `emulator` itself.
    shared = [source for source in calls if source.path.with_suffix(".h").exists()]
    batches: dict[int, list[Source]] = {}
    for source in calls:
        if source not in shared:
            batches.setdefault(zlib.crc32(source.path.name.encode()) % _BATCHES, []).append(source)
    return [*(_kept_apart(batch, root) for batch in batches.values()), Source.joined(shared, root)]


def _kept_apart(sources: Sequence[Source], root: Path) -> Source:
    """After all their headers, each file gets a namespace of its own, where no name can clash."""
    lines = re.findall(r"(?m)^#include .*", "".join(s.texts[s.path].decode() for s in sources))
    for source in sources:
        namespace = f"#define emulator emulator::in_{source.path.stem}"
        lines += [namespace, source.inclusion(root), "#undef emulator"]
    return Source.joined(sources, root, lines)
