// Distances between each pair of vectors.
#include <ATen/ops/_cdist_backward.h>
#include <ATen/ops/cdist.h>

#include <cmath>

#include "aclnn/shapes.h"

namespace emulator {
namespace {

constexpr int64_t kWithoutMatmul = 2;

}  // namespace

ROW(aclnnPdist, OnlyA2("ops-math/math/pdist"), "pdist", In<(kF16 | kF32).Rank(2)> self, float p,
    Out<kSame.Rank(1)> out)

ACLNN(aclnnCdist, Source("ops-math/math/cdist").Since(9, 0), In<kCoreFloats.Rank(2, 8)> first,
      In<kSame.Rank(2, 8)> second, float p, int64_t compute_mode, Out<kSame.Rank(2, 8)> out) {
  RequireArgument(p >= 0, "p is ", p);
  RequireArgument(p != 2 || compute_mode == kWithoutMatmul, "compute_mode is ", compute_mode,
                  ", but must be 2 where p is 2");
  return [=] { Store(out, at::cdist(Widened(first), Widened(second), p, kWithoutMatmul)); };
}

// torch_npu passes an infinite p as -1.
ACLNN(aclnnCdistBackward, Source("ops-math/math/cdist_grad").Since(9, 0),
      In<kCoreFloats.Rank(2, 7)> grad, In<kSame> first, In<kSame> second, In<kSame> distances,
      float p, Out<kSame> out) {
  RequireArgument(p >= 0 || p == -1, "p is ", p);
  RequireShape(distances, grad.sizes());
  return Produce(out, first.sizes(), [=] {
    return at::_cdist_backward(Widened(grad).contiguous(), Widened(first), Widened(second),
                               p == -1 ? INFINITY : p, Widened(distances).contiguous())
        .view(first.sizes());
  });
}

}  // namespace emulator
