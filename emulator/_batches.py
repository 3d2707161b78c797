"""Compiles the files of calls several at a time, which halves the first build.

Each source of libopapi costs the compiler seconds for ATen's templates, whatever else it holds.
"""

import re
import zlib
from collections.abc import Sequence
from pathlib import Path

from ascend_builder import Source
from ascend_builder.cache import digest

_BATCHES = 8


def in_batches(sources: Sequence[Source], root: Path) -> list[Source]:
    """A file's name chooses its batch, so that a change or a new file compiles only one again."""
    alone: list[Source] = []
    batches: dict[int, list[Source]] = {}
    for source in sources:
        # What a header declares must be defined in the namespace `emulator` itself.
        if source.path.parent.name == "calls" and not source.path.with_suffix(".h").exists():
            batches.setdefault(zlib.crc32(source.path.name.encode()) % _BATCHES, []).append(source)
        else:
            alone.append(source)
    return [*(_joined(batch, root) for batch in batches.values()), *alone]


def _joined(sources: Sequence[Source], root: Path) -> Source:
    """After all their headers, each file gets a namespace of its own, where no name can clash."""
    texts = {path: text for source in sources for path, text in source.texts.items()}
    lines = re.findall(r"(?m)^#include .*", "".join(texts[s.path].decode() for s in sources))
    for source in sources:
        lines += [
            f"#define emulator emulator::in_{source.path.stem}",
            f'#include "{source.path.relative_to(root)}"',
            "#undef emulator",
        ]
    path, text = root / "batch.cpp", "\n".join([*lines, ""]).encode()
    return Source(digest(text, sources), path, [root], texts | {path: text})
