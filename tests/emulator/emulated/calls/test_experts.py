"""The gating, routing and permuting of a mixture of experts, against loops over the tokens."""

import pytest
import torch
import torch.nn.functional as F
import torch_npu
from support.on_both import assert_same_with_gradients, normal

pytestmark = pytest.mark.machines("a2-queue0", slow=["950-queue1"])

CHOICES = torch.tensor([[3, 0], [1, 3], [0, 3], [3, 1], [0, 1]], dtype=torch.int32)
TOKENS = normal(5, 8)
# (expert, token, which of the token's choices), in the order of the sorted rows.
ROWS = sorted((e, t, c) for t, two in enumerate(CHOICES.tolist()) for c, e in enumerate(two))
ROW_TOKENS = [token for _, token, _ in ROWS]
PLACES = [
    ROWS.index((e, t, c)) for t, two in enumerate(CHOICES.tolist()) for c, e in enumerate(two)
]


def assert_equal(actual, expected):
    torch.testing.assert_close(actual.cpu(), torch.as_tensor(expected).to(actual.dtype))


def test_gating_by_softmax():
    x, finished = normal(4, 6), torch.tensor([False, True, False, False])
    best, experts = x.softmax(1).topk(2)
    experts[1] = 6

    first = torch_npu.npu_moe_gating_top_k_softmax(x.npu(), finished.npu(), 2)
    options = {"k": 2, "finished": finished.npu(), "output_softmax": True}
    second = torch_npu.npu_moe_gating_top_k_softmax_v2(x.npu(), **options)
    renormed = torch_npu.npu_moe_gating_top_k_softmax_v2(x.npu(), k=2, renorm=1)[0]

    expected = best, experts, [[0, 4], [1, 5], [2, 6], [3, 7]], best, experts, x.softmax(1)
    for actual, right in zip((*first, *second), expected, strict=True):
        assert_equal(actual, right)
    assert_equal(renormed, best / best.sum(1, keepdim=True))


@pytest.mark.parametrize(("by_best_two", "experts"), [(0, [0, 2]), (1, [5, 3])])
def test_gating_by_groups_whose_bias_only_chooses(by_best_two, experts):
    scores = torch.tensor([[0.9, 0.1, 0.2, 0.6, 0.3, 0.5]])
    options = {"bias": torch.tensor([0, 0, 0, 0, 0, 0.3]).npu(), "group_count": 2, "norm_type": 1}
    options |= {"group_select_mode": by_best_two, "routed_scaling_factor": 2.2, "out_flag": True}

    weights, chosen, all_scores = torch_npu.npu_moe_gating_top_k(scores.logit().npu(), 2, **options)

    assert chosen.tolist() == [experts]
    assert_equal(weights, 2 * scores[:, experts])
    assert_equal(all_scores, scores)


def test_gating_without_groups():
    options = {"norm_type": 1, "routed_scaling_factor": 3.0, "out_flag": True}
    assert_same_with_gradients(
        lambda x: torch_npu.npu_moe_gating_top_k(x, 3, **options)[0],
        lambda x: 3 * F.normalize(x.sigmoid().topk(3).values, p=1),
        [normal(4, 8)],
    )
    weights = torch_npu.npu_moe_gating_top_k(normal(4, 8).npu(), 3)[0]
    assert_equal(weights, normal(4, 8).softmax(1).topk(3).values)


def routed(**options):
    options = {"expert_num": 4, "expert_tokens_num_flag": True} | options
    return torch_npu.npu_moe_init_routing_v2(TOKENS.npu(), CHOICES.npu(), **options)


@pytest.mark.filterwarnings("ignore:.*deprecated")
def test_the_first_routing_call():
    choices = torch.arange(10, dtype=torch.int32).view(2, 5).T.contiguous().npu()
    rows, places, experts = torch_npu.npu_moe_init_routing(TOKENS.npu(), choices, CHOICES.npu(), 4)

    assert_equal(rows, TOKENS[ROW_TOKENS[:8]])
    assert places.tolist() == PLACES[::2] + PLACES[1::2]
    assert experts.tolist() == [expert for expert, _, _ in ROWS]
    assert torch_npu.npu_moe_compute_expert_tokens(experts, 5).tolist() == [3, 6, 6, 10, 10]


@pytest.mark.parametrize(
    ("kind", "census"),
    [(0, [3, 6, 6, 10]), (1, [3, 3, 0, 4]), (2, [[0, 3], [1, 3], [3, 4], [0, 0]])],
)
def test_routing(kind, census):
    rows, places, counted, scales = routed(expert_tokens_num_type=kind, scale=normal(5).npu())

    assert_equal(rows, TOKENS[ROW_TOKENS])
    assert_equal(scales, normal(5)[ROW_TOKENS])
    assert (places.tolist(), counted.tolist()) == (PLACES, census)


