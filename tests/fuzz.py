"""Seeded random calls: each must give the reference's answer or a clean error.

`make sanitize` runs this on kernels built with AddressSanitizer and UBSan. A failure prints its
seed; `--first SEED --calls 1` repeats it.
"""

import argparse
import random
import warnings
from collections import Counter
from math import inf, nan

import torch

import ascend_ops
from ascend_ops.complex import COMPLEX
from ascend_ops.meta.checks import FLOATS
from ascend_ops.nms import NMS
from ascend_ops.roi_align import ROI_ALIGN, ROI_ALIGN_BACKWARD
from ascend_ops.roi_pool import ROI_POOL, ROI_POOL_BACKWARD, ROI_POOL_WITH_ARGMAX, bin_spans
from ascend_ops.testing import CPU_KERNELS, use_cpu_kernel
from ascend_ops.var_mean import VAR_MEAN

OPS = torch.ops.ascend_ops
CLEAN_ERRORS = (ValueError, TypeError, IndexError)
EXTREMES = [nan, inf, -inf, 3e38, -3e38, 1e9, -1e9, 1e-40, -0.0, 2.0**31, -1.0, 0.5]


class Generator(random.Random):
    """Valid arguments for each schema in torch.ops.ascend_ops, and ways to spoil them."""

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

    def values(self, shape, dtype=None):
        tensor = self.sprinkled(torch.randn(shape), [nan, inf, -inf, -0.0])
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

    def roi_pool(self):
        size, *rest = self.pooling()
        return self.values(size), *rest

    roi_pool_with_argmax = roi_pool

    def roi_align(self):
        return *self.roi_pool(), *self.sampling()

    def roi_pool_backward(self):
        size, boxes, bins, _ = self.pooling()
        shape, cells = [len(boxes), size[1], *bins], size[2] * size[3]
        argmax = self.sprinkled(torch.randint(-1, cells, shape).int(), [-2, cells, 2**31 - 1, -1])
        return self.values(shape), boxes, self.scattered(argmax), size, self.random() < 0.5

    def roi_align_backward(self):
        size, boxes, bins, scale = self.pooling()
        grad = self.values([len(boxes), size[1], *bins])
        return grad, boxes, size, self.random() < 0.5, scale, *self.sampling()

    def var_mean(self):
        shape = self.shape()
        dims = self.sample(range(len(shape)), self.randint(0, len(shape)))
        dims = [dim - self.choice([0, len(shape)]) for dim in dims]
        return self.values(shape), dims, self.choice([0.0, 1.0, 2.5]), self.random() < 0.5

    def complex(self):
        shape, dtype = self.shape(), self.choice([torch.float16, torch.float32, torch.float64])
        parts = [[self.choice([n, n, n, 1]) for n in shape[self.choice([0, 0, 1]) :]] for _ in "ri"]
        return tuple(self.values(part, dtype) for part in parts)

    def nms(self):
        count = self.choice([self.size(), self.size(), self.size(600)])
        boxes = self.scattered(self.corners(count, 20).to(self.choice(FLOATS)))
        idxs = self.choice([None, self.scattered(torch.randint(-2, 3, (count,)))])
        return boxes, self.values([count]), idxs, self.choice([0.0, 0.1, 0.5, 0.7, 1.0, -1.0])

    def unsqueeze(self):
        shape, count = self.shape(), self.randint(0, 3)
        return self.values(shape), self.sample(range(len(shape) + count), count)

    def reshape(self):
        shape = self.shape()
        sizes = [self.choice([n, n, n, n, -1, 0]) for n in self.sample(shape, len(shape))]
        return self.values(shape), sizes, self.random() < 0.5

    def resolve_shape(self):
        input, sizes, allowzero = self.reshape()
        return self.scattered(torch.tensor(sizes, dtype=torch.int64)), list(input.shape), allowzero

    def dense_copy(self):
        return (self.values(self.shape()),)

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


