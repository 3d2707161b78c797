// Sorting tokens by their experts, and merging the experts' results. Each token has k choices, and
// each choice becomes one row of the sorted tokens.
#include <ATen/ops/arange.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/searchsorted.h>
#include <ATen/ops/stack.h>

#include "aclnn/calls/quantization.h"

namespace emulator {
namespace {

constexpr Allowed kTokens = kCoreFloats.Rank(2), kPlaces = kI32.Rank(1),
                  kWeights = kCoreFloats.Rank(2).Optional(), kMap = (kBool | kI8).Rank(2);

// Returns the stable sort order. For a permutation, that is its inverse.
Tensor Order(const Tensor& keys) { return keys.flatten().argsort(/*stable=*/true, 0); }

Tensor Rows(const Tensor& table, const Tensor& places) {
  return table.index_select(0, places.flatten());
}

// A dropped choice has the index -1, or the index after the last row.
Tensor RowsOrZeros(const Tensor& table, const Tensor& places) {
  const int64_t count = table.size(0);
  return Rows(at::constant_pad_nd(Widened(table), {0, 0, 0, 1}),
              places.masked_fill(places == -1, count).clamp_max(count));
}

// Returns the sum of the rows that go to each index.
Tensor Summed(const Tensor& rows, const Tensor& places, int64_t count) {
  return rows.new_zeros({count, rows.size(1)}, at::kFloat).index_add_(0, places, Widened(rows));
}

void CheckChoices(bool padded, int64_t k) {
  RequireArgument(!padded, "paddedMode is true");
  RequireArgument(k > 0 && (k <= 512 || CurrentChip() == Chip::k950), "a token has ", k,
                  " experts");
}

enum Quantization { kUnquantized = -1, kStatic, kDynamic };
enum Census { kEnds, kCounts, kExpertsAndCounts };

void StoreCensus(const Tensor& out, int64_t census, const Tensor& counts, int64_t first_expert) {
  if (census != kExpertsAndCounts) return Store(out, census == kEnds ? counts.cumsum(0) : counts);
  // A pair of zeros ends the list, and the rest is left as it was.
  const Tensor used = counts.nonzero().flatten();
  Store(out.narrow(0, 0, used.numel()), at::stack({used + first_expert, Rows(counts, used)}, 1));
  out.slice(0, used.numel(), used.numel() + 1).zero_();
}

// The token and the expert of each sorted row, for calls with a routing map. If `padded`, all
// experts have the same number of rows, and `places` holds the token of each row. Otherwise
// `places` holds the row of each choice.
struct Assignment {
  Assignment(const Tensor& places, const Tensor& map, bool padded, int64_t token_count,
             int64_t expert_count) {
    const int64_t rows = places.numel();
    Require((places >= 0).all().item<bool>(), kNotModelled,
            "the emulator does not model unused choices");
    tokens = padded ? places.to(at::kLong) : Order(places).floor_divide(rows / token_count);
    if (expert_count == 0) return;
    experts = padded ? at::arange(rows).floor_divide(rows / expert_count)
                     : map.t().nonzero().select(1, 0);
  }

  Tensor Take(const Tensor& by_token_and_expert) const {
    return Widened(by_token_and_expert).index({tokens, experts});
  }

  void Put(const Tensor& by_token_and_expert, const Tensor& values) const {
    by_token_and_expert.zero_().index_put_({tokens, experts},
                                           values.to(by_token_and_expert.dtype()));
  }

