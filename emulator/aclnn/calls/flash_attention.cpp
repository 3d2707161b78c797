// The FlashAttention calls, behind scaled_dot_product_attention and npu_fusion_attention. No call
// reads paddingMask or softmaxIn, or writes softmaxOut or dpse.

#include "aclnn/calls/attention.h"

namespace emulator {
namespace {

constexpr char kForward[] = "ops-transformer/attention/flash_attention_score";
constexpr char kBackward[] = "ops-transformer/attention/flash_attention_score_grad";

using Unused = In<kReals.Optional()>;
using Unwritten = Out<kReals.Optional()>;

void RequireModelled(const Tensors& extras, const std::vector<Ints>& start_indices,
                     int64_t pse_type, int64_t out_dtype) {
  bool plain = pse_type == 1 && out_dtype == 0;
  for (const Tensor& extra : extras) plain &= !extra.defined();
  for (const Ints& indices : start_indices) plain &= indices.empty();
  Require(plain, kNotModelled, "the emulator does not model sinks, rope, quantization, start ",
          "indices, or a pseType other than 1");
}

}  // namespace

// The groups of parameters that the calls share.
#define QKV In<kCoreFloats.Rank(3, 4)> query, In<kSame> key, In<kSame> value
#define MASKS                                                                                      \
  In<kSame.Rank(4).Optional()> pse, In<kU8.Rank(1).Optional()> drop_mask, Unused /*padding_mask*/, \
      In<(kBool | kU8).Rank(2, 4).Optional()> atten_mask
#define SAVED In<kF32> softmax_max, In<kF32> softmax_sum, Unused /*softmax_in*/, In<kSame> out
#define SETTINGS                                                                             \
  double scale, double keep_prob, int64_t pre_tokens, int64_t next_tokens, int64_t head_num, \
      String layout
#define MODES int64_t inner_precise, int64_t sparse_mode
#define RESULTS \
  Out<kF32> softmax_max, Out<kF32> softmax_sum, Unwritten /*softmax_out*/, Out<kSame> out
#define GRADIENTS Out<kSame> dq, Out<kSame> dk, Out<kSame> dv
#define ATTENTION(query_ends, key_ends, ...)                                                \
  {query,      key,           value,       pse,         drop_mask,   atten_mask,  prefix,   \
   query_ends, key_ends,      scale,       keep_prob,   pre_tokens,  next_tokens, head_num, \
   layout,     inner_precise, sparse_mode, softmax_max, softmax_sum, out,         __VA_ARGS__}

ACLNN(aclnnFlashAttentionScore, kForward, QKV, MASKS, Ints prefix, SETTINGS, MODES, RESULTS) {
  return PlanAttention(ATTENTION({}, {}));
}

ACLNN(aclnnFlashAttentionScoreGrad, kBackward, QKV, In<kSame> dy, MASKS, SAVED, Ints prefix,
      SETTINGS, MODES, GRADIENTS, Unwritten /*dpse*/) {
  return PlanAttentionBackward(ATTENTION({}, {}), dy, dq, dk, dv);
}

ACLNN(aclnnFlashAttentionVarLenScore, kForward, QKV, MASKS, Ints prefix, Ints query_ends,
      Ints key_ends, SETTINGS, MODES, RESULTS) {
  return PlanAttention(ATTENTION(query_ends, key_ends));
}

ACLNN(aclnnFlashAttentionUnpaddingScoreGrad, kBackward, QKV, In<kSame> dy, MASKS, SAVED,
      Ints prefix, Ints query_ends, Ints key_ends, SETTINGS, MODES, GRADIENTS, Unwritten /*dpse*/) {
  return PlanAttentionBackward(ATTENTION(query_ends, key_ends), dy, dq, dk, dv);
}

ACLNN(aclnnFlashAttentionVarLenScoreV4, kForward, QKV, MASKS, Ints prefix, Ints query_ends,
      Ints key_ends, SETTINGS, MODES, String softmax_layout, RESULTS) {
  return PlanAttention(ATTENTION(query_ends, key_ends, softmax_layout));
}

ACLNN(aclnnFlashAttentionUnpaddingScoreGradV4, kBackward, QKV, In<kSame> dy, MASKS, SAVED,
      Ints prefix, Ints query_ends, Ints key_ends, SETTINGS, MODES, GRADIENTS, Unwritten /*dpse*/,
      String softmax_layout) {
  return PlanAttentionBackward(ATTENTION(query_ends, key_ends, softmax_layout), dy, dq, dk, dv);
}

ACLNN(aclnnFlashAttentionScoreV4, Only950(kForward), QKV, MASKS, Unused query_rope, Unused key_rope,
      Unused q_scale, Unused k_scale, Unused v_scale, Unused sink, Ints prefix, Ints query_ends,
      Ints key_ends, Ints query_starts, Ints key_starts, SETTINGS, MODES, int64_t out_dtype,
      int64_t pse_type, String softmax_layout, int64_t seed, int64_t offset, RESULTS) {
  RequireModelled({query_rope, key_rope, q_scale, k_scale, v_scale, sink},
                  {query_starts, key_starts}, pse_type, out_dtype);
  return PlanAttention(ATTENTION(query_ends, key_ends, softmax_layout, std::pair(seed, offset)));
}

ACLNN(aclnnFlashAttentionScoreGradV4, Only950(kBackward), QKV, In<kSame> dy, MASKS, SAVED,
      Unused sink, Unused query_rope, Unused key_rope, Unused q_scale, Unused k_scale,
      Unused v_scale, Unused dy_scale, Unused out_scale, Ints prefix, Ints query_ends,
      Ints key_ends, Ints query_starts, Ints key_starts, SETTINGS, String softmax_layout, MODES,
      int64_t pse_type, int64_t seed, int64_t offset, int64_t out_dtype, GRADIENTS,
      Unwritten /*dq_rope*/, Unwritten /*dk_rope*/, Unwritten /*dpse*/, Unwritten /*dsink*/) {
  RequireModelled({sink, query_rope, key_rope, q_scale, k_scale, v_scale, dy_scale, out_scale},
                  {query_starts, key_starts}, pse_type, out_dtype);
  return PlanAttentionBackward(
      ATTENTION(query_ends, key_ends, softmax_layout, std::pair(seed, offset)), dy, dq, dk, dv);
}

}  // namespace emulator
