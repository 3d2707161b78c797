// Calls that reduce or order along dims.
#include <cmath>

#include "aclnn/shapes.h"

namespace emulator {
namespace {

Launch Reduce(const Tensor& self, const Ints& dims, bool keepdim, const Output& out,
              Compute compute) {
  return Produce(out, ReducedShape(self, dims, keepdim), compute);
}

at::OptionalIntArrayRef EveryDimIfEmpty(const Ints& dims) {
  return dims.empty() ? at::OptionalIntArrayRef() : at::OptionalIntArrayRef(dims);
}

void StoreWithIndices(const Output& values, const Output& indices,
                      const std::tuple<Tensor, Tensor>& result) {
  Store(values, std::get<0>(result));
  Store(indices, std::get<1>(result));
}

}  // namespace

ACLNN(aclnnReduceSum, "ops-math/math/reduce_sum", In<kAny> self, Ints dims, bool keepdim,
      ScalarType dtype, Out<kAny> out) {
  return Reduce(self, dims, keepdim, out, [=] { return self.sum(dims, keepdim, dtype); });
}

ACLNN(aclnnMean, "ops-math/math/reduce_mean", In<kNumbers | kComplex> self, Ints dims, bool keepdim,
      ScalarType dtype, Out<kNumbers | kComplex> out) {
  return Reduce(self, dims, keepdim, out, [=] { return self.mean(dims, keepdim, dtype); });
}

ACLNN(aclnnAmax, "ops-math/math/reduce_max", In<kReals> self, Ints dims, bool keepdim,
      Out<kSame> out) {
  return Reduce(self, dims, keepdim, out, [=] { return self.amax(dims, keepdim); });
}

ACLNN(aclnnAmin, "ops-math/math/reduce_min", In<kReals> self, Ints dims, bool keepdim,
      Out<kSame> out) {
  return Reduce(self, dims, keepdim, out, [=] { return self.amin(dims, keepdim); });
}

ACLNN(aclnnAll, "ops-math/math/reduce_all", In<kReals> self, Ints dims, bool keepdim,
      Out<kBool | kU8> out) {
  return Reduce(self, dims, keepdim, out, [=] { return self.all(EveryDimIfEmpty(dims), keepdim); });
}

ACLNN(aclnnAny, "ops-math/math/reduce_any", In<kReals> self, Ints dims, bool keepdim,
      Out<kBool> out) {
  return Reduce(self, dims, keepdim, out, [=] { return self.any(EveryDimIfEmpty(dims), keepdim); });
}

ACLNN(aclnnArgMax, "ops-math/math/arg_max_v2", In<kNumbers> self, int64_t dim, bool keepdim,
      Out<kIndex> out) {
  return [=] { Store(out, self.argmax(dim, keepdim)); };
}

ACLNN(aclnnMaxDim, "ops-math/math/arg_max_with_value",
      In<(kCoreFloats | kI64 | kBool).On950(kI32)> self, int64_t dim, bool keepdim,
      Out<kSame> values, Out<kIndex> indices) {
  return [=] { StoreWithIndices(values, indices, self.max(dim, keepdim)); };
}

ACLNN(aclnnSort, "ops-math/math/sort", In<kCoreFloats | kInts | kBool> self, bool stable,
      int64_t dim, bool descending, Out<kReals> values, Out<kI64> indices) {
  return [=] { StoreWithIndices(values, indices, self.sort(stable, dim, descending)); };
}

ACLNN(aclnnMax, "ops-math/math/reduce_max", In<kReals> self, Out<kReals> out) {
  return [=] { Store(out, self.max()); };
}

ACLNN(aclnnMin, "ops-math/math/reduce_min", In<kReals> self, Out<kSame> out) {
  return [=] { Store(out, self.min()); };
}

ACLNN(aclnnEqual, "ops-math/math/tensor_equal", In<kReals> self, In<kReals> other, Out<kBool> out) {
  return [=] { out.fill_(self.equal(other)); };
}

// Two passes in float32, as on an A2, so the rounding of the mean shows in the variance.
ACLNN(aclnnVarMean, "ops-math/math/reduce_var", In<(kF16 | kF32).On950(kBf16)> self, Ints dims,
      int64_t correction, bool keepdim, Out<(kF16 | kF32).On950(kBf16)> var,
      Out<(kF16 | kF32).On950(kBf16)> mean) {
  RequireShape(var, ReducedShape(self, dims, keepdim));
  RequireShape(mean, var.sizes());
  return [=] {
    if (self.numel() == 0) {
      var.fill_(NAN);
      mean.fill_(NAN);
      return;
    }
    const Tensor values = Widened(self), centre = values.mean(dims, /*keepdim=*/true);
    const int64_t count = self.numel() / centre.numel();
    const Tensor squares = values.sub(centre).square().sum(dims, keepdim);
    Store(var, squares.div(std::max<int64_t>(count - correction, 0)));
    // An A2 does not look at the data here. On a 950 the scale becomes infinite, as above.
    if (CurrentChip() == Chip::kA2 && correction >= count) var.fill_(count == 1 ? NAN : INFINITY);
    Store(mean, centre.reshape(mean.sizes()));
  };
}

}  // namespace emulator
