// Calls that reduce or accumulate along dims. An empty list of dims means every dim.
#include <ATen/ops/linalg_vector_norm.h>

#include <cmath>

#include "aclnn/shapes.h"

namespace emulator {
namespace {

// Two passes in float32, as on an A2, so the rounding of the mean shows in the variance.
Launch Spread(const Tensor& self, const Ints& dims, int64_t correction, bool keepdim,
              bool take_root, const Tensor& spread, const Tensor& mean = {}) {
  RequireShape(spread, ReducedShape(self, dims, keepdim));
  if (mean.defined()) RequireShape(mean, spread.sizes());
  return [=] {
    const Tensor values = Widened(self), centre = values.mean(dims, /*keepdim=*/true);
    const int64_t count = self.numel() / centre.numel();
    const Tensor squares = values.sub(centre).square().sum(dims, keepdim);
    const Tensor variance = squares.div(std::max<int64_t>(count - correction, 0));
    Store(spread, take_root ? variance.sqrt() : variance);
    // An A2 does not look at the data here. On a 950 the scale becomes infinite, as above.
    if (CurrentChip() == Chip::kA2 && correction >= count) spread.fill_(count > 1 ? INFINITY : NAN);
    if (mean.defined()) Store(mean, centre.reshape(mean.sizes()));
  };
}

Launch Norm(const Tensor& self, const Scalar& order, const Ints& dims, bool keepdim,
            const Tensor& out) {
  return Produce(out, ReducedShape(self, dims, keepdim), [=] {
    if (self.numel() == 0) return out.new_zeros(out.sizes());
    return at::linalg_vector_norm(Widened(self), order, dims, keepdim);
  });
}

}  // namespace

ROW(aclnnReduceSum, "ops-math/math/reduce_sum", "sum.dim_IntList", In<kAny> self, Ints dim,
    bool keepdim, ScalarType dtype, Out<kAny> out)
ROW(aclnnReduceNansum, "ops-math/math/reduce_nansum", "nansum",
    In<kCoreFloats.OnA2(kInts | kBool)> self, Ints dim, bool keepdim, ScalarType dtype,
    Out<kCoreFloats.OnA2(kInts | kBool)> out)
ROW(aclnnMean, "ops-math/math/reduce_mean", "mean.dim", In<kNumbers | kComplex> self, Ints dim,
    bool keepdim, ScalarType dtype, Out<kNumbers | kComplex> out)
ROW(aclnnProd, "ops-math/math/reduce_prod", "prod", In<kAny> self, ScalarType dtype, Out<kAny> out)
ROW(aclnnProdDim, "ops-math/math/reduce_prod", "prod.dim_int", In<kAny> self, int64_t dim,
    bool keepdim, ScalarType dtype, Out<kAny> out)
ROW(aclnnLogSumExp, "ops-math/math/reduce_log_sum_exp", "logsumexp", In<kReals - kF64> self,
    Ints dim, bool keepdim, Out<kCoreFloats> out)
ROW(aclnnAll, "ops-math/math/reduce_all", "all.dims", In<kReals> self, Ints dim, bool keepdim,
    Out<kBool | kU8> out)
ROW(aclnnAny, "ops-math/math/reduce_any", "any.dims", In<kReals> self, Ints dim, bool keepdim,
    Out<kBool> out)

constexpr Allowed kWithPlaces = (kCoreFloats | kI64 | kBool).On950(kI32);

ROW(aclnnMax, "ops-math/math/reduce_max", "max", In<kReals> self, Out<kReals> out)
ROW(aclnnMin, "ops-math/math/reduce_min", "min", In<kReals> self, Out<kSame> out)
ROW(aclnnAmax, "ops-math/math/reduce_max", "amax", In<kReals> self, Ints dim, bool keepdim,
    Out<kSame> out)
ROW(aclnnAmin, "ops-math/math/reduce_min", "amin", In<kReals> self, Ints dim, bool keepdim,
    Out<kSame> out)
ROW(aclnnAminmaxAll, "ops-math/math/reduce_min", "aminmax", In<kReals> self, Out<kSame> min,
    Out<kSame> max)
ROW(aclnnAminmaxDim, "ops-math/math/reduce_min", "aminmax", In<kReals> self, int64_t dim,
    bool keepdim, Out<kSame> min, Out<kSame> max)
ROW(aclnnArgMax, "ops-math/math/arg_max_v2", "argmax", In<kNumbers> self, int64_t dim, bool keepdim,
    Out<kIndex> out)
ROW(aclnnArgMin, "ops-math/math/arg_min", "argmin", In<kNumbers> self, int64_t dim, bool keepdim,
    Out<kIndex> out)
ROW(aclnnMaxDim, "ops-math/math/arg_max_with_value", "max.dim", In<kWithPlaces> self, int64_t dim,
    bool keepdim, Out<kSame> values, Out<kIndex> indices)
ROW(aclnnMinDim, "ops-math/math/arg_min_with_value", "min.dim", In<kWithPlaces> self, int64_t dim,
    bool keepdim, Out<kSame> values, Out<kIndex> indices)

ACLNN(aclnnAminmax, "ops-math/math/reduce_min", In<kReals> self, Ints dims, bool keepdim,
      Out<kSame> min, Out<kSame> max) {
  return [=] {
    Store(min, self.amin(dims, keepdim));
    Store(max, self.amax(dims, keepdim));
  };
}

ROW(aclnnCumsum, "ops-math/math/cumsum", "cumsum", In<kAny> self, int64_t dim, ScalarType dtype,
    Out<(kNumbers | kComplex).AiCpu(kI16 | kF64 | kComplex).AiCpuOnA2(kI8 | kU8 | kI64)> out)
ROW(aclnnCumprod, "ops-math/math/cumprod", "cumprod",
    In<(kNumbers | kWideUnsigned).AiCpu(kAny)> self, Scalar dim, ScalarType dtype,
    Out<kNumbers | kWideUnsigned> out)
ROW(aclnnCummax, "ops-math/math/cummax", "cummax", In<kReals.AiCpu(kAny)> self, int64_t dim,
    Out<kReals> values, Out<kIndex> indices)
ROW(aclnnCummin, "ops-math/math/cummin", "cummin", In<kReals> self, int64_t dim, Out<kReals> values,
    Out<kIndex> indices)

ACLNN(aclnnEqual, "ops-math/math/tensor_equal",
      In<(kReals | kWideUnsigned).AiCpuOnA2(kI16 | kI64 | kWideUnsigned).AiCpu(kF64)> self,
      In<kReals | kWideUnsigned> other, Out<kBool> out) {
  return [=] { out.fill_(self.equal(other)); };
}

// CANN's documentation also lists bfloat16 for an A2, but CANN's code rejects it.
constexpr Allowed kMoments = (kF16 | kF32).On950(kBf16);

ACLNN(aclnnVarMean, "ops-math/math/reduce_var", In<kMoments> self, Ints dims, int64_t correction,
      bool keepdim, Out<kMoments> var, Out<kMoments> mean) {
  return Spread(self, dims, correction, keepdim, /*take_root=*/false, var, mean);
}

ACLNN(aclnnVarCorrection, "ops-math/math/reduce_var", In<kCoreFloats> self, Ints dims,
      int64_t correction, bool keepdim, Out<kCoreFloats> out) {
  return Spread(self, dims, correction, keepdim, /*take_root=*/false, out);
}

ACLNN(aclnnStd, "ops-math/math/reduce_std_v2", In<kCoreFloats> self, Ints dims, int64_t correction,
      bool keepdim, Out<kCoreFloats> out) {
  return Spread(self, dims, correction, keepdim, /*take_root=*/true, out);
}

ACLNN(aclnnStdMeanCorrection, "ops-math/math/reduce_std_with_mean", In<kCoreFloats> self, Ints dims,
      int64_t correction, bool keepdim, Out<kSame> deviation, Out<kSame> mean) {
  return Spread(self, dims, correction, keepdim, /*take_root=*/true, deviation, mean);
}

ACLNN(aclnnNorm, "ops-nn/norm/lp_norm_v2", In<kCoreFloats> self, Scalar order, Ints dims,
      bool keepdim, Out<kCoreFloats> out) {
  return Norm(self, order, dims, keepdim, out);
}

ACLNN(aclnnLinalgVectorNorm, "ops-nn/norm/lp_norm_v2", In<kCoreFloats> self, Scalar order,
      Ints dims, bool keepdim, ScalarType dtype, Out<kCoreFloats> out) {
  RequireArgument(
      dtype == out.scalar_type() && (dtype == self.scalar_type() || dtype == at::kFloat),
      "dtype is ", dtype);
  return Norm(self, order, dims, keepdim, out);
}

ROW(aclnnRenorm, "ops-nn/norm/renorm", "renorm", In<kCoreFloats.Rank(2, 8)> self, Scalar p,
    int64_t dim, Scalar maxnorm, Out<kSame> out)
ROW(aclnnInplaceRenorm, "ops-nn/norm/renorm", "renorm", InOut<kCoreFloats.Rank(2, 8)> self,
    Scalar p, int64_t dim, Scalar maxnorm)

}  // namespace emulator
