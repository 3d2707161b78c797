"""Ordinary CPU tensors skip the dispatcher, and whoever is watching it still sees the call."""

import sys

import pytest
import torch
from support.documentation import output_of
from support.torchscript import HAS_TORCHSCRIPT
from torch._subclasses import FakeTensor, FakeTensorMode
from torch.autograd import forward_ad
from torch.overrides import TorchFunctionMode
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

import ascend_ops
from ascend_ops.library import Operator, private_speed, shortcut
from ascend_ops.testing import TABLE
from ascend_ops.var_mean import VAR_MEAN


@pytest.fixture(autouse=True)
def remembering_soon(monkeypatch):
    monkeypatch.setattr(shortcut, "_PATIENCE", 2)


@pytest.mark.parametrize("inference", [False, True])
def test_the_keys_of_ordinary_calls_are_those_of_this_torch(inference):
    with torch.inference_mode(inference):
        assert private_speed.are_plain_on_cpu([torch.ones(1)]) and private_speed.no_mode_is_on()
        assert not private_speed.are_plain_on_cpu([torch.ones(1, dtype=torch.cfloat).conj().imag])


@pytest.mark.parametrize("row", TABLE, ids=repr)
def test_modes_and_the_profiler_see_a_call_that_has_run_before(row):
    call, seen = next(iter(row.examples())), []

    def note(_, op, types, args=(), kwargs=None):
        seen.append(str(op))
        return op(*args, **kwargs or {})

    row.run(call), row.run(call)
    with torch.profiler.profile() as profile:
        row.run(call)
    assert any(event.name.startswith("ascend_ops::") for event in profile.events())
    for base, method in (TorchFunctionMode, "function"), (TorchDispatchMode, "dispatch"):
        seen.clear()
        with type("Watch", (base,), {f"__torch_{method}__": note})():
            row.run(call)
        assert any(name.startswith("ascend_ops") for name in seen) or (row.view and seen)


@pytest.mark.parametrize("row", TABLE, ids=repr)
def test_a_remembered_call_gives_what_the_dispatcher_does(row):
    call = next(iter(row.examples()))
    with torch.device("cpu"):  # a mode
        expected = row.run(call)
    for _ in range(3):
        assert_close(row.run(call), expected, rtol=0, atol=0, equal_nan=True, check_stride=True)


def _set_by_index(x):
    out = torch.empty_like(x)
    out[:] = 7
    return out


@pytest.mark.parametrize(
    ("name", "rule"), [("full", lambda x: x.new_full(x.shape, 7)), ("indexed", _set_by_index)]
)
def test_a_rule_that_sets_values_runs_at_every_call(name, rule):
    operator = Operator(f"shortcut::{name}(Tensor x) -> Tensor", rule, lambda x: x + 7)
    operator.cpu_kernel(lambda out, x: out.add_(x))
    for run in [operator.op, operator.fast_call] * 4:
        assert run(torch.ones(3)).tolist() == [8, 8, 8]


def test_a_remembered_call_still_follows_autocast_autograd_and_transforms():
    x, half = torch.ones(3, requires_grad=True), torch.ones(3).half()
    for _ in range(3):
        assert ascend_ops.complex(half, half).dtype == torch.complex32
        with torch.autocast("cpu"):
            assert ascend_ops.complex(half, half).dtype == torch.complex64
        with torch.no_grad():
            assert not ascend_ops.var_mean(x)[1].requires_grad
        assert ascend_ops.var_mean(x)[1].requires_grad
        assert ascend_ops.var_mean(x.detach())[1] == 1
        assert ascend_ops.var_mean(torch._neg_view(x.detach()))[1] == -1
        with forward_ad.dual_level():
            mean = ascend_ops.var_mean(forward_ad.make_dual(x.detach(), 2 * x.detach()))[1]
            assert forward_ad.unpack_dual(mean).tangent == 2
        if HAS_TORCHSCRIPT:
            assert torch.jit.trace(ascend_ops.var_mean, x.detach())(3 * x.detach())[1] == 3
        with FakeTensorMode(allow_non_fake_inputs=True):
            assert isinstance(ascend_ops.complex(half, half), FakeTensor)


def test_a_remembered_layout_serves_only_calls_of_its_kind():
    x = torch.arange(9.0).view(3, 3)
    for _ in range(3):
        for part in x, x.T, x.double(), x[:2]:
            z = ascend_ops.complex(part, part)
            assert z.stride() == part.stride() and torch.equal(z, torch.complex(part, part))
        with pytest.raises(TypeError, match="imag must be float32"):
            ascend_ops.complex(x, x.double())


def _rule(xs, scale):
    return [torch.empty_like(x, dtype=torch.result_type(x, scale)) for x in xs], xs[0].new_empty(())


