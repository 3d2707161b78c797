"""C++ sources, each read together with the headers of its own project."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ascend_builder.cache import digest

_INCLUDE = re.compile(rb'^[ \t]*#[ \t]*include[ \t]*["<]([^">\n]+)[">]', re.MULTILINE)
_SUFFIXES = (".cpp", ".cc", ".cxx")


@dataclass(frozen=True)
class Source:
    """A snapshot of a file. Its repr depends on its text and its headers, but not on its folder."""

    fingerprint: str
    path: Path = field(repr=False)
    roots: Sequence[Path] = field(repr=False)
    texts: dict[Path, bytes] = field(repr=False)

    @classmethod
    def read(cls, path: Path, roots: Sequence[Path] = ()) -> "Source":
        """Read a file and what it includes, at any depth, from beside itself or from `roots`."""
        path = Path(os.path.abspath(path))
        texts: dict[Path, bytes] = {}
        pending = [path]
        while pending:
            file = pending.pop()
            if file not in texts:
                texts[file] = file.read_bytes()
                for name in map(os.fsdecode, _INCLUDE.findall(texts[file])):
                    places = (Path(os.path.abspath(root / name)) for root in (file.parent, *roots))
                    pending += [place for place in places if place.is_file()][:1]
        return cls(digest(path.name, *texts.values()), path, roots, texts)

    @classmethod
    def joined(cls, sources: Sequence["Source"], root: Path, lines: Sequence[str] = ()) -> "Source":
        """Return a file in `root` that includes the sources, or that consists of `lines` if given.

        Every source costs the compiler seconds for the templates in its headers. Joined sources pay
        that cost once, but no two of them may define the same private name.
        """
        lines = lines or [source.inclusion(root) for source in sources]
        texts = {path: text for source in sources for path, text in source.texts.items()}
        path, text = root / "batch.cpp", "\n".join([*lines, ""]).encode()
        return cls(digest(text, sources), path, [root], texts | {path: text})

    def inclusion(self, root: Path) -> str:
        return f'#include "{self.path.relative_to(root)}"'


def read_sources(places: Iterable[Path], roots: Sequence[Path] = ()) -> list[Source]:
    """Read each of `places` that is a file, and all sources below each that is a folder."""
    paths: list[Path] = []
    for place in places:
        if place.is_dir():
            paths += sorted(path for path in place.rglob("[!.]*") if path.suffix in _SUFFIXES)
        else:
            paths.append(place)
    return [Source.read(path, roots) for path in dict.fromkeys(map(Path.resolve, paths))]
