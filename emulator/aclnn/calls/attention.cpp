#include "aclnn/calls/attention.h"

#include <ATen/ops/from_blob.h>
#include <ATen/ops/ones.h>
#include <c10/util/accumulate.h>

#include <cfloat>

#include "aclnn/calls/drop_mask.h"

namespace emulator {
namespace {

// Sequences of equal length: a whole batch, or one packed sequence in the TND layout.
struct Group {
  int64_t first_batch, query_start, query_end, key_start, key_end;
};

class Plan : public Attention {
 public:
  explicit Plan(const Attention& call) : Attention(call), packed_(layout == "TND") {
    RequireArgument(heads > 0, "headNum is ", heads);
    RequireArgument(keep_probability > 0 && keep_probability <= 1, "keepProb is ",
                    keep_probability);
    RequireArgument(
        packed_ || layout == "BSH" || layout == "SBH" || layout == "BSND" || layout == "BNSD",
        "there is no layout ", layout);
    for (const Tensor& tensor : {query, key, value, out}) {
      RequireArgument(tensor.dim() == std::ssize(layout), "a tensor is not in the layout ", layout);
    }
    if (out.numel() == 0) return;
    key_heads_ = layout.back() == 'H' ? key.size(2) / std::max<int64_t>(query.size(2) / heads, 1)
                                      : key.size(layout.find('N'));
    RequireArgument(key_heads_ > 0 && heads % key_heads_ == 0, "the ", heads,
                    " heads are no multiple of the key's ", key_heads_);
    const Tensor q = Bnsd(query, heads), k = Bnsd(key, key_heads_), v = Bnsd(value, key_heads_);
    const int64_t batch = q.size(0), rows = q.size(2), columns = k.size(2), depth = q.size(3);
    RequireShape(q, {batch, heads, rows, depth});
    RequireShape(k, {batch, key_heads_, columns, depth});
    RequireShape(v, {batch, key_heads_, columns, v.size(3)});
    RequireShape(Bnsd(out, heads), {batch, heads, rows, v.size(3)});
    RequireArgument(depth <= 768 && v.size(3) <= depth, "the head sizes are ", depth, " and ",
                    v.size(3), "; the key's must be at most 768, and the value's no larger");
    for (const Tensor& statistic : {row_maxima, row_sums}) {
      RequireShape(statistic, packed_ ? Ints{rows, heads, 8} : Ints{batch, heads, rows, 8});
    }
    FindGroups(rows, columns);
    CheckMasks(batch, rows, columns);
  }

  void Forward() const {
    out.zero_();  // for rows without keys
    ForEachGroup([&](const Group& group, const Tensor& kept) {
      const Tensor scores = Scores(group), maxima = scores.amax(3, true);
      const Tensor powers = (scores - maxima).exp();
      Tensor sums = powers.sum(3, true), weights = powers / sums;
      // Otherwise a row with every key masked is the mean of the values.
      if (inner_precise == 2 || (mask.defined() && IsCompressed(sparse_mode))) {
        const Tensor invalid = maxima.eq(-FLT_MAX);
        weights = weights.masked_fill(invalid, 0);
        sums = sums.masked_fill(invalid, FLT_MAX);
      }
      Statistic(row_maxima, group).copy_(maxima);
      Statistic(row_sums, group).copy_(sums);
      Store(Rows(out, group), (weights * kept).matmul(Shared(value, group)));
    });
  }

  void Backward(const Tensor& dy, const Tensor& dq, const Tensor& dk, const Tensor& dv) const {
    for (const Tensor& gradient : {dq, dk, dv}) gradient.zero_();
    ForEachGroup([&](const Group& group, const Tensor& kept) {
      const auto saved = [&](const Tensor& all) { return Statistic(all, group).narrow(3, 0, 1); };
      const auto store_shared = [&](const Tensor& all, const Tensor& by_head) {
        Store(Columns(all, group), by_head.unflatten(1, {key_heads_, -1}).sum(2));
      };
      const Tensor weights = (Scores(group) - saved(row_maxima)).exp() / saved(row_sums);
      const Tensor grad = Widened(Rows(dy, group));
      const Tensor of_weights = grad.matmul(Shared(value, group).mT()) * kept;
      const Tensor of_products =
          weights * (of_weights - (grad * Rows(out, group)).sum(3, true)) * scale;
      Store(Rows(dq, group), of_products.matmul(Shared(key, group)));
      store_shared(dk, of_products.mT().matmul(Widened(Rows(query, group))));
      store_shared(dv, (weights * kept).mT().matmul(grad));
    });
  }

