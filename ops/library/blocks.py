"""Keeps the memory of large CPU results, so that a later result need not fault it in again.

malloc gives such a block back to the system, which clears every page before its next use. That can
take longer than the kernel that fills it. Smaller blocks it keeps, but hands out by turns, so that
none is in the cache.
"""

import sys
import threading

from torch import Tensor, UntypedStorage

from ascend_ops.library import private

SMALLEST = 4 << 20
MOST_KEPT = 256 << 20


class _Block:
    def __init__(self, storage: UntypedStorage) -> None:
        self.storage, self.size = storage, storage.nbytes()

    def holders(self) -> tuple[int, int]:
        return private.users_of(self.storage), sys.getrefcount(self.storage)

    def is_free(self) -> bool:
        """Nobody holds it, and nobody has resized it, shared it or lent it to NumPy."""
        return (
            self.holders() == _NO_HOLDERS
            and self.storage.nbytes() == self.size
            and self.storage.resizable()
            and not self.storage.is_shared()
        )


_NO_HOLDERS = _Block(UntypedStorage(device="cpu")).holders()
_blocks: list[_Block] = []  # the last one used comes last
_lock = threading.Lock()


def reuse_memory(result: Tensor) -> None:
    """Moves a dense result, whose kernel has yet to write all of it, into a free block."""
    size = result.nbytes
    # Not waiting also keeps a child that was forked meanwhile from waiting for ever.
    if not SMALLEST <= size <= MOST_KEPT or not _lock.acquire(blocking=False):
        return
    try:
        # A larger block would carry the rest of an earlier result into what torch.save writes.
        block = next((b for b in reversed(_blocks) if b.size == size and b.is_free()), None)
        if block:
            _blocks.remove(block)
            with private.without_versions():
                result.set_(block.storage, 0, result.shape, result.stride())
        _blocks.append(block or _Block(result.untyped_storage()))
        while sum(kept.size for kept in _blocks) > MOST_KEPT:
            del _blocks[0]
    finally:
        _lock.release()


def empty_cache() -> None:
    """Lets go of the memory that is kept from large CPU results: at most 256 MiB."""
    with _lock:
        _blocks.clear()
