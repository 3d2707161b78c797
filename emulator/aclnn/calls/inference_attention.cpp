// Attention for serving: prefill and decoding, over a cache that may be paged.
#include <ATen/ops/cat.h>
#include <ATen/ops/ones.h>

#include <cfloat>
#include <cmath>

#include "aclnn/calls/attention.h"

namespace emulator {
namespace {

// A view as [batch, heads, sequence, depth]. Packed sequences, T, are one batch.
Tensor Bnsd(Tensor tensor, String layout, int64_t heads) {
  RequireArgument(tensor.dim() == std::ssize(layout), "a tensor of shape ", tensor.sizes(),
                  " is not in the layout ", layout);
  if (layout == "BSH") {
    tensor = tensor.unflatten(2, {heads, tensor.size(2) / heads});
    layout = "BSND";
  } else if (const size_t place = layout.find('T'); place != String::npos) {
    tensor = tensor.unsqueeze(place);
    layout.replace(place, 1, "BS");
  }
  Ints order;
  for (const char axis : String("BNSD")) order.push_back(layout.find(axis));
  RequireArgument(tensor.size(order[1]) == heads, "a tensor has ", tensor.size(order[1]),
                  " heads where ", heads, " are needed");
  return tensor.permute(order);
}

// Where a sequence lies in its tensor.
struct Span {
  int64_t batch, start, length;

  Tensor Of(const Tensor& bnsd) const { return bnsd[batch].narrow(1, start, length); }
};

struct Inference {
  Tensor query, key, value, bias, mask;
  Ints query_lengths, key_lengths;
  Tensor pages, query_rope, key_rope, sink;
  int64_t heads;
  double scale;
  int64_t tokens_before, tokens_after;
  String layout;
  int64_t key_heads, sparse_mode, inner_precise, page_size;
  Tensor out, log_sums;

  bool packed = false, decodes = false;
  std::vector<Span> queries = {}, keys = {};

  Launch Plan() {
    ViewAsBnsd();
    RequireArgument(query.size(3) <= 512 && key.size(3) == query.size(3), "the head sizes are ",
                    query.size(3), " and ", key.size(3), "; they must be equal and at most 512");
    RequireShape(value, {key.size(0), key_heads, key.size(2), value.size(3)});
    RequireShape(out, {query.size(0), heads, query.size(2), value.size(3)});
    decodes = !packed && query.size(2) == 1;
    const int64_t count = packed ? query_lengths.size() : query.size(0);
    RequireArgument(count > 0, "the layout ", layout, " needs actualSeqLengths");
    queries = Spans(decodes ? Ints() : query_lengths, count, query.size(2), packed);
    if (pages.defined()) {
      RequireArgument(page_size == key.size(2) && page_size % 16 == 0 && page_size <= 1024,
                      "blockSize is ", page_size, " for pages of ", key.size(2),
                      " tokens; it must be a multiple of 16");
      RequireArgument(pages.size(0) >= count && !key_lengths.empty(),
                      "a paged cache needs a row of blockTable and a length for each sequence");
      keys = Spans(key_lengths, count, pages.size(1) * page_size, false);
    } else {
      RequireArgument(key.size(0) == query.size(0), "query and key differ in batch size");
      keys = Spans(key_lengths, count, key.size(2), packed);
    }
    CheckMask(count);
    return [*this] { Run(); };
  }

  void ViewAsBnsd() {
    bool is_known = false;
    for (const char* known :
         {"BSH", "BSND", "BNSD", "TND", "NTD", "BNSD_BSND", "BSH_BNSD", "BSND_BNSD", "BSH_NBSD",
          "BSND_NBSD", "BNSD_NBSD", "TND_NTD", "NTD_TND"}) {
      is_known |= layout == known;
    }
    RequireArgument(is_known, "there is no layout ", layout);
    if (key_heads == 0) key_heads = heads;
    RequireArgument(heads > 0 && key_heads > 0 && heads % key_heads == 0, "the ", heads,
                    " heads are no multiple of the key's ", key_heads);
    RequireArgument(query_rope.defined() == key_rope.defined(),
                    "only one of queryRope and keyRope is given");
    Require(key.dim() <= 4, kNotModelled, "the emulator does not model a cache in NZ");
    const String inputs = layout.substr(0, layout.find('_'));
    const String cache = !pages.defined() ? inputs : key.dim() == 3 ? "BSH" : "BNSD";
    packed = inputs.find('T') != String::npos;
    for (Tensor* rows : {&query, &query_rope}) {
      if (rows->defined()) *rows = Bnsd(*rows, inputs, heads);
    }
    for (Tensor* columns : {&key, &value, &key_rope}) {
      if (columns->defined()) *columns = Bnsd(*columns, cache, key_heads);
    }
    out = Bnsd(out, layout.substr(layout.find('_') + 1), heads);
    if (log_sums.defined()) log_sums = Bnsd(log_sums, packed ? "TND" : "BNSD", heads);
  }

