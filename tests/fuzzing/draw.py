"""Random sizes, tensors and boxes, and ways to spoil an argument."""

import contextlib
import random
from math import inf, nan

import torch

from ascend_ops.meta.checks import FLOATS

EXTREMES = [nan, inf, -inf, 3e38, -3e38, 1e9, -1e9, 1e-40, -0.0, 2.0**31, -1.0, 0.5]


def true_result(given, forward):
    """Returns `given` with the forward's values, if they fit. No others define a backward."""
    with contextlib.suppress(ValueError, TypeError, IndexError, RuntimeError):  # spoiled arguments
        values = forward().view(given.shape)
        return (given.contiguous() if 0 in given.stride() else given).copy_(values)
    return given


class Draw(random.Random):
    def size(self, usual=9):
        return self.choice([0, 1, 1, 2, self.randint(15, 70), *[self.randint(2, usual)] * 9])

    def shape(self):
        shape = [self.size() for _ in range(self.choice([0, 1, 2, 2, 3, 4, 6]))]
        return shape if torch.Size(shape).numel() < 100_000 else shape[:2]

    def scattered(self, tensor):
        """The same values in a random layout: permuted, with gaps and an offset."""
        if self.random() < 0.3:
            return tensor
        strides, reach = [0] * tensor.dim(), 1
        for dim in self.sample(range(tensor.dim()), tensor.dim()):
            strides[dim] = reach * self.choice([1, 1, 1, 1, 2]) + self.choice([0, 0, 0, 0, 1])
            reach = strides[dim] * max(tensor.shape[dim], 1)
        offset = self.choice([0, 1, 3])
        # Not an element to spare, so that the sanitizer sees any overrun.
        last = sum(max(n - 1, 0) * stride for n, stride in zip(tensor.shape, strides, strict=True))
        return (
            tensor.new_zeros(offset + last + 1)
            .as_strided(tensor.shape, strides, offset)
            .copy_(tensor)
        )

    def sprinkled(self, tensor, values):
        if tensor.numel() and self.random() < 0.3:
            for _ in range(self.randint(1, 4)):
                tensor[tuple(map(self.randrange, tensor.shape))] = self.choice(values)
        return tensor

    def with_specials(self, tensor):
        return self.sprinkled(tensor, [nan, inf, -inf, -0.0])

    def values(self, shape, dtype=None):
        tensor = self.with_specials(torch.randn(shape))
        tensor = tensor.round() if self.random() < 0.2 else tensor
        tensor = self.scattered(tensor.to(dtype or self.choice(FLOATS)))
        if len(shape) and self.random() < 0.1:
            dim = self.randrange(len(shape))
            tensor = tensor.narrow(dim, 0, min(shape[dim], 1)).expand(shape)
        return tensor

    def corners(self, count, extent):
        low = (torch.rand(count, 2) * 1.3 - 0.3) * extent
        high = low + (torch.rand(count, 2) - 0.1) * extent * self.choice([0.2, 1, 1, 30])
        corners = torch.cat([low, high], 1)
        return self.sprinkled(corners.round() if self.random() < 0.3 else corners, EXTREMES)

    def pooling(self):
        size = [self.size(3) % 5, self.size(40), self.size(12), self.size(12)]
        scale = [self.choice([1.0, 0.5, 0.3, 4.0]) for _ in range(2)]
        count = self.size() % 24
        images = torch.randint(max(size[0], 1), (count, 1)).float()
        if self.random() < 0.1:
            self.sprinkled(images, [*EXTREMES, size[0]])
        boxes = torch.cat([images, self.corners(count, max(size[2:]) / scale[0])], 1)
        bins = [self.randint(1, self.choice([3, 3, 11])) for _ in range(2)]
        return size, self.scattered(boxes.to(self.choice([*FLOATS, torch.float32]))), bins, scale

    def sampling(self):
        return self.choice([-1, -1, 0, 1, 2, 3]), self.random() < 0.5

    def spoiled(self, value):
        """Something of the same kind, but probably wrong."""
        if isinstance(value, torch.Tensor):
            if self.random() < 0.3:
                return value.to(self.choice([*FLOATS, torch.int32, torch.int64, torch.bool]))
            resized = [max(n + self.choice([-1, 0, 0, 1]), 0) for n in value.shape]
            return self.values(self.choice([resized, resized, self.shape()])).to(value.dtype)
        if isinstance(value, (list, tuple)) and value:
            at = self.randrange(len(value))
            changed = self.choice([[], [value[at]] * 2, *[[self.spoiled(value[at])]] * 3])
            return [*value[:at], *changed, *value[at + 1 :]]
        if isinstance(value, float):
            return self.choice([*EXTREMES, 0.0])
        if type(value) is int:
            return self.choice([-1, 0, value + 1, -value - 2, -(2**63), -(2**31) - 1])
        return value
