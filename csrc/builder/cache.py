"""A cache of build folders. Each is named by a hash of its inputs, and removed when unused."""

import contextlib
import hashlib
import os
import shutil
import tempfile
import time
import zlib
from collections.abc import Callable
from pathlib import Path

LIMIT_BYTES = 2 << 30
# A running program may still load from a folder, so a folder used this recently is kept.
GRACE_SECONDS = 24 * 3600

_MANIFEST = "manifest"


def cache_folder() -> Path:
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return home.absolute() / "ascend_ops"


def digest(*inputs: object) -> str:
    return hashlib.sha256(repr(inputs).encode()).hexdigest()[:20]


def cached(name: str, inputs: object, fill: Callable[[Path], object]) -> Path:
    """Return the folder that `fill` makes from `inputs`, calling `fill` unless it is cached intact.

    `inputs` is compared by its repr. If several processes ask at once, only one calls `fill`.
    """
    folder = cache_folder() / f"{name}-{digest(inputs)}"
    if not _is_whole(folder):
        from filelock import FileLock  # imports asyncio, which a cached start should not wait for

        folder.parent.mkdir(parents=True, exist_ok=True)
        # The kernel drops this lock when its holder dies, so a killed build blocks nobody.
        with FileLock(f"{folder}.lock"):
            if not _is_whole(folder):
                _make(folder, fill)
    with contextlib.suppress(OSError):  # the cache in a container image may be read-only
        os.utime(folder)
    return folder


def _make(folder: Path, fill: Callable[[Path], object]) -> None:
    # The compiler of a killed build may live on, so each attempt has a folder of its own.
    for remains in [folder, *folder.parent.glob(f"{folder.name}.partial-*")]:
        shutil.rmtree(remains, ignore_errors=True)
    with tempfile.TemporaryDirectory(prefix=f"{folder.name}.partial-", dir=folder.parent) as holder:
        attempt = Path(holder, "files")  # unlike `holder`, this folder is readable by other users
        attempt.mkdir()
        fill(attempt)
        lines = [f"{_checksum(path)} {path.name}\n" for path in attempt.iterdir()]
        (attempt / _MANIFEST).write_text("".join(lines) + "end")
        attempt.rename(folder)


def _is_whole(folder: Path) -> bool:
    try:
        *lines, last = (folder / _MANIFEST).read_text().split("\n")
        entries = (line.split(" ", 1) for line in lines)
        return last == "end" and all(_checksum(folder / name) == was for was, name in entries)
    except (OSError, ValueError):
        return False


def _checksum(path: Path) -> str:
    if path.is_dir():
        return "folder"
    checksum = 0
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            checksum = zlib.crc32(block, checksum)
    return str(checksum)


def prune() -> None:
    """Remove the least recently used folders until the cache is within its limit."""
    # If another process removes something meanwhile, the next build prunes instead.
    with contextlib.suppress(FileNotFoundError):
        total = 0
        uses = [(path.stat().st_mtime, path) for path in cache_folder().iterdir()]
        for used, path in sorted(uses, reverse=True):
            total += sum(file.stat().st_size for file in path.glob("*"))
            if time.time() - used < GRACE_SECONDS:
                continue
            if path.suffix == ".lock":
                path.unlink()
            elif total > LIMIT_BYTES or path.suffix.startswith(".partial-"):
                shutil.rmtree(path, ignore_errors=True)
