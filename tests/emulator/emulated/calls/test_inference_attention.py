"""`npu_fused_infer_attention_score` against PyTorch's attention on the CPU."""

import itertools

import pytest
import torch
import torch.nn.functional as F
import torch_npu
from support.on_both import normal

pytestmark = pytest.mark.machines("a2-queue0", slow=["950-queue1"])

HEADS, KEY_HEADS, DEPTH, SCALE = 4, 2, 128, 0.1
LAYOUTS = {
    "BNSD": lambda x: x,
    "BSND": lambda x: x.transpose(1, 2),
    "BSH": lambda x: x.transpose(1, 2).flatten(2),
}


@pytest.fixture(scope="module")
def triangle():
    return torch.ones(2048, 2048, dtype=torch.bool).triu(1).npu()


def inputs(rows, columns):
    keys = normal(2, KEY_HEADS, columns, DEPTH)
    return normal(2, HEADS, rows, DEPTH).half(), keys.half(), keys.cos().half()


def theirs(*tensors, **options):
    options = {"num_heads": HEADS, "num_key_value_heads": KEY_HEADS, "scale": SCALE} | options
    tensors = [tensor.contiguous().npu() for tensor in tensors]
    return [x.cpu() for x in torch_npu.npu_fused_infer_attention_score(*tensors, **options)]


def attention(*tensors, seen=None):
    tensors = [tensor.float() for tensor in tensors]
    return F.scaled_dot_product_attention(*tensors, seen, scale=SCALE, enable_gqa=True)


def assert_near(actual, expected):
    torch.testing.assert_close(actual.float(), expected, rtol=2e-3, atol=2e-3)


@pytest.mark.parametrize("layout", [*LAYOUTS, "BNSD_BSND"])
def test_layouts_with_a_mask_and_a_bias(layout):
    q, k, v = inputs(3, 5)
    hidden, bias = (normal(2, 1, 3, 5) > 0) & (torch.arange(5) > 0), normal(1, HEADS, 3, 5).half()
    options = {"atten_mask": hidden.npu(), "pse_shift": bias.npu(), "softmax_lse_flag": True}
    names = layout.split("_")

    out, log_sums = theirs(*map(LAYOUTS[names[0]], (q, k, v)), input_layout=layout, **options)

    added = bias.float().masked_fill(hidden, -torch.inf)
    assert_near(out, LAYOUTS[names[-1]](attention(q, k, v, seen=added)))
    scores = q.float() @ k.float().repeat_interleave(2, 1).mT * SCALE + added
    assert_near(log_sums, scores.logsumexp(3, keepdim=True))


@pytest.mark.parametrize(
    ("mode", "sees"),
    [
        (2, lambda row, column, extra: column <= row),
        (3, lambda row, column, extra: column <= row + extra),
        (4, lambda row, column, extra: row + extra - 2 <= column <= row + extra + 1),
    ],
)
def test_sparse_modes_follow_each_sequences_lengths(triangle, mode, sees):
    q, k, v = inputs(4, 7)
    options = {"actual_seq_lengths": [4, 2], "actual_seq_lengths_kv": [7, 3], "pre_tokens": 2}
    options |= {"next_tokens": 1, "sparse_mode": mode, "atten_mask": triangle}

    out, _ = theirs(q, k, v, input_layout="BNSD", **options)

    for i, (rows, columns) in enumerate([(4, 7), (2, 3)]):
        seen = torch.tensor(
            [[sees(r, c, columns - rows) for c in range(columns)] for r in range(rows)]
        )
        expected = attention(q[i, :, :rows], k[i, :, :columns], v[i, :, :columns], seen=seen)
        assert_near(out[i, :, :rows], expected)
    assert not out[1, :, 2:].any()


PAGES = torch.tensor([[3, 0], [2, -1]], dtype=torch.int32)
LENGTHS = [130, 9]


def paged(x):
    cache = torch.full((4, KEY_HEADS, 128, DEPTH), torch.nan).half()
    cache[3], cache[0, :, :2], cache[2, :, :9] = x[0, :, :128], x[0, :, 128:], x[1, :, :9]
    return cache


@pytest.mark.parametrize("cache_layout", ["BSH", "BNSD"])
def test_decoding_from_a_paged_cache(cache_layout):
    q, k, v = inputs(1, 130)
    caches = [LAYOUTS[cache_layout](paged(x)) for x in (k, v)]
    options = {"block_table": PAGES.npu(), "block_size": 128, "actual_seq_lengths_kv": LENGTHS}

    out, _ = theirs(q, *caches, input_layout="BNSD", **options)

    for i, length in enumerate(LENGTHS):
        assert_near(out[i], attention(q[i], k[i, :, :length], v[i, :, :length]))


@pytest.mark.parametrize("is_paged", [False, True])
def test_packed_sequences_continue_their_cache(triangle, is_paged):
    def packed(x, lengths):
        return torch.cat([x[i, :, :n] for i, n in enumerate(lengths)], 1).transpose(0, 1)

    q, k, v = inputs(3, 130)
    options = {"actual_seq_lengths": [3, 5], "sparse_mode": 3, "atten_mask": triangle}
    if is_paged:
        caches = [LAYOUTS["BSH"](paged(x)) for x in (k, v)]
        options |= {"block_table": PAGES.npu(), "block_size": 128, "actual_seq_lengths_kv": LENGTHS}
    else:
        caches = [packed(x, LENGTHS) for x in (k, v)]
        options |= {"actual_seq_lengths_kv": list(itertools.accumulate(LENGTHS))}

    out, _ = theirs(packed(q, [3, 2]), *caches, input_layout="TND", **options)

    for i, (actual, length) in enumerate(zip(out.split([3, 2]), LENGTHS, strict=True)):
        rows = len(actual)
        seen = torch.ones(rows, length, dtype=torch.bool).tril(length - rows)
        expected = attention(q[i, :, :rows], k[i, :, :length], v[i, :, :length], seen=seen)
        assert_near(actual.transpose(0, 1), expected)


def test_latent_attention_adds_the_rotary_parts_scores():
    q, k, v = inputs(3, 5)
    q_rope, k_rope = q[..., :64].sin(), k[..., :64].sin()

    out, _ = theirs(q, k, v, input_layout="BNSD", query_rope=q_rope.npu(), key_rope=k_rope.npu())

    assert_near(out, attention(torch.cat([q, q_rope], 3), torch.cat([k, k_rope], 3), v))


def test_a_sink_takes_a_share_of_each_row():
    q, k, v = (x[0] for x in inputs(3, 5))
    sink = normal(HEADS).half()
    options = {"num_query_heads": HEADS, "num_key_value_heads": KEY_HEADS, "softmax_scale": SCALE}
    options |= {"actual_seq_qlen": [3], "actual_seq_kvlen": [5], "learnable_sink": sink.npu()}

    packed = [x.transpose(0, 1).contiguous().npu() for x in (q, k, v)]
    out, _ = torch_npu.npu_fused_infer_attention_score_v2(*packed, input_layout="TND", **options)

    added = F.pad(sink.float().view(HEADS, 1, 1), (5, 0))
    expected = attention(q, F.pad(k, (0, 0, 0, 1)), F.pad(v, (0, 0, 0, 1)), seen=added)
    assert_near(out.cpu().transpose(0, 1), expected)
