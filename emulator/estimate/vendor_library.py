"""Extracts single functions from the bitcode libraries that come with triton-ascend."""

import importlib.util
import re
import zipfile
from collections.abc import Iterable
from pathlib import Path

from ascend_builder import cached

_FILES = "bishengir/lib/meta_op.aiv.c220.O2.bc", "lib/libdevice.220.bc"
_SYMBOL = re.compile(r"@([\w.$]+)")
_ENTRY = re.compile(
    r"^(?:define [^@]*@([\w.$]+)\(.*\n(?:[^}].*\n)*\}|declare [^@]*@([\w.$]+).*|@([\w.$]+) = .*)\n",
    re.MULTILINE,
)
_PREAMBLE = re.compile(r"^(?:%|attributes|target datalayout).*\n", re.MULTILINE)
# Matches what only the chip's compiler understands, and references to parts that are left out.
_FOREIGN = re.compile(
    r',? ![\w.]+ !\d+|,? comdat(\([^)]*\))?|,? section "[^"]*"|^.*(llvm\.lifetime|scope\.decl).*\n',
    re.MULTILINE,
)


def bitcode_files() -> list[Path]:
    triton = importlib.util.find_spec("triton")
    assert triton and triton.origin
    return [Path(triton.origin).parent / "backends/ascend" / name for name in _FILES]


def identity(bitcode: Path) -> object:
    return bitcode.name, bitcode.stat().st_size, bitcode.stat().st_mtime


def extract(bitcode: Path, names: Iterable[str]) -> str:
    """Return a module with the named functions that the library has, and everything they use."""
    inputs = identity(bitcode), Path(__file__).read_bytes()
    folder = cached("vector-library", inputs, lambda to: _split(bitcode, to / "symbols.zip"))
    with zipfile.ZipFile(folder / "symbols.zip") as archive:
        known, wanted = set(archive.namelist()), set(names)
        parts: dict[str, str] = {}
        while missing := (wanted & known) - parts.keys():
            for name in sorted(missing):
                parts[name] = _FOREIGN.sub("", archive.read(name).decode())
                wanted.update(_SYMBOL.findall(parts[name]))
        preamble = re.sub(r' "[^"]*"(="[^"]*")?(?=.* \})', "", archive.read("-").decode())
    return preamble.replace("{ }", "{ nounwind }") + "".join(parts.values())


def _split(bitcode: Path, path: Path) -> None:
    """Split a library by symbol, once: parsing the larger one takes seconds and a gigabyte."""
    import llvmlite.binding as llvm

    text = str(llvm.parse_bitcode(bitcode.read_bytes()))
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("-", "".join(_PREAMBLE.findall(text)))
        for entry in _ENTRY.finditer(text):
            archive.writestr(entry[1] or entry[2] or entry[3], entry[0])
