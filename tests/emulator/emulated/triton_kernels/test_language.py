"""Triton's language gives torch's values on the CPU, without a race, and with an estimate."""

import os

import pytest
import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from triton.language.extra.cann import extension, libdevice

import ascend_emulator
from ascend_emulator.estimate import estimating

pytestmark = pytest.mark.machines(slow=["a2-races-queue0", "950-races", "a2-linalg"])

FLOATS = [torch.float32, torch.float16, torch.bfloat16]
HAS_FINAL_CODE = "950" not in torch.npu.get_device_name() and not os.getenv(
    "ASCEND_EMULATOR_KERNEL_STAGE"
)


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def check(kernel, grid, inputs, expected, *scalars, final=True, start=None, **tolerances):
    """Launch on the inputs, then one output for each of `expected`, then the scalars."""
    outputs = [torch.empty_like(each, device="npu").contiguous() for each in expected]
    for output in outputs if start is not None else []:
        output.copy_(torch.full(output.shape, start))
    with estimating(), ascend_emulator.record() as calls:
        kernel[grid](*(each.npu() for each in inputs), *outputs, *scalars)
    for index, (actual, wanted) in enumerate(zip(outputs, expected, strict=True)):
        torch.testing.assert_close(
            actual.cpu(), wanted, equal_nan=True, msg=f"output {index}: {{}}".format, **tolerances
        )
    [launch] = [call for call in calls if "kernel" in call]
    assert launch["stage"] == ("final" if final and HAS_FINAL_CODE else "linalg")
    assert ("estimated_us" in launch) == (launch["stage"] == "final"), launch["not_estimated"]


@triton.jit
def softmax(x, out, columns, BLOCK: tl.constexpr):
    index = tl.arange(0, BLOCK)
    where = tl.program_id(0) * columns + index
    row = tl.load(x + where, index < columns, -float("inf")).to(tl.float32)
    powers = tl.exp(row - tl.max(row, 0))
    tl.store(out + where, powers / tl.sum(powers, 0), index < columns)


@pytest.mark.parametrize("dtype", FLOATS)
def test_softmax_of_more_rows_than_cores(dtype):
    x = torch.randn(101, 37).to(dtype)
    check(softmax, (101,), [x], [x.softmax(1)], 37, 64)


@triton.jit
def store_rows(out, rows, N: tl.constexpr):
    for row in tl.static_range(len(rows)):
        tl.store(out + row * N + tl.arange(0, N), rows[row])


@triton.jit
def mathematics(x, out):
    a = tl.load(x + tl.arange(0, 32))
    b = a * 8 - 4
    store_rows(
        out,
        (
            tl.exp(b),
            tl.exp2(b),
            tl.log(a),
            tl.log2(a),
            tl.sin(b),
            tl.cos(b),
            tl.erf(b),
            tl.sqrt(a),
            tl.rsqrt(a),
            tl.sigmoid(b),
            tl.floor(b),
            tl.ceil(b),
            tl.abs(b),
            tl.fma(a, b, a),
            tl.clamp(b, -1.0, 2.0),
            b / a,
            tl.minimum(a, b),
            tl.where(b > a, a, -b),
        ),
        32,
    )


def test_mathematics():
    a = torch.rand(32)
    b = a * 8 - 4
    rows = [b.exp(), b.exp2(), a.log(), a.log2(), b.sin(), b.cos(), b.erf(), a.sqrt(), a.rsqrt()]
    rows += [b.sigmoid(), b.floor(), b.ceil(), b.abs(), a * b + a, b.clamp(-1, 2), b / a]
    check(mathematics, (1,), [a], [torch.stack([*rows, a.minimum(b), a.where(b > a, -b)])])


@triton.jit
def library(x, out):
    a = tl.load(x + tl.arange(0, 32))
    b = a * 8 - 4
    store_rows(
        out,
        (
            libdevice.tanh(b),
            libdevice.pow(a, b),
            libdevice.log1p(a),
            libdevice.atan2(a, b),
            libdevice.erfinv(a),
            libdevice.rint(b),
            libdevice.lgamma(a),
            libdevice.isnan(tl.sqrt(b)).to(tl.float32),
            libdevice.div_rn(b, a),
        ),
        32,
    )


def test_libdevice():
    a = torch.rand(32)
    b = a * 8 - 4
    rows = [b.tanh(), a**b, a.log1p(), a.atan2(b), a.erfinv(), b.round(), a.lgamma(), b < 0, b / a]
    check(library, (1,), [a], [torch.stack(rows)])


@triton.jit
def integers(x, y, out):
    a, b = tl.load(x + tl.arange(0, 32)), tl.load(y + tl.arange(0, 32))
    store_rows(
        out,
        (
            a + b,
            a * b,
            a // b,
            a % b,
            a & b,
            a | b,
            a ^ b,
            ~a,
            a >> 2,
            a << (b & 3),
            tl.abs(a),
            tl.maximum(a, b),
            tl.where(a < b, a, 7),
        ),
        32,
    )


