// Calls that reduce or order along dims.
#include <cmath>

#include "aclnn/shapes.h"

namespace emulator {
namespace {

Launch Reduce(const In& self, const Ints& dims, bool keepdim, const Out& out, Compute compute) {
  return Produce(out, ReducedShape(self, dims, keepdim), compute);
}

at::OptionalIntArrayRef EveryDimIfEmpty(const Ints& dims) {
  return dims.empty() ? at::OptionalIntArrayRef() : at::OptionalIntArrayRef(dims);
}

void StoreWithIndices(const Out& values, const Out& indices,
                      const std::tuple<at::Tensor, at::Tensor>& result) {
  Store(values, std::get<0>(result));
  Store(indices, std::get<1>(result));
}

}  // namespace

ACLNN(aclnnReduceSum, In self, Ints dims, bool keepdim, ScalarType dtype, Out out) {
  return Reduce(self, dims, keepdim, out, [=] { return self.sum(dims, keepdim, dtype); });
}

ACLNN(aclnnMean, In self, Ints dims, bool keepdim, ScalarType dtype, Out out) {
  return Reduce(self, dims, keepdim, out, [=] { return self.mean(dims, keepdim, dtype); });
}

ACLNN(aclnnAmax, In self, Ints dims, bool keepdim, Out out) {
  return Reduce(self, dims, keepdim, out, [=] { return self.amax(dims, keepdim); });
}

ACLNN(aclnnAmin, In self, Ints dims, bool keepdim, Out out) {
  return Reduce(self, dims, keepdim, out, [=] { return self.amin(dims, keepdim); });
}

ACLNN(aclnnAll, In self, Ints dims, bool keepdim, Out out) {
  return Reduce(self, dims, keepdim, out, [=] { return self.all(EveryDimIfEmpty(dims), keepdim); });
}

ACLNN(aclnnAny, In self, Ints dims, bool keepdim, Out out) {
  return Reduce(self, dims, keepdim, out, [=] { return self.any(EveryDimIfEmpty(dims), keepdim); });
}

ACLNN(aclnnArgMax, In self, int64_t dim, bool keepdim, Out out) {
  return [=] { Store(out, self.argmax(dim, keepdim)); };
}

ACLNN(aclnnMaxDim, In self, int64_t dim, bool keepdim, Out values, Out indices) {
  return [=] { StoreWithIndices(values, indices, self.max(dim, keepdim)); };
}

ACLNN(aclnnSort, In self, bool stable, int64_t dim, bool descending, Out values, Out indices) {
  return [=] { StoreWithIndices(values, indices, self.sort(stable, dim, descending)); };
}

ACLNN(aclnnMax, In self, Out out) {
  return [=] { Store(out, self.max()); };
}

ACLNN(aclnnMin, In self, Out out) {
  return [=] { Store(out, self.min()); };
}

ACLNN(aclnnEqual, In self, In other, Out out) {
  return [=] { out.fill_(self.equal(other)); };
}

// Two passes in float32, as on an A2, so the rounding of the mean shows in the variance.
ACLNN(aclnnVarMean, In self, Ints dims, int64_t correction, bool keepdim, Out var, Out mean) {
  RequireShape(var, ReducedShape(self, dims, keepdim));
  RequireShape(mean, var.sizes());
  return [=] {
    if (self.numel() == 0) {
      var.fill_(NAN);
      mean.fill_(NAN);
      return;
    }
    const at::Tensor values = Widened(self), centre = values.mean(dims, /*keepdim=*/true);
    const int64_t count = self.numel() / centre.numel();
    const at::Tensor squares = values.sub(centre).square().sum(dims, keepdim);
    Store(var, squares.div(std::max<int64_t>(count - correction, 0)));
    // An A2 does not look at the data here. On a 950 the scale becomes infinite, as above.
    if (CurrentChip() == Chip::kA2 && correction >= count) var.fill_(count == 1 ? NAN : INFINITY);
    Store(mean, centre.reshape(mean.sizes()));
  };
}

}  // namespace emulator