  // Empty `lengths` means whole sequences, and a single length applies to every sequence. For
  // packed sequences, `lengths` holds the end of each.
  static std::vector<Span> Spans(const Ints& lengths, int64_t count, int64_t room, bool are_ends) {
    RequireArgument(std::ssize(lengths) >= count || (!are_ends && lengths.size() <= 1),
                    "there are ", lengths.size(), " lengths for ", count, " sequences");
    std::vector<Span> spans;
    for (int64_t i = 0; i < count; ++i) {
      const int64_t start = are_ends && i > 0 ? lengths[i - 1] : 0;
      const int64_t end = lengths.empty() ? room : lengths[lengths.size() == 1 ? 0 : i];
      RequireArgument(start <= end && end <= room, "sequence ", i, " runs from ", start, " to ",
                      end, " in a tensor of ", room, " tokens");
      spans.push_back({are_ends ? 0 : i, start, end - start});
    }
    return spans;
  }

  void CheckMask(int64_t count) {
    RequireArgument(sparse_mode >= kDefault && sparse_mode <= kBand, "there is no sparseMode ",
                    sparse_mode);
    RequireArgument(inner_precise >= 0 && inner_precise <= 3, "innerPrecise is ", inner_precise);
    if (bias.defined())
      RequireArgument(!packed && bias.size(1) == heads, "pseShift has shape ", bias.sizes());
    if (!mask.defined()) {
      RequireArgument(sparse_mode == kDefault || decodes, "sparseMode ", sparse_mode,
                      " needs attenMask");
    } else if (IsCompressed(sparse_mode)) {
      mask = mask.squeeze();
      RequireShape(mask, {kTriangle, kTriangle});
    } else {
      // From here on [batch, 1, rows, columns].
      if (mask.dim() == 2) mask = mask.unsqueeze(decodes ? 1 : 0);
      if (mask.dim() == 3) mask = mask.unsqueeze(1);
      RequireShape(mask, {mask.size(0) == 1 ? 1 : count, 1, mask.size(2), mask.size(3)});
    }
  }

  // Keys or values of a sequence, repeated for the heads that share them.
  Tensor Cached(const Tensor& cache, int64_t sequence) const {
    const Span& span = keys[sequence];
    const auto gathered = [&] {
      const Tensor used = pages[sequence].narrow(0, 0, (span.length + page_size - 1) / page_size);
      return cache.index_select(0, used).transpose(0, 1).flatten(1, 2).narrow(1, 0, span.length);
    };
    return Widened(pages.defined() ? gathered() : span.Of(cache))
        .repeat_interleave(heads / key_heads, 0);
  }

  // Returns the query-key pairs that the sparse mode excludes, whatever the mask holds.
  Tensor OutsideBand(int64_t rows, int64_t columns) const {
    const Tensor all = at::ones({rows, columns}, at::kBool);
    if (!mask.defined() || sparse_mode == kAllMask || (decodes && sparse_mode == kDefault))
      return ~all;
    const int64_t diagonal = sparse_mode >= kCausalFromEnd ? columns - rows : 0;
    if (sparse_mode == kCausalFromStart || sparse_mode == kCausalFromEnd)
      return all.triu(diagonal + 1);
    const auto bounded = [&](int64_t tokens) {
      return std::clamp(tokens, -rows - columns, rows + columns);
    };
    return all.triu(diagonal + bounded(tokens_after) + 1) |
           all.tril(diagonal - bounded(tokens_before) - 1);
  }

