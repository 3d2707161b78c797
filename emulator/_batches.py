"""Compiles sources several at a time, which makes the first build more than twice as fast.

Each source costs the compiler seconds for the templates in its headers, whatever else it holds.
"""

import re
import zlib
from collections.abc import Sequence
from pathlib import Path

from ascend_builder import Source
from ascend_builder.cache import digest

_BATCHES = 4


def joined(sources: Sequence[Source], root: Path) -> Source:
    """As one source. So no two of them may define the same private name."""
    return _of_lines([_include(source, root) for source in sources], sources, root)


def in_batches(calls: Sequence[Source], root: Path) -> list[Source]:
    """A file's name chooses its batch, so that a change or a new file compiles only one again."""
    # What a header declares must be defined in the namespace `emulator` itself.
    shared = [source for source in calls if source.path.with_suffix(".h").exists()]
    batches: dict[int, list[Source]] = {}
    for source in calls:
        if source not in shared:
            batches.setdefault(zlib.crc32(source.path.name.encode()) % _BATCHES, []).append(source)
    return [*(_kept_apart(batch, root) for batch in batches.values()), joined(shared, root)]


def _kept_apart(sources: Sequence[Source], root: Path) -> Source:
    """After all their headers, each file gets a namespace of its own, where no name can clash."""
    lines = re.findall(r"(?m)^#include .*", "".join(s.texts[s.path].decode() for s in sources))
    for source in sources:
        namespace = f"#define emulator emulator::in_{source.path.stem}"
        lines += [namespace, _include(source, root), "#undef emulator"]
    return _of_lines(lines, sources, root)


def _include(source: Source, root: Path) -> str:
    return f'#include "{source.path.relative_to(root)}"'


def _of_lines(lines: list[str], sources: Sequence[Source], root: Path) -> Source:
    texts = {path: text for source in sources for path, text in source.texts.items()}
    path, text = root / "batch.cpp", "\n".join([*lines, ""]).encode()
    return Source(digest(text, sources), path, [root], texts | {path: text})
