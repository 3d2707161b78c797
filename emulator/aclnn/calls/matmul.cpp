// Matrix products, in float32: the reduced precision that cubeMathType allows is not modelled.

#include "aclnn/shapes.h"

namespace emulator {

ACLNN(aclnnMatmul, "ops-nn/matmul/mat_mul_v3", In<kCoreFloats.Rank(1, 6)> self,
      In<kCoreFloats.Rank(1, 6)> other, Out<kCoreFloats.Rank(0, 6)> out,
      int8_t /*cube_math_type*/) {
  return [=] { Store(out, Widened(self).matmul(Widened(other))); };
}

ACLNN(aclnnMm, "ops-nn/matmul/mat_mul_v3", In<kCoreFloats.Rank(2)> self,
      In<kCoreFloats.Rank(2)> other, Out<kCoreFloats.Rank(2)> out, int8_t /*cube_math_type*/) {
  RequireArgument(self.size(1) == other.size(0), "the inner sizes differ");
  return Produce(out, {self.size(0), other.size(1)},
                 [=] { return Widened(self).mm(Widened(other)); });
}

ACLNN(aclnnAddmm, "ops-nn/matmul/mat_mul_v3", In<kCoreFloats.Rank(1, 2)> self,
      In<kCoreFloats.Rank(2)> left, In<kCoreFloats.Rank(2)> right, Scalar beta, Scalar alpha,
      Out<kCoreFloats.Rank(2)> out, int8_t /*cube_math_type*/) {
  RequireArgument(left.size(1) == right.size(0), "the inner sizes differ");
  return Produce(out, {left.size(0), right.size(1)},
                 [=] { return Widened(self).addmm(Widened(left), Widened(right), beta, alpha); });
}

}  // namespace emulator
