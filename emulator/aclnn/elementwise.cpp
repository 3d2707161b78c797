// Calls that work element by element.
#include <ATen/ops/complex.h>
#include <ATen/ops/rsub.h>
#include <ATen/ops/threshold_backward.h>

#include "aclnn/shapes.h"

namespace emulator {

#define UNARY(call, method)                                         \
  ACLNN(call, In self, Out out) {                                   \
    return Elementwise(out, {self}, [=] { return self.method(); }); \
  }

#define WITH_TENSOR(call, method)                                               \
  ACLNN(call, In self, In other, Out out) {                                     \
    return Elementwise(out, {self, other}, [=] { return self.method(other); }); \
  }

#define WITH_SCALAR(call, method)                                        \
  ACLNN(call, In self, Scalar other, Out out) {                          \
    return Elementwise(out, {self}, [=] { return self.method(other); }); \
  }

UNARY(aclnnAbs, abs)
UNARY(aclnnBitwiseNot, bitwise_not)
UNARY(aclnnCeil, ceil)
UNARY(aclnnExp, exp)
UNARY(aclnnFloor, floor)
UNARY(aclnnIsFinite, isfinite)
UNARY(aclnnLog, log)
UNARY(aclnnLogicalNot, logical_not)
UNARY(aclnnNeg, neg)
UNARY(aclnnReciprocal, reciprocal)
UNARY(aclnnRelu, relu)
UNARY(aclnnSigmoid, sigmoid)
UNARY(aclnnSqrt, sqrt)

WITH_TENSOR(aclnnBitwiseAndTensor, bitwise_and)
WITH_TENSOR(aclnnBitwiseOrTensor, bitwise_or)
WITH_TENSOR(aclnnDiv, div)
WITH_TENSOR(aclnnEqTensor, eq)
WITH_TENSOR(aclnnGeTensor, ge)
WITH_TENSOR(aclnnGtTensor, gt)
WITH_TENSOR(aclnnLeTensor, le)
WITH_TENSOR(aclnnLogicalAnd, logical_and)
WITH_TENSOR(aclnnLogicalOr, logical_or)
WITH_TENSOR(aclnnLtTensor, lt)
WITH_TENSOR(aclnnMaximum, maximum)
WITH_TENSOR(aclnnMinimum, minimum)
WITH_TENSOR(aclnnMul, mul)
WITH_TENSOR(aclnnNeTensor, ne)

WITH_SCALAR(aclnnBitwiseAndScalar, bitwise_and)
WITH_SCALAR(aclnnClampMin, clamp_min)
WITH_SCALAR(aclnnDivs, div)
WITH_SCALAR(aclnnEqScalar, eq)
WITH_SCALAR(aclnnGeScalar, ge)
WITH_SCALAR(aclnnGtScalar, gt)
WITH_SCALAR(aclnnLeScalar, le)
WITH_SCALAR(aclnnLtScalar, lt)
WITH_SCALAR(aclnnMuls, mul)
WITH_SCALAR(aclnnNeScalar, ne)
WITH_SCALAR(aclnnPowTensorScalar, pow)

ACLNN(aclnnAdd, In self, In other, Scalar alpha, Out out) {
  return Elementwise(out, {self, other}, [=] { return self.add(other, alpha); });
}

ACLNN(aclnnAdds, In self, Scalar other, Scalar alpha, Out out) {
  return Elementwise(out, {self}, [=] { return self.add(other, alpha); });
}

ACLNN(aclnnSub, In self, In other, Scalar alpha, Out out) {
  return Elementwise(out, {self, other}, [=] { return self.sub(other, alpha); });
}

ACLNN(aclnnSubs, In self, Scalar other, Scalar alpha, Out out) {
  return Elementwise(out, {self}, [=] { return self.sub(other, alpha); });
}

ACLNN(aclnnRsubs, In self, Scalar other, Scalar alpha, Out out) {
  return Elementwise(out, {self}, [=] { return at::rsub(self, other, alpha); });
}

ACLNN(aclnnInplaceAdd, Out self, In other, Scalar alpha) {
  return aclnnAddBody(self, other, alpha, self);
}

ACLNN(aclnnInplaceAdds, Out self, Scalar other, Scalar alpha) {
  return aclnnAddsBody(self, other, alpha, self);
}

ACLNN(aclnnInplaceSub, Out self, In other, Scalar alpha) {
  return aclnnSubBody(self, other, alpha, self);
}

ACLNN(aclnnInplaceSubs, Out self, Scalar other, Scalar alpha) {
  return aclnnSubsBody(self, other, alpha, self);
}

ACLNN(aclnnInplaceMul, Out self, In other) { return aclnnMulBody(self, other, self); }
ACLNN(aclnnInplaceMuls, Out self, Scalar other) { return aclnnMulsBody(self, other, self); }
ACLNN(aclnnInplaceDiv, Out self, In other) { return aclnnDivBody(self, other, self); }
ACLNN(aclnnInplaceDivs, Out self, Scalar other) { return aclnnDivsBody(self, other, self); }
ACLNN(aclnnInplaceRelu, Out self) { return aclnnReluBody(self, self); }

ACLNN(aclnnClamp, In self, OptionalScalar low, OptionalScalar high, Out out) {
  Require(low || high, kNullArgument, "both bounds are null");
  return Elementwise(out, {self}, [=] { return self.clamp(low, high); });
}

ACLNN(aclnnSWhere, In condition, In self, In other, Out out) {
  return Elementwise(out, {condition, self, other},
                     [=] { return self.where(condition.to(at::kBool), other); });
}

ACLNN(aclnnIsClose, In self, In other, double rtol, double atol, bool equal_nan, Out out) {
  return Elementwise(out, {self, other},
                     [=] { return self.isclose(other, rtol, atol, equal_nan); });
}

ACLNN(aclnnThresholdBackward, In grad, In self, Scalar threshold, Out out) {
  return Elementwise(out, {grad, self},
                     [=] { return at::threshold_backward(grad, self, threshold); });
}

ACLNN(aclnnComplex, In real, In imag, Out out) {
  RequireArgument(out.scalar_type() == c10::toComplexType(real.scalar_type()), "out has dtype ",
                  out.scalar_type(), " for parts of dtype ", real.scalar_type());
  return Elementwise(out, {real, imag}, [=] { return at::complex(real, imag); });
}

ACLNN(aclnnForeachAddListV2, InList selves, InList others, Scalar alpha, OutList outs) {
  RequireArgument(selves.size() == others.size() && selves.size() == outs.size(),
                  "the lists differ in length");
  return [=] {
    for (size_t i = 0; i < outs.size(); ++i) Store(outs[i], selves[i].add(others[i], alpha));
  };
}

ACLNN(aclnnForeachMulScalarV2, InList selves, Scalar factor, OutList outs) {
  RequireArgument(selves.size() == outs.size(), "the lists differ in length");
  return [=] {
    for (size_t i = 0; i < outs.size(); ++i) Store(outs[i], selves[i].mul(factor));
  };
}

}  // namespace emulator
