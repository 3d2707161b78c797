"""What the fuzzer learns from the operator table."""

import contextlib
import functools
import inspect
from collections import defaultdict

from ascend_ops.library.operator import OPERATORS
from ascend_ops.testing import TABLE
from ascend_ops.testing.variants import dispatched, resized, sizes_in

# For each operator, the examples that run it, in forward or backward.
EXAMPLES = defaultdict(list)
_exact = set()
for _row in TABLE:
    for _example in _row.examples():
        for _op in dispatched(_row, _example):
            EXAMPLES[_op].append((_row, _example))
        if _row.exact:
            _exact.update(dispatched(_row, _example, backward=False))
ADDING = set(EXAMPLES) - _exact


def varied_arguments(draw, op):
    """What `op` gets from an example with other sizes, dtypes, layouts and special values."""
    row, call = draw.choice(EXAMPLES[op])
    dtype = draw.choice(_float_dtypes(row))
    variants = [lambda call, old=old: resized(call, old, draw.size()) for old in sizes_in(call)]
    variants.append(lambda call: call.map(lambda t: t.to(dtype) if t.is_floating_point() else t))
    recorded = dispatched(row, call)[op]
    for vary in draw.sample(variants, draw.randint(1, len(variants))):
        variant = vary(call)
        if sum(tensor.numel() for tensor in variant.tensors) < 100_000:
            with contextlib.suppress(ValueError, TypeError, IndexError, KeyError):
                recorded, call = dispatched(row, variant)[op], variant

    def roughened(tensor):
        tensor = tensor.detach().clone()
        return draw.scattered(draw.with_specials(tensor) if tensor.is_floating_point() else tensor)

    recorded = recorded.map(roughened)
    named = dict(zip(names_of(op), recorded.args, strict=False)) | recorded.kwargs
    return [named.get(argument.name, argument.default_value) for argument in op._schema.arguments]


@functools.cache
def _dtypes_by_row():
    return {row.name: [sample.tensors[0].dtype for sample in row.samples()] for row in TABLE}


def _float_dtypes(row):
    return [dtype for dtype in _dtypes_by_row()[row.name] if dtype.is_floating_point]


def names_of(op):
    return [argument.name for argument in op._schema.arguments]


def public_call(op, args):
    """The same call through a public function, if one has the schema's names; else None."""
    given = {name: arg for name, arg in zip(names_of(op), args, strict=True) if arg is not None}
    names = (
        OPERATORS[op.name()].known_as if op.name() in OPERATORS else [op.overloadpacket.__name__]
    )
    for row in TABLE:
        if row.name in names:
            with contextlib.suppress(TypeError):
                inspect.signature(row.function).bind(**given)
                return functools.partial(row.function, **given)
    return None