def _reference(xs, scale, shift):
    return [x * scale + (0 if shift is None else shift) for x in xs], sum(x.sum() for x in xs)


SCALED = Operator(
    "shortcut::scaled(Tensor[] xs, Scalar scale=1, *, Tensor? shift=None) -> (Tensor[], Tensor)",
    _rule,
    _reference,
)


@SCALED.cpu_kernel
def _on_cpu(out, xs, scale, shift):
    with torch.no_grad():  # autograd cannot follow a real kernel
        SCALED.fill_from_reference(out, xs, scale, shift)


def test_tensors_in_lists_and_keywords_keep_their_gradients():
    for trained in [False, True] * 3:
        a, b, shift = torch.ones(2), torch.ones(3, requires_grad=trained), torch.ones(())
        for xs in [a, b], (a, b), torch.return_types.max((a, b)):
            assert SCALED.fast_call(xs, 2)[0][1].requires_grad == trained
        shifted = SCALED.fast_call([a], shift=shift.requires_grad_(trained))[0][0]
        assert shifted.requires_grad == trained and shifted.tolist() == [2, 2]


def test_lists_defaults_and_keywords_skip_the_dispatcher(monkeypatch):
    monkeypatch.setattr(SCALED, "op", None)
    a, b = torch.tensor([1, 2]), torch.tensor([3])
    xs = [a]
    for _ in range(3):
        assert_close(SCALED.fast_call([a, b]), ([a, b], torch.tensor(6)))
        assert_close(SCALED.fast_call([b, a], scale=2)[0], [2 * b, 2 * a])
        assert_close(SCALED.fast_call([b, a], scale=2.0)[0], [2.0 * b, 2.0 * a])
        assert_close(SCALED.fast_call(xs, shift=b[0])[0], [x + 3 for x in xs])
        assert type(SCALED.fast_call(xs)[0]) is list
        xs.append(b)


@SCALED.vmap
def _on_batches(size, batched, xs, scale, shift):
    scaled, _ = SCALED.fast_call(xs, scale, shift=shift)
    return scaled, sum(x.flatten(1).sum(1) for x in xs)


def test_a_gradient_and_vmap_skip_the_dispatcher(monkeypatch):
    monkeypatch.setattr(SCALED, "op", None)
    x = torch.tensor([[1.0, 2], [3, 4]], requires_grad=True)
    for _ in range(3):
        (scaled,), total = torch.vmap(lambda column: SCALED.fast_call([column], 3), 1)(x)
        assert scaled.tolist() == [[3, 9], [6, 12]] and total.tolist() == [4, 6]
        assert torch.autograd.grad(scaled.sum(), x)[0].tolist() == [[3, 3], [3, 3]]


def test_sizes_that_always_change_run_the_rule_once_and_fill_no_memory(monkeypatch):
    sizes = []
    rule = SCALED._shortcut._rule
    monkeypatch.setattr(
        SCALED._shortcut, "_rule", lambda *call: sizes.append(len(call[0][0])) or rule(*call)
    )
    for size in [*range(10, 400), 7, 7, 7, 7]:
        assert SCALED.fast_call([torch.ones(size)] * 2)[1] == 2 * size
    assert sizes == [*range(10, 400), 7, 7] and len(SCALED._shortcut._misses) < 200


def test_a_list_that_changes_in_place_is_checked_again():
    x, dims = torch.ones(2, 3, 4), [0]
    for mapped in lambda run: run, torch.vmap:
        dims[0] = 0
        for _ in range(3):
            mapped(lambda x: VAR_MEAN.fast_call(x, dims, 0.0, False))(x)
        dims[0] = -4 if mapped is not torch.vmap else -3
        with pytest.raises(IndexError, match=f"got {dims[0]}"):
            mapped(lambda x: VAR_MEAN.fast_call(x, dims, 0.0, False))(x)


def test_the_backward_has_a_list_as_it_was_at_the_call():
    x, dims = torch.ones(2, 4, requires_grad=True), [0]
    mean = VAR_MEAN.fast_call(x, dims, 0.0, True)[1]
    dims[0] = 1
    assert torch.autograd.grad(mean.sum(), x)[0].eq(1 / 2).all()


def test_vmap_checks_each_new_kind_of_sample():
    def suppress(boxes):
        return ascend_ops.padded_nms(boxes, boxes[..., 0], 0.5, 2)

    torch.vmap(suppress)(torch.ones(2, 3, 4))
    with pytest.raises(ValueError, match=r"boxes must have shape \[N, 4\], got \[4\]"):
        torch.vmap(suppress)(torch.ones(3, 4))  # as a whole, this would be one valid image