 private:
  // A view as [batch, heads, sequence, depth].
  Tensor Bnsd(const Tensor& tensor, int64_t count) const {
    if (layout == "BNSD") return tensor;
    if (layout == "BSND") return tensor.transpose(1, 2);
    if (packed_) return tensor.transpose(0, 1).unsqueeze(0);
    const Tensor split = tensor.unflatten(2, {count, tensor.size(2) / count});
    return layout == "BSH" ? split.transpose(1, 2) : split.permute({1, 2, 0, 3});
  }

  Tensor Rows(const Tensor& like_query, const Group& group) const {
    return Bnsd(like_query, heads).slice(2, group.query_start, group.query_end);
  }

  Tensor Columns(const Tensor& like_key, const Group& group) const {
    return Bnsd(like_key, key_heads_).slice(2, group.key_start, group.key_end);
  }

  // Keys or values, repeated for the heads that share them.
  Tensor Shared(const Tensor& like_key, const Group& group) const {
    return Widened(Columns(like_key, group)).repeat_interleave(heads / key_heads_, 1);
  }

  // Each value is stored eight times. By default, a packed sequence's rows are ordered by head.
  Tensor Statistic(const Tensor& all, const Group& group) const {
    if (!packed_) return all;
    if (statistics_layout == "same_as_input") return Rows(all, group);
    return all.slice(0, group.query_start, group.query_end).view({1, heads, -1, 8});
  }

  void FindGroups(int64_t rows, int64_t columns) {
    const Ints row_ends = packed_ ? query_ends : Ints{rows};
    const Ints column_ends = packed_ ? key_ends : Ints{columns};
    RequireArgument(!row_ends.empty() && row_ends.size() == column_ends.size(),
                    "actualSeqQLen and actualSeqKvLen must have one length");
    Group group{};
    // The list of sequence ends may be padded with zeros.
    for (size_t i = 0; i < row_ends.size() && (row_ends[i] > 0 || group.query_end == 0); ++i) {
      group = {int64_t(i), group.query_end, row_ends[i], group.key_end, column_ends[i]};
      RequireArgument(group.query_start <= group.query_end && group.query_end <= rows &&
                          group.key_start <= group.key_end && group.key_end <= columns,
                      "the sequences' ends must rise, and lie inside the tensors");
      if (group.query_start < group.query_end && group.key_start < group.key_end) {
        groups_.push_back(group);
      }
    }
  }

  void CheckMasks(int64_t batch, int64_t rows, int64_t columns) const {
    RequireArgument(sparse_mode >= kDefault && sparse_mode <= 8, "there is no sparseMode ",
                    sparse_mode);
    Require(sparse_mode <= kShortPrefix, kNotModelled, "the emulator does not model sparseMode ",
            sparse_mode);
    if (keep_probability < 1 && !(seed_and_offset && !drop_mask.defined())) {
      RequireArgument(drop_mask.defined() && drop_mask.numel() * 8 >= Pairs(),
                      "keepProb is under 1, but dropMask lacks a bit for each score");
    }
    if (bias.defined()) {
      Require(!packed_ && (rows <= 1024 || bias.size(2) != 1024), kNotModelled,
              "the emulator does not model a packed or compressed pse");
      RequireShape(bias,
                   {bias.size(0) == 1 ? 1 : batch, heads, bias.size(2) == 1 ? 1 : rows, columns});
    }
    if (!mask.defined()) return;
    if (sparse_mode == kShortPrefix) {
      RequireShape(mask, {kTriangle * 3 / 2, kTriangle});
      RequireArgument(prefix.size() == (packed_ ? query_ends.size() : batch),
                      "prefix must have a length for each sequence");
    } else if (IsCompressed(sparse_mode)) {
      RequireShape(mask, {kTriangle, kTriangle});
    } else if (packed_) {
      RequireArgument(mask.dim() == 2, "attenMask must have two dims");
    } else if (mask.dim() == 2) {
      RequireShape(mask, {rows, columns});
    } else {
      const bool by_head = mask.size(1) != 1, by_batch = by_head || mask.size(0) != 1;
      RequireShape(mask, {by_batch ? batch : 1, by_head ? heads : 1, rows, columns});
    }
  }