  Tensor tokens, experts;
};

int64_t ExpertsOf(const Tensor& probs, const Tensor& map, bool padded) {
  if (!probs.defined()) return 0;
  Require(padded || map.defined(), kNullArgument, "probs needs a routingMap");
  if (map.defined()) RequireShape(map, probs.sizes());
  return probs.size(1);
}

}  // namespace

ACLNN(aclnnMoeInitRouting, "ops-transformer/moe/moe_init_routing", In<kTokens> x,
      In<kI32.Rank(2)> choices, In<kI32.Rank(2)> experts, int64_t active_tokens, Out<kSame> sorted,
      Out<kPlaces> places, Out<kPlaces> sorted_experts) {
  RequireShape(experts, {x.size(0), choices.size(1)});
  RequireShape(sorted, {std::min(x.size(0), active_tokens) * experts.size(1), x.size(1)});
  return [=] {
    const Tensor order = Order(experts), sources = Rows(choices.flatten(), order);
    Store(sorted, Rows(x, sources.narrow(0, 0, sorted.size(0)) % x.size(0)));
    Store(places, Order(sources));
    Store(sorted_experts, Rows(experts.flatten(), order));
  };
}

ACLNN(aclnnMoeInitRoutingV3, "ops-transformer/moe/moe_init_routing_v3", In<kTokens | kI8> x,
      In<kI32.Rank(2)> experts, In<kF32.Rank(1, 2).Optional()> scale,
      In<kF32.Rank(1).Optional()> offset, int64_t /*active_rows*/, int64_t capacity,
      int64_t expert_count, int64_t padded, int64_t census, bool wants_census, int64_t quantization,
      Ints range, int64_t gives_sources, Out<(kCoreFloats | kI8).Rank(2, 3)> sorted,
      Out<kPlaces> places, Out<kI64> census_out, Out<kF32> scales_out) {
  if (range.empty()) range = {0, expert_count};
  RequireArgument(range.size() == 2 && 0 <= range[0] && range[0] < range[1] &&
                      range[1] <= expert_count && expert_count <= 10240,
                  "activeExpertRange is ", at::IntArrayRef(range), " for ", expert_count,
                  " experts");
  const int64_t first = range[0], active = range[1] - first, k = experts.size(1);
  RequireShape(experts, {x.size(0), k});
  RequireArgument(census >= kEnds && census <= kExpertsAndCounts, "expertTokensNumType is ",
                  census);
  RequireArgument(gives_sources == 0 || (gives_sources == 1 && !padded), "rowIdxType is ",
                  gives_sources);
  RequireArgument(padded == 0 || (padded == 1 && active == expert_count && capacity > 0 &&
                                  capacity <= x.size(0)),
                  "dropPadMode 1 needs every expert, and a capacity of at most the tokens");
  Require(quantization >= kUnquantized && quantization <= kDynamic, kNotModelled,
          "the emulator does not model quantMode ", quantization);
  RequireArgument(
      sorted.scalar_type() == (quantization == kUnquantized ? x.scalar_type() : at::kChar),
      "expandedXOut has dtype ", sorted.scalar_type());
  if (quantization == kStatic) {
    Require(scale.defined() && offset.defined(), kNullArgument,
            "quantMode 0 needs scale and offset");
    for (const Tensor& single : Tensors{scale, offset}) RequireShape(single, {1});
  } else if (scale.defined()) {
    RequireShape(scale, quantization == kUnquantized
                            ? Ints{x.size(0)}
                            : Ints{scale.size(0) == 1 ? 1 : active, x.size(1)});
  }
  return [=] {
    const Tensor local = experts.flatten() - first, is_active = (local >= 0) & (local < active);
    const Tensor order = Order(local.masked_fill(local < 0, INT32_MAX));
    Tensor sources = order.narrow(0, 0, is_active.sum().item<int64_t>());
    const Tensor owners = Rows(local, sources).to(at::kLong), counts = owners.bincount({}, active);
    if (wants_census) StoreCensus(census_out, padded ? kCounts : census, counts, first);

    Tensor rows = at::arange(sources.numel());
    if (padded) {
      const Tensor ranks = rows - Rows(counts.cumsum(0) - counts, owners);
      rows = (owners * capacity + ranks).masked_select(ranks < capacity);
      sources = sources.masked_select(ranks < capacity);
      sorted.zero_();
      scales_out.zero_();
    }
    if (gives_sources) {
      Store(places, order);
    } else {
      places.fill_(-1).index_copy_(0, sources, rows.to(at::kInt));
    }

    const Tensor table = sorted.view({-1, x.size(1)});
    rows = rows.slice(0, 0, table.size(0)), sources = sources.slice(0, 0, table.size(0));
    const Tensor tokens = sources.floor_divide(k);
    Tensor values = Rows(x, tokens);
    if (quantization == kStatic) {
      values = Quantized(values * scale + offset);
    } else if (quantization == kDynamic) {
      values = values.to(at::kFloat);
      if (scale.defined()) values *= Rows(scale.expand({active, -1}), Rows(local, sources));
      const Tensor scales = RowScales(values);
      scales_out.index_copy_(0, rows, scales.flatten());
      values = Quantized(values / scales);
    } else if (scale.defined()) {
      scales_out.index_copy_(0, rows, Rows(scale, tokens));
    }
    table.index_copy_(0, rows, values);
  };
}

ACLNN(aclnnMoeComputeExpertTokens, "ops-transformer/moe/moe_compute_expert_tokens",
      In<kPlaces> sorted_experts, int64_t count, Out<kSame> ends) {
  RequireArgument(count > 0 && count <= 2048, "numExperts is ", count);
  return Produce(ends, {count}, [=] {
    return at::searchsorted(sorted_experts.contiguous(), at::arange(count, at::kInt), false, true);
  });
}

// In modes 0 and 1 `places` lists each token's first choice, then each one's second. Modes 1 and 3
// have padded experts, and dropped choices.
ACLNN(aclnnMoeFinalizeRoutingV4, "ops-transformer/moe/moe_finalize_routing_v2",
      In<kCoreFloats.Rank(2, 3)> sorted, In<kPlaces> places, In<kSame.Optional()> skip1,
      In<kSame.Optional()> skip2, In<kSame.Rank(2).Optional()> bias, In<kWeights> weights,
      In<kI32.Optional()> experts, In<kAny.Optional()> copied, In<kAny.Optional()>,
      In<kAny.Optional()>, In<kAny.Optional()>, int64_t mode, Ints zero_experts, Ints, Ints,
      int64_t k, Out<kSame.Rank(2)> out) {
  Require(!copied.defined() && zero_experts.empty(), kNotModelled,
          "the emulator does not model zero, copying or constant experts");
  RequireArgument(mode >= 0 && mode <= 3 && sorted.dim() == 2 + mode % 2, "dropPadMode is ", mode,
                  " and expandedX has rank ", sorted.dim());
  RequireArgument(skip1.defined() || !skip2.defined(), "x2 needs x1");
  RequireArgument(experts.defined() || !bias.defined(), "bias needs expertIdx");
  const int64_t tokens = out.size(0), width = sorted.size(-1);
  if (weights.defined()) k = weights.size(1);
  RequireShape(places, {tokens * k});
  for (const Tensor& like_out : Tensors{out, skip1, skip2}) {
    if (like_out.defined()) RequireShape(like_out, {tokens, width});
  }
  if (bias.defined()) RequireShape(experts, {tokens, k});
  return [=] {
    const Tensor table = sorted.reshape({-1, width});
    Require(((places >= -(mode % 2)) & (places < table.size(0))).all().item<bool>(), kInternalError,
            "expandedRowIdx is out of range");
    Tensor rows = RowsOrZeros(table, mode < 2 ? places.view({k, tokens}).t() : Tensor(places));
    if (bias.defined()) rows += Rows(bias, experts);
    if (weights.defined()) rows *= weights.reshape({-1, 1});
    Tensor sums = rows.view({tokens, k, width}).sum(1);
    for (const Tensor& skip : Tensors{skip1, skip2}) {
      if (skip.defined()) sums += skip;
    }
    Store(out, sums);
  };
}

ACLNN(aclnnMoeTokenPermute, "ops-transformer/moe/moe_token_permute", In<kTokens.On950(kI8)> tokens,
      In<kIndex.Rank(1, 2)> experts, int64_t /*kept_rows*/, bool padded, Out<kSame.Rank(2)> sorted,
      Out<kPlaces> places) {
  const int64_t k = experts.dim() == 1 ? 1 : experts.size(1);
  CheckChoices(padded, k);
  RequireArgument(experts.size(0) == tokens.size(0), "indices has ", experts.size(0), " rows for ",
                  tokens.size(0), " tokens");
  return [=] {
    const Tensor sources = Order(experts);
    Store(sorted, Rows(tokens, sources.narrow(0, 0, sorted.size(0)).floor_divide(k)));
    Store(places, Order(sources));
  };
}

ACLNN(aclnnMoeTokenPermuteGrad, "ops-transformer/moe/moe_token_permute_grad", In<kTokens> grad,
      In<kPlaces> places, int64_t k, bool padded, Out<kSame> out) {
  CheckChoices(padded, k);
  return Produce(out, {places.numel() / k, grad.size(1)},
                 [=] { return RowsOrZeros(grad, places).unflatten(0, {-1, k}).sum(1); });
}

ACLNN(aclnnMoeTokenUnpermute, "ops-transformer/moe/moe_token_unpermute", In<kTokens> sorted,
      In<kPlaces> places, In<kWeights> probs, bool padded, Ints /*shape*/, Out<kSame> out) {
  const int64_t k = probs.defined() ? probs.size(1) : 1;
  CheckChoices(padded, k);
  if (probs.defined()) RequireShape(places, {probs.numel()});
  return Produce(out, {places.numel() / k, sorted.size(1)}, [=] {
    const Tensor rows = RowsOrZeros(sorted, places).unflatten(0, {-1, k});
    return (probs.defined() ? rows * probs.unsqueeze(2) : rows).sum(1);
  });
}

ACLNN(aclnnMoeTokenUnpermuteGrad, "ops-transformer/moe/moe_token_unpermute_grad",
      In<kTokens.Optional()> sorted, In<kTokens> grad, In<kPlaces> places, In<kWeights> probs,
      bool padded, Ints /*shape*/, Out<kTokens> of_sorted, Out<kCoreFloats.Optional()> of_probs) {
  const int64_t k = probs.defined() ? probs.size(1) : 1, count = of_sorted.size(0);
  CheckChoices(padded, k);
  Require(sorted.defined() || !probs.defined(), kNullArgument, "probs needs permutedTokens");
  RequireShape(places, {grad.size(0) * k});
  return [=] {
    Tensor by_choice = Widened(grad).repeat_interleave(k, 0);
    if (probs.defined()) {
      Store(of_probs, (by_choice * RowsOrZeros(sorted, places)).sum(1).view(probs.sizes()));
      by_choice *= probs.reshape({-1, 1});
    }
    const Tensor kept = ((places >= 0) & (places < count)).nonzero().flatten();
    Store(of_sorted, Summed(Rows(by_choice, kept), Rows(places, kept), count));
  };
}

ACLNN(aclnnMoeTokenPermuteWithRoutingMap, "ops-transformer/moe/moe_token_permute_with_routing_map",
      In<kTokens> tokens, In<kMap> map, In<kWeights> probs, int64_t rows, bool padded,
      Out<kSame> sorted, Out<kCoreFloats.Optional()> sorted_probs, Out<kPlaces> places) {
  RequireArgument(map.size(0) == tokens.size(0) && map.numel() > 0, "routingMap has shape ",
                  map.sizes());
  const int64_t each = rows / map.size(padded), experts = ExpertsOf(probs, map, padded);
  RequireShape(sorted, {each * map.size(padded), tokens.size(1)});
  return [=] {
    if (padded) {
      Store(places,
            map.t().argsort(/*stable=*/true, 1, /*descending=*/true).narrow(1, 0, each).flatten());
    } else {
      Require(((map != 0).sum(1) == each).all().item<bool>(), kInternalError,
              "routingMap must give each token ", each, " experts");
      Store(places, Order(map.t().nonzero().select(1, 1)));
    }
    const Assignment assignment(places, map, padded, tokens.size(0), experts);
    Store(sorted, Rows(tokens, assignment.tokens));
    if (probs.defined()) Store(sorted_probs, assignment.Take(probs));
  };
}

ACLNN(aclnnMoeTokenPermuteWithRoutingMapGrad,
      "ops-transformer/moe/moe_token_permute_with_routing_map_grad", In<kTokens> grad,
      In<kCoreFloats.Rank(1).Optional()> of_sorted_probs, In<kPlaces> places, In<kMap> map,
      int64_t experts, int64_t tokens, bool padded, Out<kSame> of_tokens, Out<kWeights> of_probs) {
  RequireShape(map, {tokens, experts});
  RequireShape(places, {grad.size(0)});
  return [=] {
    const Assignment assignment(places, map, padded, tokens, experts);
    Store(of_tokens, Summed(grad, assignment.tokens, tokens));
    if (of_sorted_probs.defined()) assignment.Put(of_probs, of_sorted_probs);
  };
}

ACLNN(aclnnMoeTokenUnpermuteWithRoutingMap,
      "ops-transformer/moe/moe_token_unpermute_with_routing_map", In<kTokens> sorted,
      In<kPlaces> places, In<kMap.Optional()> map, In<kWeights> probs, bool padded, Ints shape,
      Out<kSame.Rank(2)> out, Out<kPlaces> order, Out<kPlaces> ordered_tokens,
      Out<kCoreFloats.Optional()> sorted_probs) {
  RequireShape(out, shape);
  RequireShape(places, {sorted.size(0)});
  const int64_t experts = ExpertsOf(probs, map, padded);
  return [=] {
    const Assignment assignment(places, map, padded, shape[0], experts);
    Tensor rows = sorted;
    if (probs.defined()) {
      Store(sorted_probs, assignment.Take(probs));
      rows = Widened(rows) * sorted_probs.unsqueeze(1);
    }
    Store(out, Summed(rows, assignment.tokens, shape[0]));
    if (!padded) return;
    Store(order, Order(places));
    Store(ordered_tokens, Rows(places, order));
  };
}

// Unless padded, `order` is the forward's `places`.
ACLNN(aclnnMoeTokenUnpermuteWithRoutingMapGrad,
      "ops-transformer/moe/moe_token_unpermute_with_routing_map_grad", In<kTokens> grad,
      In<kPlaces> order, In<kPlaces> ordered_tokens, In<kMap.Optional()> map,
      In<kSame.Optional()> sorted, In<kWeights> probs, bool padded, Ints /*shape*/,
      Out<kSame> of_sorted, Out<kWeights> of_probs) {
  Require(sorted.defined() || !probs.defined(), kNullArgument, "probs needs permutedTokens");
  RequireShape(of_sorted, {order.numel(), grad.size(1)});
  const int64_t experts = ExpertsOf(probs, map, padded);
  return [=] {
    const Assignment assignment(padded ? Rows(ordered_tokens, Order(order)) : Tensor(order), map,
                                padded, grad.size(0), experts);
    const Tensor rows = Widened(Rows(grad, assignment.tokens));
    if (!probs.defined()) return Store(of_sorted, rows);
    Store(of_sorted, rows * assignment.Take(probs).unsqueeze(1));
    assignment.Put(of_probs, (rows * sorted).sum(1));
  };
}

}  // namespace emulator