def test_a_call_inside_a_kernel_records_only_what_the_dispatcher_would():
    seen = []

    def kernel(x):
        with torch._C._AutoDispatchBelowAutograd():
            seen.append(ascend_ops.var_mean(x)[1].requires_grad)
        return ascend_ops.var_mean(x)[1]

    with torch.library._scoped_library("shortcut_outer", "DEF") as library:
        library.define("mean(Tensor x) -> Tensor")
        for key in "CompositeImplicitAutograd", "FuncTorchBatchedDecomposition":
            library.impl("mean", kernel, key)
        x = torch.ones(2, 4, requires_grad=True)
        for mean in [torch.ops.shortcut_outer.mean] * 3:
            assert torch.autograd.grad(mean(x), x)[0].eq(1 / 8).all()
            assert torch.autograd.grad(torch.vmap(mean)(x).sum(), x)[0].eq(1 / 4).all()
    assert seen == [False] * 6


@pytest.mark.parametrize(
    ("args", "kwargs"), [((1, None), {}), ((1,), {"scale": 2}), ((), {"other": 2})]
)
def test_a_call_that_does_not_fit_the_schema_is_refused(args, kwargs):
    SCALED.fast_call([torch.ones(1)])
    with pytest.raises(RuntimeError):
        SCALED.fast_call([torch.ones(1)], *args, **kwargs)


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested")
@pytest.mark.parametrize("layout", [torch.strided, torch.jagged], ids=str)
@pytest.mark.parametrize("row", TABLE, ids=repr)
def test_a_nested_tensor_after_a_dense_one_is_an_error(row, layout):
    nested = torch.nested.nested_tensor([torch.ones(2), torch.ones(3)], layout=layout)
    for call in row.examples():
        row.run(call)
        for given in call.tensors:
            tensors = [nested if tensor is given else tensor for tensor in call.tensors]
            with pytest.raises(TypeError, match=rf"{row.name}: .* dense tensor, got a nested one"):
                row.run(call.with_tensors(tensors))


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested", "ignore:Sparse .* beta")
def test_no_tensor_without_sizes_or_strides_reaches_a_guard():
    dense = torch.ones(2, 2)
    nested = torch.nested.nested_tensor([dense, dense[:1]])
    sparse = dense.to_sparse(), dense.to_sparse_csr(), dense.to_sparse_bsc(1)
    for odd in (
        nested,
        *sparse,
        *([dense.to_mkldnn()] if torch.backends.mkldnn.is_available() else []),
    ):
        SCALED.fast_call([dense], shift=dense), SCALED.fast_call([dense], shift=dense)
        for xs, shift in ([odd], dense), ([dense], odd):
            assert SCALED._shortcut.plan((xs, 1, shift)) is None
    assert ascend_ops.var_mean(dense)[1] == 1
    means = torch.vmap(lambda sample: ascend_ops.var_mean(sample, 0)[1])(nested)
    assert [mean.tolist() for mean in means.unbind()] == [[1, 1], [1, 1]]


WITHOUT_EACH_NAME = """
import os, torch
from torch._C._dynamo import eval_frame, guards

NAMES = [
    (guards, "TensorGuards"), (guards, "_empty_strided_cpu"),
    (eval_frame, "set_code_exec_strategy"), (eval_frame, "_FrameAction"),
    (torch._C, "_dispatch_keys"), (torch._C, "_dispatch_tls_local_include_set"),
    (torch._C, "_len_torch_dispatch_stack"), (torch._C.DispatchKeySet, "raw_repr"),
    (torch._C._autograd, "_profiler_enabled"), (torch.autograd.forward_ad, "_current_level"),
    (torch._C, "_dispatch_tls_is_dispatch_key_excluded"),
    (torch._C._functorch, "pop_dynamic_layer_stack"),
    (torch._C._functorch, "push_dynamic_layer_stack"),
]
import torch._dynamo  # torch's own code keeps what it has looked up
for owner, name in NAMES:
    if os.fork() == 0:
        kept = getattr(owner, name)
        delattr(owner, name)
        import ascend_ops
        setattr(owner, name, kept)
        from ascend_ops.library import shortcut
        assert (shortcut.speed is None) == (owner is not eval_frame), name
        x = torch.tensor([1.0, 3], requires_grad=True)
        for _ in range(20):
            assert ascend_ops.var_mean(ascend_ops.unsqueeze(x.detach(), 0))[0] == 2
            assert ascend_ops.reshape(x, (2, 1)).shape == (2, 1)
        assert torch.autograd.grad(ascend_ops.var_mean(x)[0], x)[0].tolist() == [-2, 2]
        assert torch.vmap(ascend_ops.var_mean)(x[None])[0] == 2
        os._exit(0)
    assert os.wait()[1] == 0, name
"""


def test_a_missing_private_name_only_turns_a_fast_path_off():
    output_of(sys.executable, "-c", WITHOUT_EACH_NAME)
