// Calls that address by index. An index out of range, undefined on a card, fails phase two.
#include <ATen/core/List.h>

#include "aclnn/shapes.h"

namespace emulator {
namespace {

// An empty tensor in the list leaves its dim whole.
c10::List<std::optional<Tensor>> AdvancedIndex(const Tensors& indices) {
  c10::List<std::optional<Tensor>> list;
  for (const Tensor& index : indices) {
    const bool is_gap = !index.defined() || (index.dim() == 1 && index.numel() == 0);
    list.push_back(is_gap ? std::nullopt : std::optional(index));
  }
  return list;
}

}  // namespace

ACLNN(aclnnIndexSelect, "ops-nn/index/gather_v2", In<kAny> self, int64_t dim,
      In<kIndex.Rank(0, 1)> index, Out<kSame> out) {
  Ints shape = self.sizes().vec();
  if (self.dim() > 0) shape[at::maybe_wrap_dim(dim, self.dim())] = index.numel();
  return Produce(out, shape, [=] { return self.index_select(dim, index); });
}

ACLNN(aclnnGather, "ops-nn/index/gather_elements_v2", In<kReals> self, int64_t dim,
      In<kIndex> index, Out<kSame> out) {
  return Produce(out, index.sizes(), [=] { return self.gather(dim, index.to(at::kLong)); });
}

ACLNN(aclnnIndexAdd, "ops-nn/index/inplace_scatter_add", In<kReals> self, int64_t dim,
      In<kIndex.Rank(0, 1)> index, In<kSame> source, Scalar alpha, Out<kSame> out) {
  return Produce(out, self.sizes(), [=] { return self.index_add(dim, index, source, alpha); });
}

ACLNN(aclnnScatterAdd, "ops-nn/index/scatter_add", In<kAny> self, int64_t dim, In<kIndex> index,
      In<kSame> src, Out<kSame> out) {
  return Produce(out, self.sizes(),
                 [=] { return self.scatter_add(dim, index.to(at::kLong), src); });
}

ACLNN(aclnnIndex, "ops-nn/index/index", In<kReals.On950(kC64).Rank(1, 8)> self,
      InList<kAny.Optional()> indices, Out<kSame> out) {
  return [=] {
    if (out.numel() > 0) Store(out, self.index(AdvancedIndex(indices)));
  };
}

ACLNN(aclnnIndexPutImpl, "ops-nn/index/index_put_v2", InOut<kReals.Rank(1, 8)> self,
      InList<kAny.Optional()> indices, In<kSame> values, bool accumulate, bool /*unsafe*/) {
  return [=] {
    if (values.numel() > 0) self.index_put_(AdvancedIndex(indices), values, accumulate);
  };
}

ACLNN(aclnnNonzero, "ops-nn/index/non_zero", In<kReals> self, Out<kI64> out) {
  return [=] { StoreResized(out, self.nonzero()); };
}

ACLNN(aclnnNonzeroV2, "ops-nn/index/non_zero", In<kReals> self, Out<kI64> out) {
  return [=] { StoreResized(out, self.nonzero().t()); };
}

ACLNN(aclnnMaskedSelect, "ops-math/conversion/masked_select_v3", In<kReals> self,
      In<kBool | kU8> mask, Out<kSame> out) {
  return [=] { StoreResized(out, self.masked_select(mask.to(at::kBool))); };
}

}  // namespace emulator
