"""Computes where the cells of a voxel grid begin, for devices whose division may be 1 ulp off.

Such a device finds the edge nearest to a point by a multiplication. It then compares the point with
that edge to choose the cell.
"""

import numpy as np

from ascend_ops.meta.voxelize import Grid

_INFINITY = 0x7F800000  # the bits of float32 infinity


def cell_edges(grid: Grid) -> list[np.ndarray]:
    """Returns the cell edges along z, y and x, each as [side + 1] float32.

    Edge k is the smallest coordinate whose cell index is k or more.
    """
    return list(map(_edges_along, *grid))[::-1]


@np.errstate(all="ignore")
def _edges_along(low: float, size: float, side: int) -> np.ndarray:
    def floats(ranks: np.ndarray) -> np.ndarray:
        return np.copysign(np.abs(ranks).astype(np.int32).view(np.float32), ranks, dtype=np.float32)

    cells = np.arange(side + 1, dtype=np.float32)
    below, above = np.full(side + 1, -_INFINITY), np.full(side + 1, _INFINITY)
    for _ in range(32):  # a bisection over all float32 values, ordered by their bits
        middle = (below + above) // 2
        reaches = (floats(middle) - np.float32(low)) / np.float32(size) >= cells
        below, above = np.where(reaches, below, middle), np.where(reaches, middle, above)
    return floats(above)