  Ints ScoresShape(const Group& group) const {
    return {Bnsd(query, heads).size(0), heads, group.query_end - group.query_start,
            group.key_end - group.key_start};
  }

  int64_t Pairs() const {
    int64_t count = 0;
    for (const Group& group : groups_) count += c10::multiply_integers(ScoresShape(group));
    return count;
  }

  // `kept` is what dropout multiplies each weight by.
  void ForEachGroup(const std::function<void(const Group&, const Tensor& kept)>& work) const {
    if (mask.defined() && IsCompressed(sparse_mode)) RequireUpperTriangle(mask, sparse_mode);
    Tensor bits;
    if (keep_probability < 1) {
      const auto drawn = [&] {
        const auto [seed, offset] = *seed_and_offset;
        return DrawMask(Pairs(), 1 - keep_probability, GeneratorAt(seed, offset));
      };
      bits = MaskBits(drop_mask.defined() ? drop_mask : drawn(), Pairs());
    }
    int64_t used = 0;
    for (const Group& group : groups_) {
      const Ints shape = ScoresShape(group);
      const int64_t count = c10::multiply_integers(shape);
      work(group, bits.defined() ? bits.narrow(0, used, count).view(shape) / keep_probability
                                 : at::ones({}));
      used += count;
    }
  }

  // The bias is added before scaling, and a masked score is the lowest finite number.
  Tensor Scores(const Group& group) const {
    Tensor products = Widened(Rows(query, group)).matmul(Shared(key, group).mT());
    if (bias.defined()) products += bias;
    products *= scale;
    return mask.defined() ? products.masked_fill(Masked(group), -FLT_MAX) : products;
  }

  Tensor Masked(const Group& group) const {
    const Ints shape = ScoresShape(group);
    const int64_t rows = shape[2], columns = shape[3];
    const Tensor column = at::arange(columns), ahead = column - at::arange(rows).unsqueeze(1);
    const Tensor ahead_from_end = ahead - (columns - rows);
    const auto outside_band = [&](const Tensor& distance) {
      return distance.gt(tokens_after).logical_or(distance.neg().gt(tokens_before));
    };
    switch (sparse_mode) {
      case kCausalFromStart:
        return ahead.gt(0);
      case kCausalFromEnd:
        return ahead_from_end.gt(0);
      case kBand:
        return outside_band(ahead_from_end);
      case kShortPrefix: {
        Ints lengths = prefix;
        const Tensor visible =
            at::from_blob(&lengths[group.first_batch], {shape[0], 1, 1, 1}, at::kLong);
        return ahead_from_end.gt(0).logical_and(column.ge(visible));
      }
    }
    const Tensor given = mask.narrow(-2, 0, rows).narrow(-1, 0, columns).to(at::kBool);
    // A card skips the blocks outside the band, even where the mask allows them.
    Require(sparse_mode != kDefault || given.logical_or(~outside_band(ahead)).all().item<bool>(),
            kInternalError, "attenMask lets through keys beyond preTokens or nextTokens");
    return given;
  }

  const bool packed_;
  int64_t key_heads_ = 0;
  std::vector<Group> groups_;
};

}  // namespace

void RequireUpperTriangle(const Tensor& mask, int64_t sparse_mode) {
  static const Tensor& triangle = *new Tensor(at::ones({kTriangle, kTriangle}, at::kBool).triu(1));
  Require(mask.narrow(0, 0, kTriangle).to(at::kBool).equal(triangle), kInternalError, "sparseMode ",
          sparse_mode, " is undefined unless attenMask is the upper triangle");
}

Launch PlanAttention(const Attention& call) {
  return [plan = Plan(call)] { plan.Forward(); };
}

Launch PlanAttentionBackward(const Attention& call, const Tensor& dy, const Tensor& dq,
                             const Tensor& dk, const Tensor& dv) {
  RequireShape(dy, call.out.sizes());
  RequireShape(dq, call.query.sizes());
  RequireShape(dk, call.key.sizes());
  RequireShape(dv, call.value.sizes());
  return [=, plan = Plan(call)] { plan.Backward(dy, dq, dk, dv); };
}

}  // namespace emulator
