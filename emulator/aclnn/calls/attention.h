// What the FlashAttention calls compute, forward and backward, whatever their C signature.
#pragma once

#include "aclnn/shapes.h"

namespace emulator {

enum SparseMode {
  kDefault,
  kAllMask,
  kCausalFromStart,
  kCausalFromEnd,
  kBand,
  kPrefix,
  kShortPrefix
};

// In the compressed modes, the mask is a fixed triangle from which the kernel cuts each block's
// mask.
constexpr int64_t kTriangle = 2048;
inline bool IsCompressed(int64_t mode) { return mode >= kCausalFromStart && mode != kPrefix; }

void RequireUpperTriangle(const Tensor& mask, int64_t sparse_mode);

// The arguments that all these calls share. As in the calls, tensors and arrays may be absent.
struct Attention {
  Tensor query, key, value;
  Tensor bias, drop_mask, mask;
  Ints prefix, query_ends, key_ends;
  double scale, keep_probability;
  int64_t tokens_before, tokens_after, heads;
  String layout;
  int64_t inner_precise, sparse_mode;
  Tensor row_maxima, row_sums, out;  // the forward's results, and so the backward's inputs
  String statistics_layout;
  std::optional<std::pair<int64_t, int64_t>> seed_and_offset;  // to draw a missing drop mask
};

Launch PlanAttention(const Attention& call);
Launch PlanAttentionBackward(const Attention& call, const Tensor& dy, const Tensor& dq,
                             const Tensor& dk, const Tensor& dv);

}  // namespace emulator
