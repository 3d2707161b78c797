// Calls that work on each tensor of a list. If a call has a V2, torch_npu uses only the V2.

#include <ATen/ops/linalg_vector_norm.h>
#include <ATen/ops/pow.h>
#include <ATen/ops/zeros_like.h>

#include <cmath>

#include "aclnn/calls/lists.h"

namespace emulator {
namespace {

constexpr Allowed kSmallInts = kI16 | kI8 | kU8, kArithmetic = kCoreFloats | kI32;

// Computes one result from the tensors at one index of the lists.
using Formula = std::function<Tensor(const Tensors& x, size_t place)>;

Launch ForEach(const Tensors& outs, std::vector<Tensors> lists, Formula formula) {
  RequireOneDtype(lists[0]);
  RequireAlike({lists[0], outs});
  RequireAlike(lists);
  return [=] {
    for (size_t place = 0; place < outs.size(); ++place) {
      Tensors operands;
      for (const Tensors& list : lists) operands.push_back(Widened(list[place]));
      Store(outs[place], formula(operands, place));
    }
  };
}

// A single scalar reaches the kernel as a tensor. On the A2, that is float16 for a float16 list.
Scalar AsPassed(const Scalar& scalar, const Tensors& list) {
  RequireArgument(!list.empty(), "the list is empty");
  if (!list[0].is_floating_point()) return scalar.toLong();
  const bool rounded = list[0].scalar_type() == at::kHalf && CurrentChip() != Chip::k950;
  return rounded ? double{at::Half(scalar.toDouble())} : scalar.toDouble();
}

}  // namespace

// The families of calls. A formula reads x[0], x[1] and x[2], and the scalar s.
#define FOREACH(name, folder, ...) \
  ACLNN(aclnnForeach##name, "ops-nn/foreach/foreach_" folder, __VA_ARGS__)
#define FORMULA(result) [=](const Tensors& x, size_t place) { return result; }

#define UNARY(name, folder, dtypes, result)                      \
  FOREACH(name, folder, InList<dtypes> x1, OutList<kSame> out) { \
    return ForEach(out, {x1}, FORMULA(result));                  \
  }

#define BINARY(name, folder, dtypes, result)                                       \
  FOREACH(name, folder, InList<dtypes> x1, InList<kSame> x2, OutList<kSame> out) { \
    return ForEach(out, {x1, x2}, FORMULA(result));                                \
  }

#define WITH_SCALAR(name, folder, dtypes, result)                               \
  FOREACH(name, folder, InList<dtypes> x1, Scalar scalar, OutList<kSame> out) { \
    const Scalar s = AsPassed(scalar, x1);                                      \
    return ForEach(out, {x1}, FORMULA(result));                                 \
  }

#define WITH_SCALARS(name, folder, dtypes, method)                                \
  FOREACH(name, folder, InList<dtypes> x1, Scalars scalars, OutList<kSame> out) { \
    RequireArgument(scalars.size() == x1.size(), "the lists differ in length");   \
    return ForEach(out, {x1}, FORMULA(x[0].method(scalars[place])));              \
  }

#define WITH_ALPHA(name, folder, dtypes, method)                                                 \
  FOREACH(name, folder, InList<dtypes> x1, InList<kSame> x2, Scalar alpha, OutList<kSame> out) { \
    const Scalar s = AsPassed(alpha, x1);                                                        \
    return ForEach(out, {x1, x2}, FORMULA(x[0].method(x[1], s)));                                \
  }

#define TERNARY(name, folder, dtypes, method)                                                     \
  FOREACH(name##V2, folder, InList<dtypes> x1, InList<kSame> x2, InList<kSame> x3, Scalar scalar, \
          OutList<kSame> out) {                                                                   \
    const Scalar s = AsPassed(scalar, x1);                                                        \
    return ForEach(out, {x1, x2, x3}, FORMULA(x[0].method(x[1], x[2], s)));                       \
  }                                                                                               \
  FOREACH(name##List, folder "_list", InList<dtypes> x1, InList<kSame> x2, InList<kSame> x3,      \
          In<kSame> scalars, OutList<kSame> out) {                                                \
    RequireShape(scalars, {std::ssize(x1)});                                                      \
    return ForEach(out, {x1, x2, x3}, FORMULA(x[0].method(x[1], x[2], scalars[place].item())));   \
  }

UNARY(Abs, "abs", kCoreFloats, x[0].abs())
UNARY(Acos, "acos", kCoreFloats, x[0].acos())
UNARY(Asin, "asin", kCoreFloats, x[0].asin())
UNARY(Atan, "atan", kCoreFloats, x[0].atan())
UNARY(Cos, "cos", kCoreFloats, x[0].cos())
UNARY(Cosh, "cosh", kCoreFloats, x[0].cosh())
UNARY(Erf, "erf", kCoreFloats, x[0].erf())
UNARY(Erfc, "erfc", kCoreFloats, x[0].erfc())
UNARY(Exp, "exp", kCoreFloats.OnA2(kSmallInts), x[0].exp())
UNARY(Expm1, "expm1", kCoreFloats | kSmallInts, x[0].expm1())
UNARY(Log, "log", kCoreFloats, x[0].log())
UNARY(Log10, "log10", kCoreFloats, x[0].log10())
UNARY(Log1p, "log1p", kCoreFloats, x[0].log1p())
UNARY(Log2, "log2", kCoreFloats, x[0].log2())
UNARY(Neg, "neg", kArithmetic.OnA2(kSmallInts), x[0].neg())
UNARY(Reciprocal, "reciprocal", kCoreFloats, x[0].reciprocal())
UNARY(Sigmoid, "sigmoid", kCoreFloats, x[0].sigmoid())
UNARY(Sign, "sign", kCoreFloats | kIndex | kI8, x[0].sign())
UNARY(Sin, "sin", kCoreFloats, x[0].sin())
UNARY(Sinh, "sinh", kCoreFloats, x[0].sinh())
UNARY(Sqrt, "sqrt", kCoreFloats, x[0].sqrt())
UNARY(Tan, "tan", kCoreFloats, x[0].tan())
UNARY(Tanh, "tanh", kCoreFloats, x[0].tanh())

BINARY(MulList, "mul_list", kArithmetic | kSmallInts, x[0].mul(x[1]))
BINARY(DivList, "div_list", kCoreFloats, x[0].div(x[1]))
BINARY(PowList, "pow_list", kArithmetic, x[0].pow(x[1]))
BINARY(MaximumList, "maximum_list", kArithmetic, x[0].maximum(x[1]))
BINARY(MinimumList, "minimum_list", kArithmetic, x[0].minimum(x[1]))

WITH_SCALAR(AddScalarV2, "add_scalar", kArithmetic.OnA2(kSmallInts), x[0].add(s))
WITH_SCALAR(SubScalarV2, "sub_scalar", kArithmetic, x[0].sub(s))
WITH_SCALAR(MulScalarV2, "mul_scalar", kArithmetic, x[0].mul(s))
WITH_SCALAR(DivScalarV2, "div_scalar", kCoreFloats, x[0].div(s))
WITH_SCALAR(PowScalarV2, "pow_scalar", kCoreFloats, x[0].pow(s))
WITH_SCALAR(MaximumScalarV2, "maximum_scalar", kArithmetic, x[0].clamp_min(s))
WITH_SCALAR(MinimumScalarV2, "minimum_scalar", kArithmetic, x[0].clamp_max(s))

WITH_SCALARS(AddScalarList, "add_scalar_list", kArithmetic, add)
WITH_SCALARS(SubScalarList, "sub_scalar_list", kArithmetic, sub)
WITH_SCALARS(MulScalarList, "mul_scalar_list", kArithmetic, mul)
WITH_SCALARS(DivScalarList, "div_scalar_list", kCoreFloats, div)
WITH_SCALARS(PowScalarList, "pow_scalar_list", kArithmetic, pow)
WITH_SCALARS(MaximumScalarList, "maximum_scalar_list", kArithmetic, clamp_min)
WITH_SCALARS(MinimumScalarList, "minimum_scalar_list", kArithmetic, clamp_max)

WITH_ALPHA(AddListV2, "add_list", kArithmetic | kSmallInts, add)
WITH_ALPHA(SubListV2, "sub_list", kArithmetic | kSmallInts, sub)

TERNARY(AddcmulScalar, "addcmul_scalar", kArithmetic, addcmul)
TERNARY(AddcdivScalar, "addcdiv_scalar", kCoreFloats, addcdiv)

FOREACH(LerpScalar, "lerp_scalar", InList<kCoreFloats> x1, InList<kSame> x2, Scalar weight,
        OutList<kSame> out) {
  return ForEach(out, {x1, x2}, FORMULA(x[0].lerp(x[1], weight)));
}

FOREACH(LerpList, "lerp_list", InList<kCoreFloats> x1, InList<kSame> x2, InList<kSame> weight,
        OutList<kSame> out) {
  return ForEach(out, {x1, x2, weight}, FORMULA(x[0].lerp(x[1], x[2])));
}

FOREACH(PowScalarAndTensor, "pow_scalar_and_tensor", Scalar base, InList<kArithmetic> x1,
        OutList<kArithmetic> out) {
  return ForEach(out, {x1}, FORMULA(at::pow(base, x[0])));
}

FOREACH(RoundOffNumberV2, "round_off_number", InList<kCoreFloats | kI16> x1, Scalar round_mode,
        OutList<kSame> out) {
  switch (round_mode.toLong()) {
    case 1:
      return ForEach(out, {x1}, FORMULA(x[0].round()));
    case 2:
      return ForEach(out, {x1}, FORMULA(x[0].floor()));
    case 3:
      return ForEach(out, {x1}, FORMULA(x[0].ceil()));
    case 5:
      return ForEach(out, {x1}, FORMULA(x[0].trunc()));
    case 7:
      return ForEach(out, {x1}, FORMULA(x[0].frac()));
  }
  throw Refusal(kNotModelled, Text("the emulator does not model roundMode ", round_mode.toLong()));
}

FOREACH(ZeroInplace, "zero_inplace", OutList<kArithmetic | kI16> out) {
  return ForEach(out, {out}, FORMULA(at::zeros_like(x[0])));
}

FOREACH(Copy, "copy", InList<kReals | kU16 | kU32> x1, OutList<kReals | kU16 | kU32> out) {
  RequireOneDtype(out);
  if (!x1.empty() && !out.empty()) {
    const ScalarType from = x1[0].scalar_type(), to = out[0].scalar_type();
    RequireArgument(from == to || (from == at::kFloat && at::isReducedFloatingType(to)) ||
                        (to == at::kFloat && at::isReducedFloatingType(from)),
                    "it does not convert ", from, " to ", to);
  }
  return ForEach(out, {x1}, FORMULA(x[0]));
}

FOREACH(Norm, "norm", InList<kCoreFloats> x1, Scalar order, OutList<kSame> out) {
  RequireArgument(x1.size() == out.size(), "the lists differ in length");
  // Any other order gives the Euclidean norm.
  const double asked = order.toDouble();
  const bool known = asked == 1 || (asked == INFINITY && CurrentChip() == Chip::k950);
  return [=] {
    for (size_t i = 0; i < out.size(); ++i) {
      Store(out[i], at::linalg_vector_norm(Widened(x1[i]), known ? asked : 2));
    }
  };
}

}  // namespace emulator