@pytest.mark.parametrize("dtype", [torch.int8, torch.int32, torch.int64])
def test_integers(dtype):
    a, b = torch.randint(-99, 99, (32,), dtype=dtype), torch.randint(1, 99, (32,), dtype=dtype)
    rows = [a + b, a * b, a.div(b, rounding_mode="trunc"), a.fmod(b), a & b, a | b, a ^ b, ~a]
    rows += [a >> 2, a << (b & 3), a.abs(), a.maximum(b), a.where(a < b, 7)]
    check(integers, (1,), [a, b], [torch.stack(rows)])


@triton.jit
def conversions(x, whole, half, brain, toward_zero, bits, positive, high):
    i = tl.arange(0, 32)
    a = tl.load(x + i)
    tl.store(whole + i, a.to(tl.int32))
    tl.store(half + i, a.to(tl.float16))
    tl.store(brain + i, a.to(tl.bfloat16))
    tl.store(toward_zero + i, a.to(tl.float16, fp_downcast_rounding="rtz"))
    tl.store(bits + i, a.to(tl.int32, bitcast=True))
    tl.store(positive + i, a > 0)
    tl.store(high + i, (a.to(tl.uint32, bitcast=True) >> 20).to(tl.int32))


def test_conversions():
    x = torch.randn(32) * 100
    bits = x.view(torch.int32)
    toward_zero = (bits & -(2**13)).view(torch.float32).half()
    expected = [x.int(), x.half(), x.bfloat16(), toward_zero, bits, x > 0, bits >> 20 & 0xFFF]
    check(conversions, (1,), [x], expected, rtol=0, atol=0)


@triton.jit
def reductions(x, values, indices, AXIS: tl.constexpr):
    i = tl.arange(0, 16)
    block = tl.load(x + i[:, None] * 16 + i[None, :])
    best, place = tl.max(block, AXIS, return_indices=True)
    store_rows(values, (best, tl.min(block, AXIS), tl.sum(block, AXIS), tl.sum(block) + best), 16)
    store_rows(
        indices, (place, tl.argmin(block, AXIS), tl.xor_sum(block.to(tl.int32) & 1, AXIS)), 16
    )


@pytest.mark.parametrize("axis", [0, 1])
def test_reductions_take_the_first_of_ties(axis):
    x = torch.randint(9, (16, 16)).float()
    values = torch.stack([x.amax(axis), x.amin(axis), x.sum(axis), x.sum() + x.amax(axis)])
    indices = torch.stack([x.argmax(axis), x.argmin(axis), x.long().sum(axis) % 2]).int()
    check(reductions, (1,), [x], [values, indices], axis)


@triton.jit
def smaller_with_payload(key, payload, other_key, other_payload):
    first = (key < other_key) | ((key == other_key) & (payload < other_payload))
    return tl.where(first, key, other_key), tl.where(first, payload, other_payload)


@triton.jit
def least(x, payloads, keys_out, payloads_out):
    where = tl.arange(0, 8)[:, None] * 24 + tl.arange(0, 24)[None, :]
    key, payload = tl.reduce(
        (tl.load(x + where), tl.load(payloads + where)), 1, smaller_with_payload
    )
    tl.store(keys_out + tl.arange(0, 8), key)
    tl.store(payloads_out + tl.arange(0, 8), payload)


def test_a_reduction_of_ones_own():
    x, payloads = torch.randn(8, 24), torch.randperm(192).view(8, 24).int()
    check(least, (1,), [x, payloads], [x.amin(1), payloads[range(8), x.argmin(1)]])


@triton.jit
def larger(a, b):
    return tl.maximum(a, b)


@triton.jit
def scans(x, out, AXIS: tl.constexpr):
    where = tl.arange(0, 8)[:, None] * 16 + tl.arange(0, 16)[None, :]
    block = tl.load(x + where)
    tl.store(out + where, tl.cumsum(block, AXIS))
    tl.store(out + 128 + where, tl.cumprod(block, AXIS))
    tl.store(out + 256 + where, tl.cumsum(block, AXIS, reverse=True))
    tl.store(out + 384 + where, tl.associative_scan(block, AXIS, larger))


@pytest.mark.parametrize("axis", [0, 1])
def test_scans(axis):
    x = torch.randn(8, 16)
    rows = [
        x.cumsum(axis),
        x.cumprod(axis),
        x.flip(axis).cumsum(axis).flip(axis),
        x.cummax(axis)[0],
    ]
    check(scans, (1,), [x], [torch.stack(rows)], axis)