PUBLIC = {
    "unsqueeze": ascend_ops.unsqueeze,
    "reshape": lambda x, shape, allowzero: ascend_ops.reshape(x, shape, allowzero=allowzero),
    "complex": ascend_ops.complex,
    "var_mean": lambda x, dim, c, keep: ascend_ops.var_mean(x, dim, correction=c, keepdim=keep),
    "roi_pool": ascend_ops.roi_pool,
    "roi_align": ascend_ops.roi_align,
    "nms": lambda b, s, idxs, t: (
        ascend_ops.nms(b, s, t) if idxs is None else ascend_ops.batched_nms(b, s, idxs, t)
    ),
}
KERNELS = {
    operator.name: operator
    for operator in (
        *(COMPLEX, VAR_MEAN, NMS, ROI_ALIGN, ROI_ALIGN_BACKWARD),
        *(ROI_POOL, ROI_POOL_WITH_ARGMAX, ROI_POOL_BACKWARD),
    )
}
# From the dispatcher, so that a new operator without a generator fails.
SCHEMAS = sorted(
    name.removeprefix("ascend_ops::")
    for name in torch._C._dispatch_get_all_op_names()
    if name.startswith("ascend_ops::")
)
ADDING = ("var_mean", "roi_align", "roi_align_backward", "roi_pool_backward")


def outcome(kernel, function, *args):
    with use_cpu_kernel(kernel):
        try:
            return function(*args)
        except CLEAN_ERRORS as error:
            return error


def assert_agree(name, actual, expected):
    if isinstance(actual, Exception) or isinstance(expected, Exception):
        assert type(actual) is type(expected), (actual, expected)
        return
    first = actual if isinstance(actual, torch.Tensor) else actual[0]
    if name not in ADDING:
        tolerance = 0
    else:  # hundreds of gradients can meet in one cell, and nearly cancel
        tolerance = max(
            2 * torch.finfo(first.dtype).eps, 1e-4 if first.dtype != torch.float64 else 1e-9
        )
    torch.testing.assert_close(actual, expected, rtol=tolerance, atol=tolerance, equal_nan=True)


def call_kernel_directly(draw, operator, args, kernel):
    """Skips the shape rule, as a call to torch.ops.ascend_ops_cpu does."""
    out = outcome(kernel, operator.rule, *args)
    if isinstance(out, Exception):
        return out
    out = draw.scattered(out) if isinstance(out, torch.Tensor) else tuple(map(draw.scattered, out))
    arguments = [out, *args]
    spoil = draw.random() < 0.7
    if spoil:
        at = draw.randrange(len(arguments))
        arguments[at] = draw.spoiled(arguments[at])
    try:
        result = outcome(kernel, operator._cpu_kernel, *arguments)
        if operator is ROI_POOL:
            outcome(kernel, bin_spans, arguments[2], arguments[1].shape, *arguments[3:])
    except RuntimeError as error:  # torch refused the arguments before they reached C++
        return error
    if result is None and not spoil:
        assert_agree(operator.name, out, outcome("reference", operator.op, *args))
    return result


def run_one(seed):
    """Returns the operator's name and whether the call was answered."""
    draw = Generator(seed)
    torch.manual_seed(seed)
    name, kernel = draw.choice(SCHEMAS + list(KERNELS)), draw.choice(CPU_KERNELS[1:])
    args = list(getattr(draw, name)())
    if name in KERNELS and draw.random() < 0.25:
        return name, call_kernel_directly(draw, KERNELS[name], args, kernel) is None
    if draw.random() < 0.2:
        at = draw.randrange(len(args))
        args[at] = draw.spoiled(args[at])
    function = PUBLIC[name] if name in PUBLIC and draw.random() < 0.5 else getattr(OPS, name)
    tensors = [arg for arg in args if isinstance(arg, torch.Tensor)]
    before = [tensor.clone() for tensor in tensors]
    actual = outcome(kernel, function, *args)
    assert_agree(name, actual, outcome("reference", function, *args))
    torch.testing.assert_close(tensors, before, rtol=0, atol=0, equal_nan=True)
    return name, not isinstance(actual, Exception)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=2000)
    parser.add_argument("--first", type=int, default=0)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    tally = Counter()
    for seed in range(options.first, options.first + options.calls):
        try:
            tally[run_one(seed)] += 1
        except Exception:
            print(f"seed {seed} failed")
            raise
    print(f"{options.calls} calls on {ascend_ops._C.__file__}")
    for name in SCHEMAS:
        print(f"  {name:<22}{tally[name, True]:>6} answered {tally[name, False]:>6} refused")


if __name__ == "__main__":
    main()
