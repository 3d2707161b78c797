"""Seeded random calls: each must give the reference's answer or a clean error.

`make sanitize` runs this on kernels built with AddressSanitizer and UBSan. A failure prints its
seed; `--first SEED --calls 1` repeats it.
"""

import argparse
import warnings
from collections import Counter
from functools import partial

import torch
from fuzzing.draw import Draw
from fuzzing.from_table import ADDING, EXAMPLES, names_of, public_call, varied_arguments

import ascend_ops
from ascend_ops.library.discovery import import_submodules
from ascend_ops.library.nested import map_tensors, tensors_in
from ascend_ops.library.operator import OPERATORS
from ascend_ops.testing import CPU_KERNELS, use_cpu_kernel
from ascend_ops.testing.table import is_inexact

CLEAN_ERRORS = (ValueError, TypeError, IndexError)
GENERATORS = {
    name: function
    for module in import_submodules("fuzzing.generators")
    for name, function in vars(module).items()
}
# From the dispatcher, so that an operator with neither an example nor a generator fails.
SCHEMAS = sorted(
    name.removeprefix("ascend_ops::")
    for name in torch._C._dispatch_get_all_op_names()
    if name.startswith("ascend_ops::")
)
KERNELS = {operator.name: operator for operator in OPERATORS.values() if operator._cpu_kernel}


def outcome(kernel, function, *args):
    with use_cpu_kernel(kernel):
        try:
            return function(*args)
        except CLEAN_ERRORS as error:
            return error


def assert_agree(op, actual, expected):
    if isinstance(actual, Exception) or isinstance(expected, Exception):
        assert type(actual) is type(expected), (actual, expected)
        return
    for result, wanted in zip(tensors_in([actual]), tensors_in([expected]), strict=True):
        tolerance = 0
        # Hundreds of gradients can meet in one pixel, and nearly cancel. Of an operator that no
        # row runs on the CPU, the table does not tell whether it adds.
        if op in ADDING or (op not in EXAMPLES and op.name().endswith("_backward")):
            exact = all(t.dtype == torch.float64 for t in tensors_in([actual]))
            tolerance = max(2 * _eps(result), 1e-9 if exact else 1e-4)
        torch.testing.assert_close(result, wanted, rtol=tolerance, atol=tolerance, equal_nan=True)


def _eps(tensor):
    return torch.finfo(tensor.dtype).eps if is_inexact(tensor) else 0


def call_kernel_directly(draw, operator, args, kernel):
    """Skips the shape rule, as a call to torch.ops.ascend_ops_cpu does."""
    out = outcome(kernel, operator.rule, *args)
    if isinstance(out, Exception):
        return out
    out = map_tensors(draw.scattered, out)
    arguments = [out, *args]
    spoil = draw.random() < 0.7
    if spoil:
        at = draw.randrange(len(arguments))
        arguments[at] = draw.spoiled(arguments[at])
    try:
        result = outcome(kernel, operator._cpu_kernel, *arguments)
        if beside := GENERATORS.get(f"beside_{operator.name}"):
            outcome(kernel, beside, *arguments[1:])
    except RuntimeError as error:  # torch refused the arguments before they reached C++
        return error
    if result is None and not spoil:
        assert_agree(operator.op, out, outcome("reference", operator.dispatch, *args))
    return result


def call_schema(op, args):
    return op(**dict(zip(names_of(op), args, strict=True)))


def run_one(seed):
    """Returns the operator's name and whether the call was answered."""
    draw = Draw(seed)
    torch.manual_seed(seed)
    name, kernel = draw.choice(SCHEMAS + sorted(KERNELS)), draw.choice(CPU_KERNELS[1:])
    op = getattr(torch.ops.ascend_ops, name).default
    if name in GENERATORS and (op not in EXAMPLES or draw.random() < 0.97):
        args = list(GENERATORS[name](draw))
    else:
        assert op in EXAMPLES, f"no example of the table runs {name}, and it has no generator"
        args = varied_arguments(draw, op)
    settle = GENERATORS.get(f"settle_{name}", lambda *args: args)
    args = list(settle(*args))
    if name in KERNELS and draw.random() < 0.25:
        return name, call_kernel_directly(draw, KERNELS[name], args, kernel) is None
    if draw.random() < 0.2:
        at = draw.randrange(len(args))
        args[at] = draw.spoiled(args[at])
        args = settle(*args)
    function = (draw.random() < 0.5 and public_call(op, args)) or partial(call_schema, op, args)
    tensors = tensors_in(args)
    before = [tensor.clone() for tensor in tensors]
    actual = outcome(kernel, function)
    assert_agree(op, actual, outcome("reference", function))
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