@triton.jit
def rearrangements(x, index, out):
    i = tl.arange(0, 32)
    a, order = tl.load(x + i), tl.load(index + i)
    transposed = tl.reshape(tl.trans(tl.reshape(a, (4, 8))), (32,))
    store_rows(
        out,
        (
            transposed,
            tl.flip(a, 0),
            tl.gather(a, order, 0),
            tl.load(x + order, order > 3, -1.0),
            tl.load(x + i // 2),
            extension.sort(a, descending=True),
            tl.histogram(order, 32),
        ),
        32,
    )


def test_rearrangements():
    a, order = torch.randn(32), torch.randint(32, (32,), dtype=torch.int32)
    rows = [a.view(4, 8).T.flatten(), a.flip(0), a[order], a[order].where(order > 3, -1)]
    rows += [a[:16].repeat_interleave(2), a.sort(descending=True)[0], order.bincount(minlength=32)]
    check(rearrangements, (1,), [a, order], [torch.stack(rows)])


@triton.jit
def swap_pairs(x, out):
    i = tl.arange(0, 32)
    even, odd = tl.split(tl.reshape(tl.load(x + i), (16, 2)))
    tl.store(out + i, tl.interleave(odd, even))


def test_split_and_join():
    x = torch.randn(32)
    check(swap_pairs, (1,), [x], [x.view(16, 2).flip(1).flatten()])


@triton.jit
def sort(x, out):
    tl.store(out + tl.arange(0, 8), tl.sort(tl.load(x + tl.arange(0, 8))))


def test_tritons_own_sort():
    x = torch.randn(8)
    check(sort, (1,), [x], [x.sort()[0]])


@triton.jit
def atomics(x, index, total, best, binned, scattered, tickets):
    i = tl.arange(0, 16)
    a, places = tl.load(x + tl.program_id(0) * 16 + i), tl.load(index + i)
    tl.atomic_add(total + i, a, i < 13)
    tl.atomic_max(best + i, a)
    tl.atomic_add(binned + places // 4, a, places > 1)
    if tl.program_id(0) == 0:
        tl.store(scattered + places, i)
    tl.atomic_add(tickets, 1)
    tl.atomic_or(tickets + 1, 1 << tl.program_id(0))
    tl.atomic_cas(tickets + 2, 0, 7)
    tl.atomic_xchg(tickets + 3, 9)


def test_atomics_and_scattering():
    x, places = torch.randn(5, 16), torch.randperm(16).int()
    total = x.sum(0).where(torch.arange(16) < 13, 0)
    binned = torch.zeros(4).index_add(0, places // 4, x.sum(0).where(places > 1, 0))
    expected = [
        total,
        x.amax(0).relu(),
        binned,
        places.argsort().int(),
        torch.tensor([5, 31, 7, 9]).int(),
    ]
    check(atomics, (5,), [x, places], expected, start=0)


@triton.jit
def pad_by_blocks(x, out, rows, columns):
    corner = tl.program_id(0) * 8, tl.program_id(1) * 16
    source = tl.make_block_ptr(x, (rows, columns), (columns, 1), corner, (8, 16), (1, 0))
    block = tl.load(tl.advance(source, (0, -3)), boundary_check=(0, 1), padding_option="zero")
    target = tl.make_block_ptr(out, (24, 40), (40, 1), corner, (8, 16), (1, 0))
    tl.store(target, block, boundary_check=(0, 1))


def test_block_pointers_on_a_grid_of_two_dimensions():
    x = torch.randn(19, 21)
    check(pad_by_blocks, (3, 3), [x], [F.pad(x, (3, 16, 0, 5))], 19, 21)


@triton.jit
def strided(x, out, count, step):
    i = tl.arange(0, 16)
    tl.store(out + 3 * i, tl.load(x + 2 + 5 * i, i < count, -1.0), i < 12)
    tl.store(out + 1 + step * i, tl.load(x + step * i, i < count, -2.0), i < 12)


def test_strides():
    x = torch.randn(50)
    columns = F.pad(x[2::5], (0, 2), value=-1), F.pad(x[:30:3], (0, 2), value=-2), torch.zeros(12)
    check(strided, (1,), [x], [torch.stack(columns, 1)], 10, 3, start=0)


@triton.jit(noinline=True)
def tripled(value):
    return 3 * value


@triton.jit
def pointers(x, y, out):
    i, row = tl.arange(0, 8), tl.program_id(0) + 2 * tl.program_id(2)
    source = (x if tl.program_id(0) == 0 else y).to(tl.pointer_type(tl.int32)) + i
    total = tl.zeros((8,), tl.float32)
    for _ in range(tl.program_id(2) + 1):
        total += tl.load(source).to(tl.float32, bitcast=True)
        source += 8
    tl.store(out + row * 8 + i, total + tripled(tl.num_programs(2)))


def test_pointers_that_are_chosen_cast_and_advanced():
    x, y = torch.randn(2, 3, 8)
    check(pointers, (2, 1, 3), [x, y], [torch.stack([x, y], 1).cumsum(0) + 9])


@triton.jit
def described(x, out):
    source = tl.make_tensor_descriptor(x, [10, 16], [16, 1], [8, 16])
    target = tl.make_tensor_descriptor(out, [10, 16], [16, 1], [8, 16])
    target.store([8 * tl.program_id(0), 0], source.load([8 * tl.program_id(0), 0]) + 1)


def test_tensor_descriptors():
    x = torch.randn(10, 16)
    check(described, (2,), [x], [x + 1])


@triton.jit
def ragged(x, ends, sums, steps):
    row, i = tl.program_id(0), tl.arange(0, 8)
    start, end = tl.load(ends + row), tl.load(ends + row + 1)
    if start == end:
        return
    a, b = tl.zeros((8,), tl.float32), tl.zeros((8,), tl.float32)
    for each in range(start, end):
        a, b = b + tl.load(x + each * 8 + i), a
    tl.store(sums + row * 8 + i, a - b)
    count = 0
    while end > 1:
        end = end // 2 if end % 2 == 0 else 3 * end + 1
        count += 1
    tl.store(steps + row, count)


def test_loops_and_branches_that_depend_on_data():
    x, ends = torch.randn(9, 8), torch.tensor([0, 3, 3, 7, 9]).int()
    alternating = x * torch.tensor([1, -1] * 5)[:9, None]
    sums = [part.sum(0) for part in alternating.split([3, 0, 4, 2])]
    check(ragged, (4,), [x, ends], [torch.stack(sums), torch.tensor([7, 0, 16, 19]).int()], start=0)


@triton.jit
def matmul(a, b, out, m, n, k, BLOCK: tl.constexpr):
    i = tl.arange(0, BLOCK)
    rows, columns = (tl.program_id(0) * BLOCK + i)[:, None], (tl.program_id(1) * BLOCK + i)[None, :]
    total = tl.zeros((BLOCK, BLOCK), tl.float32)
    for start in range(0, k, BLOCK):
        across, down = (start + i)[None, :], (start + i)[:, None]
        left = tl.load(a + rows * k + across, (rows < m) & (across < k), 0.0)
        right = tl.load(b + down * n + columns, (down < k) & (columns < n), 0.0)
        total += tl.dot(left, right)
    tl.store(out + rows * n + columns, tl.maximum(total, 0.0), (rows < m) & (columns < n))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_matmul(dtype):
    a, b = torch.randn(40, 70).to(dtype), torch.randn(70, 50).to(dtype)
    check(matmul, (2, 2), [a, b], [(a.float() @ b.float()).relu()], 40, 50, 70, 32, final=False)


@triton.jit
def batches(a, b, out):
    i = tl.arange(0, 32)
    where = tl.arange(0, 2)[:, None, None] * 1024 + i[None, :, None] * 32 + i[None, None, :]
    tl.store(out + where, tl.dot(tl.load(a + where), tl.load(b + where)))


def test_batches_of_integer_products():
    a, b = torch.randint(-99, 99, (2, 2, 32, 32), dtype=torch.int8)
    check(batches, (1,), [a, b], [a.int() @ b.int()], final=False)


@triton.jit
def attention(q, k, v, out, length):
    i = tl.arange(0, 16)
    tile = i[:, None] * 16 + i[None, :]
    queries = tl.load(q + tl.program_id(0) * 256 + tile)
    best, weight = tl.full((16,), -float("inf"), tl.float32), tl.zeros((16,), tl.float32)
    total = tl.zeros((16, 16), tl.float32)
    for start in range(0, length * 16, 256):
        scores = tl.dot(queries, tl.trans(tl.load(k + start + tile))) / 4
        new_best = tl.maximum(best, tl.max(scores, 1))
        powers, decay = tl.exp(scores - new_best[:, None]), tl.exp(best - new_best)
        total = total * decay[:, None] + tl.dot(powers, tl.load(v + start + tile))
        best, weight = new_best, weight * decay + tl.sum(powers, 1)
    tl.store(out + tl.program_id(0) * 256 + tile, total / weight[:, None])


def test_attention():
    q, k, v = torch.randn(3, 48, 16)
    check(attention, (3,), [q, k, v], [F.scaled_dot_product_attention(q, k, v)], 48, final=False)


@triton.jit
def philox(out):
    tl.store(out + tl.arange(0, 8), tl.randint(0, tl.arange(0, 8) * 0).to(tl.int32, bitcast=True))


def test_random_numbers_are_philoxs():
    # The first word of Random123's known answer for a key and counter of zeros.
    check(philox, (1,), [], [torch.full((8,), 0x6627E8D5, dtype=torch.int32)])
