"""Treats an operator as a function of two numbers, to check derivatives by finite differences.

The inputs move in a random plane through an example, and the outputs are reduced to two random
sums, one of them of squares. A few calls then reveal a wrong entry of any derivative, on any device
and in float32. Only the operator runs on the device.
"""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ascend_ops.testing.compare import as_real, to_numpy
from ascend_ops.testing.table import Call, Device, Row, normal
from ascend_ops.testing.verify import arrays_in

_STEP = 1e-4
_TOLERANCES = {torch.float32: 2e-5, torch.float64: 1e-6}


class Plane:
    """Call a plane on `origin`, and compare with `value`, `jacobian` or `hessians`.

    Args:
        moved: which of the call's tensors move. The rest are constants.
        watched: which outputs enter the sums. The rest get no gradient.
    """

    def __init__(
        self, row: Row, call: Call, device: Device, moved: Sequence[int], watched: Sequence[int]
    ) -> None:
        self._row, self._call, self._device = row, call, device
        outputs = row.run(call)
        self._directions = {
            place: [_direction(call.tensors[place], 10 + 2 * place + axis) for axis in (0, 1)]
            for place in moved
        }
        dtype = call.tensors[moved[0]].dtype.to_real()
        self._weights = {
            place: normal(*as_real(outputs[place]).shape, dtype=dtype, seed=100 + place)
            for place in watched
        }
        self._tolerance = _TOLERANCES[dtype]
        origin, (self.value, self.jacobian, self.hessians, self._size) = self._smooth_point()
        self.origin = torch.tensor(origin, dtype=dtype)

    def __call__(self, point: Tensor) -> Tensor:
        moved = _moved(self._call.tensors, self._directions, point)
        outputs = self._row.run(self._call.with_tensors(t.to(self._device) for t in moved))
        watched = {place: as_real(outputs[place]).cpu() for place in self._weights}
        return torch.stack(_sums(watched, self._weights))

    def verify(self, what: str, actual: Tensor, expected: np.ndarray) -> None:
        got = to_numpy(actual)
        if got.shape != expected.shape or not self._agree(got, expected, self._size):
            raise AssertionError(
                f"{what}, by tensors {list(self._directions)} of outputs {list(self._weights)}, "
                f"gives {got.tolist()}, but the oracle's differences give {expected.tolist()}"
            )

    def _agree(self, actual: np.ndarray, expected: np.ndarray, size: float) -> bool:
        return bool(abs(actual - expected).max() <= self._tolerance * (abs(expected).max() + size))

    def _smooth_point(self) -> tuple[np.ndarray, tuple[Any, ...]]:
        """Returns a point where the oracle is smooth, and the finite differences there.

        Across a kink, such as a tie for a maximum, the differences change with the step size.
        """
        for attempt in range(8):
            origin = np.array([1, -0.5]) * attempt / 128
            fine, coarse = (self._differences(origin, step) for step in (_STEP, 2 * _STEP))
            if self._agree(fine[2], coarse[2], fine[3]):
                return origin, fine
        raise AssertionError("the oracle is not smooth near this example, or not float64")

    def _differences(self, origin: np.ndarray, step: float) -> tuple[Any, ...]:
        """Returns the sums, their first and second derivatives, and the size of their terms."""
        tensors = [_widened(tensor) for tensor in self._call.tensors]
        directions = {i: list(map(_widened, axes)) for i, axes in self._directions.items()}
        weights = {i: _widened(weights) for i, weights in self._weights.items()}
        at = {}
        for offset in itertools.product((-1, 1, 0), repeat=2):
            point = origin + step * np.array(offset)
            call = self._call.with_tensors(map(np.asarray, _moved(tensors, directions, point)))
            results = arrays_in(self._row.oracle(*call.args, **call.kwargs)[0])
            outputs = {i: as_real(torch.from_numpy(np.array(results[i]))).numpy() for i in weights}
            at[offset] = np.array(_sums(outputs, weights))
        size = sum(_sums(*({i: abs(each[i]) for i in weights} for each in (outputs, weights))))
        first = np.stack([at[1, 0] - at[-1, 0], at[0, 1] - at[0, -1]], -1) / (2 * step)
        mixed = (at[1, 1] - at[1, -1] - at[-1, 1] + at[-1, -1]) / 4
        second = [
            [at[1, 0] - 2 * at[0, 0] + at[-1, 0], mixed],
            [mixed, at[0, 1] - 2 * at[0, 0] + at[0, -1]],
        ]
        return at[0, 0], first, np.moveaxis(np.array(second), -1, 0) / step**2, size


# `_moved` and `_sums` take either tensors or arrays.


def _moved(tensors: Sequence[Any], directions: dict[int, list[Any]], point: Any) -> list[Any]:
    moved = list(tensors)
    for place, (first, second) in directions.items():
        moved[place] = tensors[place] + point[0] * first + point[1] * second
    return moved


def _sums(outputs: dict[int, Any], weights: dict[int, Any]) -> list[Any]:
    # With squares, even a linear operator's backward is differentiated again.
    weighted = {i: outputs[i] * weights[i] for i in weights}
    return [
        sum(weighted[i].sum() for i in weights),
        sum((weighted[i] * outputs[i]).sum() for i in weights),
    ]


def _direction(tensor: Tensor, seed: int) -> Tensor:
    """Returns a random direction of the tensor's scale.

    It has the tensor's layout, so that the sum of the two keeps that layout.
    """
    size = float(tensor.abs().mean()) or 1.0
    pairs = normal(*tensor.shape, 2, dtype=torch.float64, seed=seed) * size
    values = torch.view_as_complex(pairs) if tensor.is_complex() else pairs[..., 0]
    return torch.empty_like(tensor).copy_(values)


def _widened(tensor: Tensor) -> np.ndarray:
    array = to_numpy(tensor)
    return array.astype(np.promote_types(array.dtype, float)) if array.dtype.kind in "fc" else array
