"""Every row of the operator table, on every CPU kernel and on tensors without data."""

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv

import ascend_ops
from ascend_ops.testing import TABLE, verify_bad_call, verify_sample
from ascend_ops.testing.verify import run

SAMPLES = [(row, sample) for row in TABLE for sample in row.samples()]
BAD_CALLS = [(row, bad) for row in TABLE for bad in row.bad_calls()]
BAD_SHAPES = [(row, bad) for row, bad in BAD_CALLS if not bad.needs_data]


def test_every_public_operator_has_a_row():
    functions = {name for name in ascend_ops.__all__ if name.islower() and "patch" not in name}
    assert functions == {row.name for row in TABLE}


@pytest.mark.parametrize(("row", "sample"), SAMPLES, ids=repr)
def test_sample_matches_the_oracle(row, sample, cpu_kernel):
    verify_sample(row, sample)


@pytest.mark.parametrize(("row", "bad"), BAD_CALLS, ids=repr)
def test_bad_call_is_refused(row, bad, cpu_kernel):
    verify_bad_call(row, bad)


@pytest.mark.parametrize(("row", "bad"), BAD_SHAPES, ids=repr)
def test_bad_call_is_refused_alike_without_data(row, bad):
    with pytest.raises(bad.error) as real:
        run(row, bad.call)
    with pytest.raises(bad.error) as meta:
        run(row, bad.call.to("meta"))
    mode = FakeTensorMode(shape_env=ShapeEnv(), static_shapes=True)
    call = bad.call.map(mode.from_tensor)
    with mode, pytest.raises(bad.error) as fake:
        run(row, call)
    assert str(meta.value) == str(fake.value) == str(real.value)


@pytest.mark.parametrize("row", TABLE, ids=repr)
def test_inference_mode_gives_the_same(row):
    for sample in row.samples():
        expected = run(row, sample)
        with torch.inference_mode():
            call = sample.to("cpu")
            inside = run(row, call)
        for actual in (inside, run(row, call)):
            torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)
