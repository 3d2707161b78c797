// Calls that work element by element.
#include <ATen/ops/complex.h>
#include <ATen/ops/rsub.h>
#include <ATen/ops/threshold_backward.h>

#include "aclnn/shapes.h"

namespace emulator {

ROW(aclnnAbs, "ops-math/math/abs", "abs", In<kReals | kC32 | kC64> self, Out<kReals> out)
ROW(aclnnBitwiseNot, "ops-math/math/bitwise_not", "bitwise_not", In<kInts | kBool> self,
    Out<kSame> out)
ROW(aclnnCeil, "ops-math/math/ceil", "ceil", In<kFloats> self, Out<kSame> out)
ROW(aclnnExp, "ops-math/math/exp", "exp", In<kInexact | kBool | kI64> self, Out<kInexact> out)
ROW(aclnnFloor, "ops-math/math/floor", "floor", In<kNumbers> self, Out<kSame> out)
ROW(aclnnIsFinite, "ops-math/math/is_finite", "isfinite", In<kFloats> self, Out<kBool> out)
ROW(aclnnLog, "ops-math/math/log", "log", In<kAny> self, Out<kInexact> out)
ROW(aclnnLogicalNot, "ops-math/math/logical_not", "logical_not", In<kReals> self, Out<kReals> out)
ROW(aclnnNeg, "ops-math/math/neg", "neg", In<kInexact | kIndex | kI8> self,
    Out<kInexact | kIndex | kI8> out)
ROW(aclnnReciprocal, "ops-math/math/reciprocal", "reciprocal", In<kAny> self, Out<kInexact> out)
ROW(aclnnSqrt, "ops-math/math/sqrt", "sqrt", In<kAny> self, Out<kInexact> out)

ROW(aclnnBitwiseAndTensor, "ops-math/math/bitwise_and", "bitwise_and.Tensor",
    In<kInts | kBool> self, In<kInts | kBool> other, Out<kInts | kBool> out)
ROW(aclnnBitwiseOrTensor, "ops-math/math/bitwise_or", "bitwise_or.Tensor", In<kInts | kBool> self,
    In<kInts | kBool> other, Out<kInts | kBool> out)
ROW(aclnnDiv, "ops-math/math/div", "div.Tensor", In<kAny> self, In<kAny> other, Out<kInexact> out)
ROW(aclnnEqTensor, "ops-math/math/equal", "eq.Tensor", In<kAny> self, In<kAny> other, Out<kAny> out)
ROW(aclnnGeTensor, "ops-math/math/greater_equal", "ge.Tensor", In<kReals> self, In<kReals> other,
    Out<kAny> out)
ROW(aclnnGtTensor, "ops-math/math/greater", "gt.Tensor", In<kReals> self, In<kReals> other,
    Out<kAny> out)
ROW(aclnnLeTensor, "ops-math/math/less_equal", "le.Tensor", In<kReals> self, In<kReals> other,
    Out<kAny> out)
ROW(aclnnLogicalAnd, "ops-math/math/logical_and", "logical_and", In<kAny> self, In<kAny> other,
    Out<kAny> out)
ROW(aclnnLogicalOr, "ops-math/math/logical_or", "logical_or", In<kAny> self, In<kAny> other,
    Out<kAny> out)
ROW(aclnnLtTensor, "ops-math/math/less", "lt.Tensor", In<kReals> self, In<kReals> other,
    Out<kAny> out)
ROW(aclnnMaximum, "ops-math/math/maximum", "maximum", In<kReals> self, In<kReals> other,
    Out<kReals> out)
ROW(aclnnMinimum, "ops-math/math/minimum", "minimum", In<kReals> self, In<kReals> other,
    Out<kReals> out)
ROW(aclnnMul, "ops-math/math/mul", "mul.Tensor", In<kAny> self, In<kAny> other, Out<kAny> out)
ROW(aclnnNeTensor, "ops-math/math/not_equal", "ne.Tensor", In<kAny> self, In<kAny> other,
    Out<kAny> out)

ROW(aclnnBitwiseAndScalar, "ops-math/math/bitwise_and", "bitwise_and.Scalar",
    In<kInts | kBool> self, Scalar other, Out<kReals> out)
ROW(aclnnClampMin, "ops-math/conversion/clip_by_value_v2", "clamp_min", In<kNumbers> self,
    Scalar min, Out<kNumbers> out)
ROW(aclnnDivs, "ops-math/math/div", "div.Scalar", In<kAny> self, Scalar other, Out<kInexact> out)
ROW(aclnnEqScalar, "ops-math/math/equal", "eq.Scalar", In<kAny> self, Scalar other, Out<kAny> out)
ROW(aclnnGeScalar, "ops-math/math/greater_equal", "ge.Scalar", In<kReals> self, Scalar other,
    Out<kAny> out)
ROW(aclnnGtScalar, "ops-math/math/greater", "gt.Scalar", In<kReals> self, Scalar other,
    Out<kAny> out)
ROW(aclnnLeScalar, "ops-math/math/less_equal", "le.Scalar", In<kReals> self, Scalar other,
    Out<kAny> out)
ROW(aclnnLtScalar, "ops-math/math/less", "lt.Scalar", In<kReals> self, Scalar other, Out<kAny> out)
ROW(aclnnMuls, "ops-math/math/muls", "mul.Scalar", In<kAny> self, Scalar other, Out<kAny> out)
ROW(aclnnNeScalar, "ops-math/math/not_equal", "ne.Scalar", In<kAny> self, Scalar other,
    Out<kAny> out)
ROW(aclnnPowTensorScalar, "ops-math/math/pow", "pow.Tensor_Scalar", In<kAny> self, Scalar exponent,
    Out<kAny> out)

ACLNN(aclnnAdd, "ops-math/math/add", In<kAny> self, In<kAny> other, Scalar alpha, Out<kAny> out) {
  return Elementwise(out, {self, other}, [=] { return self.add(other, alpha); });
}

ACLNN(aclnnAdds, "ops-math/math/add", In<kAny> self, Scalar other, Scalar alpha, Out<kAny> out) {
  return Elementwise(out, {self}, [=] { return self.add(other, alpha); });
}

ACLNN(aclnnSub, "ops-math/math/sub", In<kAny> self, In<kAny> other, Scalar alpha, Out<kAny> out) {
  return Elementwise(out, {self, other}, [=] { return self.sub(other, alpha); });
}

ACLNN(aclnnSubs, "ops-math/math/sub", In<kAny> self, Scalar other, Scalar alpha, Out<kAny> out) {
  return Elementwise(out, {self}, [=] { return self.sub(other, alpha); });
}

ACLNN(aclnnRsubs, "ops-math/math/sub", In<kNumbers | kComplex> self, Scalar other, Scalar alpha,
      Out<kNumbers | kComplex> out) {
  return Elementwise(out, {self}, [=] { return at::rsub(self, other, alpha); });
}

ROW(aclnnInplaceAdd, "ops-math/math/add", "add.Tensor", InOut<kAny> self, In<kAny> other,
    Scalar alpha)

ROW(aclnnInplaceAdds, "ops-math/math/add", "add.Scalar", InOut<kAny> self, Scalar other,
    Scalar alpha)

ROW(aclnnInplaceSub, "ops-math/math/sub", "sub.Tensor", InOut<kAny> self, In<kAny> other,
    Scalar alpha)

ROW(aclnnInplaceSubs, "ops-math/math/sub", "sub.Scalar", InOut<kAny> self, Scalar other,
    Scalar alpha)

ROW(aclnnInplaceMul, "ops-math/math/mul", "mul.Tensor", InOut<kAny> self, In<kAny> other)
ROW(aclnnInplaceMuls, "ops-math/math/muls", "mul.Scalar", InOut<kAny> self, Scalar other)
ROW(aclnnInplaceDiv, "ops-math/math/div", "div.Tensor", InOut<kInexact> self, In<kAny> other)
ROW(aclnnInplaceDivs, "ops-math/math/div", "div.Scalar", InOut<kInexact> self, Scalar other)

ACLNN(aclnnClamp, "ops-math/conversion/clip_by_value_v2", In<kNumbers> self, OptionalScalar low,
      OptionalScalar high, Out<kNumbers> out) {
  Require(low || high, kNullArgument, "both bounds are null");
  return Elementwise(out, {self}, [=] { return self.clamp(low, high); });
}

ACLNN(aclnnSWhere, "ops-math/math/select", In<kBool | kU8> condition, In<kAny> self, In<kAny> other,
      Out<kAny> out) {
  return Elementwise(out, {condition, self, other},
                     [=] { return self.where(condition.to(at::kBool), other); });
}

ACLNN(aclnnIsClose, "ops-math/math/is_close", In<kReals> self, In<kSame> other, double rtol,
      double atol, bool equal_nan, Out<kBool> out) {
  return Elementwise(out, {self, other},
                     [=] { return self.isclose(other, rtol, atol, equal_nan); });
}

ACLNN(aclnnComplex, "ops-math/math/complex", In<kF16 | kF32 | kF64> real, In<kSame> imag,
      Out<kC32 | kComplex> out) {
  RequireArgument(out.scalar_type() == c10::toComplexType(real.scalar_type()), "out has dtype ",
                  out.scalar_type(), " for parts of dtype ", real.scalar_type());
  return Elementwise(out, {real, imag}, [=] { return at::complex(real, imag); });
}

}  // namespace emulator
