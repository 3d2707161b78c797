// Fused calls for transformers: RMS norm, rotary position embedding, gated units and splitting
// heads.

#include <ATen/ops/cat.h>
#include <ATen/ops/gelu.h>
#include <ATen/ops/gelu_backward.h>
#include <ATen/ops/silu.h>
#include <ATen/ops/silu_backward.h>
#include <ATen/ops/stack.h>

#include <algorithm>
#include <cmath>

#include "aclnn/shapes.h"

namespace emulator {
namespace {

// The last dims of x, which gamma spans.
Ints NormalizedDims(const Tensor& x, const Tensor& gamma) {
  RequireArgument(gamma.scalar_type() == x.scalar_type() || gamma.scalar_type() == at::kFloat,
                  "gamma has neither the dtype of x nor float32");
  RequireArgument(gamma.dim() <= x.dim(), "gamma has more dims than x");
  RequireShape(gamma, x.sizes().slice(x.dim() - gamma.dim()));
  Ints dims;
  for (int64_t dim = x.dim() - gamma.dim(); dim < x.dim(); ++dim) dims.push_back(dim);
  return dims;
}

Launch RmsNorm(const Tensor& x, const Tensor& gamma, double epsilon, const Tensor& y,
               const Tensor& rstd) {
  const Ints dims = NormalizedDims(x, gamma);
  RequireShape(y, x.sizes());
  RequireShape(rstd, ReducedShape(x, dims, true));
  return [=] {
    const Tensor wide = Widened(x);
    Store(rstd, (wide.square().mean(dims, true) + epsilon).rsqrt());
    Store(y, wide * rstd * gamma);
  };
}

enum RotaryMode { kHalves, kInterleaved, kQuarters, kInterleavedToHalves };

// Returns the two members of each pair that is rotated together.
Tensors Pairs(const Tensor& x, int64_t mode) {
  if (mode == kInterleaved) return x.unflatten(-1, {-1, 2}).unbind(-1);
  return x.unflatten(-1, {mode == kQuarters ? 2 : 1, 2, -1}).unbind(-2);
}

// Rotates each pair by 90 degrees. Negating the result gives the opposite rotation.
Tensor Turned(const Tensor& x, int64_t mode) {
  const Tensors pairs = Pairs(x, mode);
  return at::stack({-pairs[1], pairs[0]}, mode == kInterleaved ? -1 : -2).view(x.sizes());
}

// kInterleavedToHalves first moves the odd elements behind the even ones.
Tensor Arranged(const Tensor& x, int64_t mode) {
  return mode == kInterleavedToHalves ? at::cat(Pairs(x, kInterleaved), -1) : x;
}

Tensor Unarranged(const Tensor& x, int64_t mode) {
  return mode == kInterleavedToHalves ? at::stack(x.chunk(2, -1), -1).flatten(-2) : x;
}

void CheckRotation(const Tensor& x, const Tensor& cos, const Tensor& sin, int64_t mode) {
  const bool on_950 = CurrentChip() == Chip::k950;
  RequireArgument(mode >= kHalves && mode <= (on_950 ? kInterleavedToHalves : kInterleaved),
                  "this chip has no mode ", mode);
  if (x.numel() == 0) return;
  const int64_t width = x.size(-1);
  RequireArgument(width <= (on_950 ? 1024 : 896) && width % (mode == kQuarters ? 4 : 2) == 0,
                  "the last dim cannot be ", width);
  RequireShape(sin, cos.sizes());
  RequireArgument(cos.dim() == x.dim() && cos.size(-1) == width, "cos does not match x");
  RequireShape(x, BroadcastShape({x, cos}));
  if (on_950) return;
  // The A2 supports only these broadcasts. A 1 marks each of the three leading dims that is
  // broadcast.
  std::vector<String> layouts{"11x", "1x1", "x11"};
  if (mode == kHalves) layouts.insert(layouts.end(), {"x1x", "xx1", "xxx"});
  const auto fits = [&](const String& layout) {
    for (int64_t dim = -x.dim(); dim < -1; ++dim) {
      if (cos.size(dim) != (layout[dim + 4] == '1' ? 1 : x.size(dim))) return false;
    }
    return true;
  };
  RequireArgument(std::ranges::any_of(layouts, fits), "this chip does not broadcast cos of shape ",
                  cos.sizes(), " to ", x.sizes());
}

Ints HalvedShape(const Tensor& x, int64_t dim) {
  Ints shape = x.sizes().vec();
  int64_t& size = shape[at::maybe_wrap_dim(dim, x.dim())];
  RequireArgument(size % 2 == 0, "x has the odd size ", size, " in dim ", dim);
  size /= 2;
  return shape;
}

const char* Approximation(int64_t approximate) {
  RequireArgument(approximate == 0 || approximate == 1, "approximate is ", approximate);
  return approximate ? "tanh" : "none";
}

}  // namespace

ACLNN(aclnnRmsNorm, "ops-nn/norm/rms_norm", In<kCoreFloats.Rank(1, 8)> x,
      In<kCoreFloats.Rank(1, 8)> gamma, double epsilon, Out<kSame> y, Out<kF32> rstd) {
  return RmsNorm(x, gamma, epsilon, y, rstd);
}

ACLNN(aclnnAddRmsNorm, "ops-nn/norm/add_rms_norm", In<kCoreFloats.Rank(1, 8)> x1, In<kSame> x2,
      In<kSame.Rank(1, 8)> gamma, double epsilon, Out<kSame> y, Out<kF32> rstd, Out<kSame> sum) {
  for (const Tensor& like_x1 : Tensors{x2, sum}) RequireShape(like_x1, x1.sizes());
  return [=, normalize = RmsNorm(sum, gamma, epsilon, y, rstd)] {
    Store(sum, x1 + x2);
    normalize();
  };
}

ACLNN(aclnnRmsNormGrad, "ops-nn/norm/rms_norm_grad", In<kCoreFloats.Rank(1, 8)> dy, In<kSame> x,
      In<kF32> rstd, In<kCoreFloats.Rank(1, 7)> gamma, Out<kSame> dx, Out<kF32> dgamma) {
  const Ints dims = NormalizedDims(x, gamma);
  for (const Tensor& like_x : Tensors{dy, dx}) RequireShape(like_x, x.sizes());
  RequireShape(dgamma, gamma.sizes());
  const Tensor factors = rstd.view(ReducedShape(x, dims, true));
  return [=] {
    const Tensor normalized = x * factors, weighted = Widened(dy) * gamma;
    Store(dx, (weighted - normalized * (weighted * normalized).mean(dims, true)) * factors);
    Store(dgamma, (dy * normalized).sum_to_size(gamma.sizes()));
  };
}

ACLNN(aclnnRotaryPositionEmbeddingV2,
      Source("ops-transformer/posembedding/rotary_position_embedding").Since(9, 0),
      In<kCoreFloats.Rank(3, 4)> x, In<kSame> cos, In<kSame> sin, int64_t mode,
      In<kSame.Rank(2).Optional()> rotate, Out<kSame> out) {
  CheckRotation(x, cos, sin, mode);
  if (rotate.defined()) {
    RequireArgument(CurrentChip() != Chip::k950, "this chip takes no rotate");
    RequireShape(rotate, {x.size(-1), x.size(-1)});
  }
  return Produce(out, x.sizes(), [=] {
    const Tensor wide = Arranged(Widened(x), mode);
    return wide * cos +
           (rotate.defined() ? wide.matmul(Widened(rotate)) : Turned(wide, mode)) * sin;
  });
}

ACLNN(aclnnRotaryPositionEmbeddingGrad,
      "ops-transformer/posembedding/rotary_position_embedding_grad", In<kCoreFloats.Rank(3, 4)> dy,
      In<kSame> cos, In<kSame> sin, In<kSame.Optional()> x, int64_t mode, Out<kSame> dx,
      Out<kSame> dcos, Out<kSame> dsin) {
  CheckRotation(dy, cos, sin, mode);
  RequireShape(dx, dy.sizes());
  if (x.defined()) RequireShape(x, dy.sizes());
  for (const Tensor& like_cos : Tensors{dcos, dsin}) RequireShape(like_cos, cos.sizes());
  return [=] {
    const Tensor grad = Widened(dy);
    Store(dx, Unarranged(grad * cos - Turned(grad * sin, mode), mode));
    if (!x.defined()) return;
    const Tensor arranged = Arranged(x, mode);
    Store(dcos, (grad * arranged).sum_to_size(cos.sizes()));
    Store(dsin, (grad * Turned(arranged, mode)).sum_to_size(sin.sizes()));
  };
}

// Works in place. Only the first elements of each head are rotated, as many as `cos` has.
ACLNN(aclnnApplyRotaryPosEmbV2, "ops-transformer/posembedding/apply_rotary_pos_emb",
      InOut<kCoreFloats.Rank(3, 4)> query, InOut<kSame> key, In<kSame> cos, In<kSame> sin,
      int64_t layout, String mode_name) {
  enum { kBsnd = 1, kSbnd, kBnsd, kTnd };
  const bool on_950 = CurrentChip() == Chip::k950;
  RequireArgument(layout == kBsnd || layout == kTnd || (on_950 && layout > kBsnd && layout < kTnd),
                  "this chip has no layout ", layout);
  RequireArgument(
      mode_name == "half" || (on_950 && (mode_name == "interleave" || mode_name == "quarter")),
      "this chip has no rotaryMode ", mode_name);
  RequireArgument(query.dim() == (layout == kTnd ? 3 : 4), "query has rank ", query.dim());
  const int64_t mode = mode_name == "half"      ? kHalves
                       : mode_name == "quarter" ? kQuarters
                                                : kInterleaved;
  const int64_t heads = layout >= kBnsd ? 1 : 2, batch = layout == kSbnd, depth = query.size(-1),
                turned = cos.size(-1);
  RequireArgument(on_950 ? depth <= 1024 : depth == 64 || depth == 128,
                  "this chip has no head size ", depth);
  RequireArgument(turned <= depth && turned % (mode == kQuarters ? 4 : 2) == 0,
                  "the last dim of cos is ", turned);
  Ints shape = query.sizes().vec();
  shape[heads] = key.size(heads);
  RequireShape(key, shape);
  shape[heads] = 1, shape.back() = turned;
  if (on_950 && layout != kTnd && cos.size(batch) == 1) shape[batch] = 1;
  for (const Tensor& angles : Tensors{cos, sin}) RequireShape(angles, shape);
  return [=] {
    for (const Tensor& part : {query.narrow(-1, 0, turned), key.narrow(-1, 0, turned)}) {
      const Tensor wide = Widened(part).contiguous();
      Store(part, wide * cos + Turned(wide, mode) * sin);
    }
  };
}

ACLNN(aclnnGeGluV3, "ops-nn/activation/ge_glu_v2", In<kCoreFloats.Rank(1, 8)> x, int64_t dim,
      int64_t approximate, bool gate_is_first, Out<kSame> out, Out<kSame> gelu) {
  const char* const form = Approximation(approximate);
  for (const Tensor& half : Tensors{out, gelu}) RequireShape(half, HalvedShape(x, dim));
  return [=] {
    const Tensors halves = Widened(x).chunk(2, dim);
    Store(gelu, at::gelu(halves[!gate_is_first], form));
    Store(out, halves[gate_is_first] * gelu);
  };
}

ACLNN(aclnnGeGluV3Backward, "ops-nn/activation/ge_glu_grad_v2", In<kCoreFloats.Rank(1, 8)> dy,
      In<kSame.Rank(1, 8)> x, In<kSame> gelu, int64_t dim, int64_t approximate, bool gate_is_first,
      Out<kSame> dx) {
  const char* const form = Approximation(approximate);
  for (const Tensor& half : Tensors{dy, gelu}) RequireShape(half, HalvedShape(x, dim));
  return Produce(dx, x.sizes(), [=] {
    const Tensors halves = Widened(x).chunk(2, dim);
    Tensors gradients(2);
    gradients[gate_is_first] = Widened(dy) * gelu;
    gradients[!gate_is_first] =
        at::gelu_backward(dy * halves[gate_is_first], halves[!gate_is_first], form);
    return at::cat(gradients, dim);
  });
}

ACLNN(aclnnSwiGlu, "ops-nn/activation/swi_glu", In<kCoreFloats.Rank(1, 8)> x, int64_t dim,
      Out<kSame> out) {
  return Produce(out, HalvedShape(x, dim), [=] {
    const Tensors halves = Widened(x).chunk(2, dim);
    return at::silu(halves[0]) * halves[1];
  });
}

ACLNN(aclnnSwiGluGrad, "ops-nn/activation/swi_glu_grad", In<kCoreFloats.Rank(1, 8)> dy,
      In<kSame.Rank(1, 8)> x, int64_t dim, Out<kSame> dx) {
  RequireShape(dy, HalvedShape(x, dim));
  return Produce(dx, x.sizes(), [=] {
    const Tensors halves = Widened(x).chunk(2, dim);
    return at::cat({at::silu_backward(dy * halves[1], halves[0]), dy * at::silu(halves[0])}, dim);
  });
}

ACLNN(aclnnTransformBiasRescaleQkv, "ops-math/math/transform_bias_rescale_qkv",
      In<kCoreFloats.Rank(3)> qkv, In<kSame> bias, int64_t heads, Out<kSame> q, Out<kSame> k,
      Out<kSame> v) {
  RequireArgument(heads > 0 && qkv.size(2) % (3 * heads) == 0,
                  "qkv does not split into three times ", heads, " heads");
  RequireShape(bias, {qkv.size(2)});
  const int64_t depth = qkv.size(2) / 3 / heads;
  for (const Tensor& out : Tensors{q, k, v})
    RequireShape(out, {qkv.size(0), heads, qkv.size(1), depth});
  return [=] {
    const Tensor parts =
        (Widened(qkv) + bias).unflatten(2, {3, heads, depth}).permute({2, 0, 3, 1, 4});
    Store(q, parts[0] / std::sqrt(depth));
    Store(k, parts[1]);
    Store(v, parts[2]);
  };
}

}  // namespace emulator
