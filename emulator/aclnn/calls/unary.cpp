// Functions of one tensor, element by element.

#include "aclnn/shapes.h"

namespace emulator {

ROW(aclnnAbs, "ops-math/math/abs", "abs", In<(kReals | kC64).On950(kC32)> self, Out<kReals> out)
ROW(aclnnAcos, "ops-math/math/acos", "acos", In<kReals> self, Out<kFloats> out)
ROW(aclnnInplaceAcos, "ops-math/math/acos", "acos", InOut<kFloats> self)
ROW(aclnnAcosh, "ops-math/math/acosh", "acosh", In<kAny> self, Out<kInexact> out)
ROW(aclnnInplaceAcosh, "ops-math/math/acosh", "acosh", InOut<kInexact> self)
ROW(aclnnAngleV2, "ops-math/math/angle_v2", "angle", In<kCoreFloats | kInts | kBool | kC64> self,
    Out<kCoreFloats> out)
ROW(aclnnAsin, "ops-math/math/asin", "asin", In<kReals> self, Out<kFloats> out)
ROW(aclnnInplaceAsin, "ops-math/math/asin", "asin", InOut<kFloats> self)
ROW(aclnnAsinh, "ops-math/math/asinh", "asinh", In<kAny> self, Out<kInexact> out)
ROW(aclnnInplaceAsinh, "ops-math/math/asinh", "asinh", InOut<kInexact> self)
ROW(aclnnAtan, "ops-math/math/atan", "atan", In<kReals> self, Out<kFloats> out)
ROW(aclnnInplaceAtan, "ops-math/math/atan", "atan", InOut<kFloats> self)
ROW(aclnnAtanh, "ops-math/math/atanh", "atanh", In<kAny> self, Out<kInexact> out)
ROW(aclnnInplaceAtanh, "ops-math/math/atanh", "atanh", InOut<kInexact> self)
ROW(aclnnCeil, "ops-math/math/ceil", "ceil", In<kFloats> self, Out<kSame> out)
ROW(aclnnInplaceCeil, "ops-math/math/ceil", "ceil", InOut<kFloats> self)
ROW(aclnnCos, "ops-math/math/cos", "cos", In<kAny> self, Out<kInexact> out)
ROW(aclnnInplaceCos, "ops-math/math/cos", "cos", InOut<kInexact> self)
ROW(aclnnCosh, "ops-math/math/cosh", "cosh", In<kAny> self, Out<kInexact> out)
ROW(aclnnInplaceCosh, "ops-math/math/cosh", "cosh", InOut<kInexact> self)
ROW(aclnnErf, "ops-math/math/erf", "erf", In<kFloats | kBool | kI64> self, Out<kFloats> out)
ROW(aclnnInplaceErf, "ops-math/math/erf", "erf", InOut<kFloats> self)
ROW(aclnnErfc, "ops-math/math/erfc", "erfc", In<kFloats | kBool | kI64> self, Out<kFloats> out)
ROW(aclnnInplaceErfc, "ops-math/math/erfc", "erfc", InOut<kFloats> self)
ROW(aclnnErfinv, "ops-nn/activation/erfinv", "erfinv", In<kReals - kF64> self, Out<kFloats> out)
ROW(aclnnInplaceErfinv, "ops-nn/activation/erfinv", "erfinv", InOut<kCoreFloats> self)
ROW(aclnnExp, "ops-math/math/exp", "exp", In<kInexact | kBool | kI64> self, Out<kInexact> out)
ROW(aclnnInplaceExp, "ops-math/math/exp", "exp", InOut<kInexact> self)
ROW(aclnnExp2, "ops-math/math/pow", "exp2", In<kReals> self, Out<kFloats> out)
ROW(aclnnInplaceExp2, "ops-math/math/pow", "exp2", InOut<kFloats> self)
ROW(aclnnExpm1, "ops-math/math/expm1", "expm1", In<kCoreFloats | kBool | kI64> self,
    Out<kCoreFloats> out)
ROW(aclnnInplaceExpm1, "ops-math/math/expm1", "expm1", InOut<kCoreFloats> self)
ROW(aclnnFloor, "ops-math/math/floor", "floor", In<kNumbers | kWideUnsigned> self, Out<kSame> out)
ROW(aclnnInplaceFloor, "ops-math/math/floor", "floor", InOut<kNumbers | kWideUnsigned> self)
ROW(aclnnFrac, "ops-math/math/sub", "frac", In<kCoreFloats | kInts> self, Out<kSame> out)
ROW(aclnnInplaceFrac, "ops-math/math/sub", "frac", InOut<kCoreFloats | kInts> self)
ROW(aclnnLog, "ops-math/math/log", "log", In<kAny> self, Out<kInexact> out)
ROW(aclnnInplaceLog, "ops-math/math/log", "log", InOut<kInexact> self)
ROW(aclnnLog10, "ops-math/math/log", "log10", In<kAny> self, Out<kInexact> out)
ROW(aclnnInplaceLog10, "ops-math/math/log", "log10", InOut<kInexact> self)
ROW(aclnnLog1p, "ops-math/math/log1p", "log1p", In<kReals> self, Out<kFloats> out)
ROW(aclnnInplaceLog1p, "ops-math/math/log1p", "log1p", InOut<kFloats> self)
ROW(aclnnLog2, "ops-math/math/log", "log2", In<kAny> self, Out<kInexact> out)
ROW(aclnnInplaceLog2, "ops-math/math/log", "log2", InOut<kInexact> self)
ROW(aclnnNeg, "ops-math/math/neg", "neg", In<kInexact | kIndex | kI8> self,
    Out<kInexact | kIndex | kI8> out)
ROW(aclnnReciprocal, "ops-math/math/reciprocal", "reciprocal", In<kAny> self, Out<kInexact> out)
ROW(aclnnInplaceReciprocal, "ops-math/math/reciprocal", "reciprocal", InOut<kInexact> self)
ROW(aclnnRound, "ops-math/math/round", "round", In<kFloats | kIndex> self, Out<kSame> out)
ROW(aclnnRsqrt, "ops-math/math/rsqrt", "rsqrt", In<kAny> self, Out<kInexact> out)
ROW(aclnnInplaceRsqrt, "ops-math/math/rsqrt", "rsqrt", InOut<kInexact> self)
ROW(aclnnSin, "ops-math/math/sin", "sin", In<kAny> self, Out<kInexact> out)
ROW(aclnnInplaceSin, "ops-math/math/sin", "sin", InOut<kInexact> self)
ROW(aclnnSinc, "ops-math/math/sinc", "sinc", In<kReals> self, Out<kFloats> out)
ROW(aclnnInplaceSinc, "ops-math/math/sinc", "sinc", InOut<kFloats> self)
ROW(aclnnSinh, "ops-math/math/sinh", "sinh", In<kAny> self, Out<kInexact> out)
ROW(aclnnInplaceSinh, "ops-math/math/sinh", "sinh", InOut<kInexact> self)
ROW(aclnnSqrt, "ops-math/math/sqrt", "sqrt", In<kAny> self, Out<kInexact> out)
ROW(aclnnInplaceSqrt, "ops-math/math/sqrt", "sqrt", InOut<kInexact> self)
ROW(aclnnTan, "ops-math/math/tan", "tan", In<kAny> self, Out<kInexact> out)
ROW(aclnnInplaceTan, "ops-math/math/tan", "tan", InOut<kInexact> self)
ROW(aclnnTanh, "ops-math/math/tanh", "tanh", In<kCoreFloats | kInts | kBool> self,
    Out<kCoreFloats> out)
ROW(aclnnInplaceTanh, "ops-math/math/tanh", "tanh", InOut<kCoreFloats> self)
ROW(aclnnTrunc, "ops-math/math/trunc", "trunc", In<kCoreFloats.On950(kI32 | kI8 | kU8)> self,
    Out<kSame> out)
ROW(aclnnRoundDecimals, "ops-math/math/round", "round.decimals", In<kFloats | kIndex> self,
    int64_t decimals, Out<kSame> out)
ROW(aclnnInplaceRoundDecimals, "ops-math/math/round", "round.decimals",
    InOut<kFloats | kIndex> self, int64_t decimals)
ROW(aclnnSign, "ops-math/math/sign", "sgn", In<kInexact | kIndex | kBool> self, Out<kSame> out)
ROW(aclnnNanToNum, "ops-math/math/nan_to_num", "nan_to_num", In<kCoreFloats | kInts | kBool> self,
    float nan, float posinf, float neginf, Out<kSame> out)
ROW(aclnnInplaceNanToNum, "ops-math/math/nan_to_num", "nan_to_num",
    InOut<kCoreFloats | kInts | kBool> self, float nan, float posinf, float neginf)

// A negative eps stands for none, as it does inside ATen.
ROW(aclnnLogit, "ops-nn/loss/logit", "logit", In<kCoreFloats> self, double eps, Out<kSame> out)
ROW(aclnnLogitGrad, "ops-nn/loss/logit_grad", "logit_backward", In<kCoreFloats> self,
    In<kSame> grad_output, double eps, Out<kSame> out)

}  // namespace emulator