  void Run() const {
    if (mask.defined() && IsCompressed(sparse_mode)) RequireUpperTriangle(mask, sparse_mode);
    out.zero_();
    if (log_sums.defined()) log_sums.fill_(INFINITY);
    for (size_t i = 0; i < queries.size(); ++i) {
      const int64_t rows = queries[i].length, columns = keys[i].length;
      if (rows == 0 || columns == 0) continue;
      const auto corner = [&](const Tensor& all) {
        return all[all.size(0) == 1 ? 0 : i].narrow(1, 0, rows).narrow(2, 0, columns);
      };
      Tensor scores = Widened(queries[i].Of(query)).matmul(Cached(key, i).mT());
      if (query_rope.defined())
        scores += Widened(queries[i].Of(query_rope)).matmul(Cached(key_rope, i).mT());
      scores *= scale;
      if (bias.defined()) scores += corner(bias);
      const Tensor outside = OutsideBand(rows, columns);
      const Tensor hidden = mask.defined() && !IsCompressed(sparse_mode)
                                ? outside | corner(mask).to(at::kBool)
                                : outside;
      scores.masked_fill_(hidden, -FLT_MAX);
      if (sink.defined())
        scores = at::cat({scores, sink.view({heads, 1, 1}).expand({heads, rows, 1})}, 2);
      // A row that only the mask hides gives the mean of the values, unless innerPrecise is 2 or
      // more.
      const Tensor is_empty = (inner_precise >= 2 ? hidden : outside).all(-1, true);
      const Tensor weights = scores.softmax(2).narrow(2, 0, columns).masked_fill(is_empty, 0);
      Store(queries[i].Of(out), weights.matmul(Cached(value, i)));
      if (log_sums.defined())
        Store(queries[i].Of(log_sums), scores.logsumexp(2, true).masked_fill(is_empty, INFINITY));
    }
  }
};

void RefuseAny(const Tensors& tensors, const char* feature) {
  for (const Tensor& tensor : tensors) {
    Require(!tensor.defined(), kNotModelled, "the emulator does not model ", feature);
  }
}

const Tensor& Single(const Tensors& list, const Tensor& query) {
  Require(list.size() == 1, kNotModelled, "the emulator does not model a list of caches");
  Require(list[0].is_floating_point(), kNotModelled,
          "the emulator does not model a quantized cache");
  RequireArgument(list[0].scalar_type() == query.scalar_type(),
                  "the cache has not the dtype of query");
  return list[0];
}

constexpr char kFolder[] = "ops-transformer/attention/fused_infer_attention_score";
constexpr Allowed kCache = kF16 | kBf16 | kI8 | kI32;
using Other = In<(kAny | kU64).Optional()>;

}  // namespace

// Each version adds to the tensors and to the options of the one before.
#define TENSORS                                                                                   \
  In<(kF16 | kBf16).Rank(3, 4)> query, InList<kCache> key, InList<kCache> value,                  \
      In<kSame.Rank(4).Optional()> bias, In<(kBool | kI8 | kU8).Rank(2, 4).Optional()> mask,      \
      Ints query_lengths, Ints key_lengths, Other score_scale, Other weight_scale,                \
      Other sum_scale, Other out_scale, Other, Other cache_scale, Other,                          \
      In<kI32.Rank(2).Optional()> pages, Other query_padding, Other key_padding, Other key_scale, \
      Other, Other value_scale, Other, Other key_prefix, Other value_prefix, Ints,                \
      In<kSame.Optional()> query_rope, In<kSame.Optional()> key_rope, Other
#define OPTIONS                                                                                  \
  int64_t heads, double scale, int64_t tokens_before, int64_t tokens_after, String layout,       \
      int64_t key_heads, int64_t sparse_mode, int64_t inner_precise, int64_t page_size, int64_t, \
      bool wants_log_sums, int64_t, int64_t
#define OUTPUTS Out<kF16 | kBf16 | kI8> out, Out<kF32.Optional()> log_sums
#define PLAN(sink)                                                                            \
  RefuseAny(                                                                                  \
      {score_scale, weight_scale, sum_scale, out_scale, cache_scale, key_scale, value_scale}, \
      "quantized attention");                                                                 \
  RefuseAny({query_padding, key_padding}, "padding on the left");                             \
  RefuseAny({key_prefix, value_prefix}, "a shared prefix");                                   \
  return Inference{query,                                                                     \
                   Single(key, query),                                                        \
                   Single(value, query),                                                      \
                   bias,                                                                      \
                   mask,                                                                      \
                   query_lengths,                                                             \
                   key_lengths,                                                               \
                   pages,                                                                     \
                   query_rope,                                                                \
                   key_rope,                                                                  \
                   sink,                                                                      \
                   heads,                                                                     \
                   scale,                                                                     \
                   tokens_before,                                                             \
                   tokens_after,                                                              \
                   layout,                                                                    \
                   key_heads,                                                                 \
                   sparse_mode,                                                               \
                   inner_precise,                                                             \
                   page_size,                                                                 \
                   out,                                                                       \
                   wants_log_sums ? Tensor(log_sums) : Tensor()}                              \
      .Plan()

ACLNN(aclnnFusedInferAttentionScoreV3, OnlyA2(kFolder), TENSORS, OPTIONS, OUTPUTS) {
  PLAN(Tensor());
}

ACLNN(aclnnFusedInferAttentionScoreV4, OnlyA2(kFolder), TENSORS, Other,
      In<kSame.Rank(1).Optional()> sink, OPTIONS, int64_t, OUTPUTS) {
  PLAN(sink);
}

ACLNN(aclnnFusedInferAttentionScoreV5, Only950(kFolder), TENSORS, Other,
      In<kSame.Rank(1).Optional()> sink, Ints, Ints, OPTIONS, int64_t, int64_t bias_type, OUTPUTS) {
  Require(bias_type == 0 || !bias.defined(), kNotModelled, "the emulator does not model pseType ",
          bias_type);
  PLAN(sink);
}

}  // namespace emulator
