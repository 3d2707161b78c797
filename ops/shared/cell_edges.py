"""Where the cells of a grid begin, for devices whose quotients may be a float off.

A product tells which edge is nearest a point, and a comparison on which side of it the point lies.
"""

import numpy as np

from ascend_ops.meta.voxelize import Grid

_INFINITY = 0x7F800000  # as bits


def cell_edges(grid: Grid) -> list[np.ndarray]:
    """For z, y and x, [side + 1] float32: the least coordinate whose cell is k or more."""
    return list(map(_edges_along, *grid))[::-1]


@np.errstate(all="ignore")
def _edges_along(low: float, size: float, side: int) -> np.ndarray:
    def floats(ranks: np.ndarray) -> np.ndarray:
        return np.copysign(np.abs(ranks).astype(np.int32).view(np.float32), ranks, dtype=np.float32)

    cells = np.arange(side + 1, dtype=np.float32)
    below, above = np.full(side + 1, -_INFINITY), np.full(side + 1, _INFINITY)
    for _ in range(32):  # a bisection over all floats, which their bits put in order
        middle = (below + above) // 2
        reaches = (floats(middle) - np.float32(low)) / np.float32(size) >= cells
        below, above = np.where(reaches, below, middle), np.where(reaches, middle, above)
    return floats(above)