def test_routing_to_some_of_the_experts():
    rows, places, ends, _ = routed(active_expert_range=[1, 3])
    sources = routed(active_expert_range=[1, 3], row_idx_type=1)[1]

    assert_equal(rows[:3], TOKENS[[1, 3, 4]])
    assert places.tolist() == [-1, -1, 0, -1, -1, -1, -1, 1, -1, 2]
    assert (ends.tolist(), sources[:3].tolist()) == ([3, 3], [2, 7, 9])


def test_routing_with_a_capacity_drops_and_pads():
    rows, places, counts, _ = routed(drop_pad_mode=1, expert_capacity=2, expert_tokens_num_type=1)

    assert_equal(rows, F.pad(TOKENS, (0, 0, 0, 1))[torch.tensor([[0, 2], [1, 3], [5, 5], [0, 1]])])
    assert (places.tolist(), counts.tolist()) == ([6, 0, 2, 7, 1, -1, -1, 3, -1, -1], [3, 3, 0, 4])


def test_routing_quantizes():
    smooth = normal(4, 8)
    static = routed(quant_mode=0, scale=torch.tensor([9.0]).npu(), offset=torch.ones(1).npu())[0]
    dynamic, _, _, scales = routed(quant_mode=1, scale=smooth.npu())

    assert_equal(static, (TOKENS[ROW_TOKENS] * 9 + 1).round())
    smoothed = torch.stack([TOKENS[token] * smooth[expert] for expert, token, _ in ROWS])
    assert_equal(scales, smoothed.abs().amax(1) / 127)
    assert_equal(dynamic, (smoothed / scales.cpu()[:, None]).round())


@pytest.mark.parametrize("mode", range(4))
def test_finalize_routing(mode):
    rows, skip, bias, weights = normal(10, 8), TOKENS, normal(4, 8), normal(5, 2)
    places = torch.tensor(PLACES, dtype=torch.int32).view(5, 2)
    if mode % 2:
        places[3, 1] = -1
    expected = 3 * skip
    for token, choice in torch.ones(5, 2).nonzero():
        row = rows[places[token, choice]] * (places[token, choice] >= 0)
        expected[token] += weights[token, choice] * (row + bias[CHOICES[token, choice]])

    rows = rows.view(2, 5, 8) if mode % 2 else rows
    inputs = rows, skip, 2 * skip, bias, weights, (places.T if mode < 2 else places).flatten()
    out = torch_npu.npu_moe_finalize_routing(*(x.npu() for x in inputs), CHOICES.npu(), mode)

    assert_equal(out, expected)


def expert_work(rows):
    """Differs by row, so that a wrong order shows."""
    return rows * torch.arange(1, len(rows) + 1).to(rows)[:, None] / 8


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("kept", [10, 7])
def test_permute_and_unpermute(kept, dtype):
    def theirs(tokens, probs):
        rows, places = torch_npu.npu_moe_token_permute(tokens, CHOICES.npu(), kept)
        return torch_npu.npu_moe_token_unpermute(expert_work(rows), places, probs)

    def formula(tokens, probs):
        out = torch.zeros_like(tokens)
        for row, (_, token, choice) in zip(
            expert_work(tokens[ROW_TOKENS[:kept]]), ROWS, strict=False
        ):
            out[token] += row * probs[token, choice]
        return out

    assert_same_with_gradients(theirs, formula, [TOKENS, normal(5, 2)], dtype)


def test_unpermute_without_probs_undoes_permute():
    def there_and_back(tokens):
        permuted = torch_npu.npu_moe_token_permute(tokens, CHOICES[:, 0].long().npu())
        return torch_npu.npu_moe_token_unpermute(*permuted)

    assert_same_with_gradients(there_and_back, lambda tokens: tokens * 1, [TOKENS])


@pytest.mark.parametrize("padded", [False, True])
def test_permute_and_unpermute_with_a_routing_map(padded):
    routing_map = F.one_hot(CHOICES.long()).any(1)
    pairs = [(expert, token) for expert, token, _ in ROWS]
    if padded:  # Expert 2 has no token, and gets the first two as padding.
        pairs = [(0, 0), (0, 2), (1, 1), (1, 3), (2, 0), (2, 1), (3, 0), (3, 1)]

    def theirs(tokens, probs):
        options = {"probs": probs, "drop_and_pad": padded, "routing_map": routing_map.npu()}
        rows, row_probs, places = torch_npu.npu_moe_token_permute_with_routing_map(
            tokens, num_out_tokens=len(pairs), **options
        )
        rows = expert_work(rows) + row_probs[:, None]
        return torch_npu.npu_moe_token_unpermute_with_routing_map(rows, places, [5, 8], **options)

    def formula(tokens, probs):
        out = torch.zeros_like(tokens)
        rows = expert_work(tokens[[token for _, token in pairs]])
        for row, (expert, token) in zip(rows, pairs, strict=True):
            out[token] += (row + probs[token, expert]) * probs[token, expert]
        return out

    assert_same_with_gradients(theirs, formula, [TOKENS, normal(5, 4)])
