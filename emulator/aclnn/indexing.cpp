// Calls that address by index. An index out of range, undefined on a card, fails phase two.
#include <ATen/core/List.h>

#include "aclnn/shapes.h"

namespace emulator {
namespace {

// An empty tensor in the list leaves its dim whole.
c10::List<std::optional<at::Tensor>> AdvancedIndex(const InList& indices) {
  c10::List<std::optional<at::Tensor>> list;
  for (const In& index : indices) {
    const bool is_gap = !index.defined() || (index.dim() == 1 && index.numel() == 0);
    list.push_back(is_gap ? std::nullopt : std::optional(index));
  }
  return list;
}

// The caller gives room for the largest result, and reads the true shape from the descriptor.
void StoreResized(const Out& out, const at::Tensor& result) {
  out.view(-1).narrow(0, 0, result.numel()).copy_(result.reshape(-1));
  out.descriptor->shape = result.sizes().vec();
}

}  // namespace

ACLNN(aclnnIndexSelect, In self, int64_t dim, In index, Out out) {
  Ints shape = self.sizes().vec();
  if (self.dim() > 0) shape[at::maybe_wrap_dim(dim, self.dim())] = index.numel();
  return Produce(out, shape, [=] { return self.index_select(dim, index); });
}

ACLNN(aclnnGather, In self, int64_t dim, In index, Out out) {
  return Produce(out, index.sizes(), [=] { return self.gather(dim, index.to(at::kLong)); });
}

ACLNN(aclnnIndexAdd, In self, int64_t dim, In index, In source, Scalar alpha, Out out) {
  return Produce(out, self.sizes(), [=] { return self.index_add(dim, index, source, alpha); });
}

ACLNN(aclnnScatterAdd, In self, int64_t dim, In index, In src, Out out) {
  return Produce(out, self.sizes(),
                 [=] { return self.scatter_add(dim, index.to(at::kLong), src); });
}

ACLNN(aclnnIndex, In self, InList indices, Out out) {
  return [=] {
    if (out.numel() > 0) Store(out, self.index(AdvancedIndex(indices)));
  };
}

ACLNN(aclnnIndexPutImpl, Out self, InList indices, In values, bool accumulate, bool /*unsafe*/) {
  return [=] {
    if (values.numel() > 0) self.index_put_(AdvancedIndex(indices), values, accumulate);
  };
}

ACLNN(aclnnNonzero, In self, Out out) {
  return [=] { StoreResized(out, self.nonzero()); };
}

ACLNN(aclnnNonzeroV2, In self, Out out) {
  return [=] { StoreResized(out, self.nonzero().t()); };
}

ACLNN(aclnnMaskedSelect, In self, In mask, Out out) {
  return [=] { StoreResized(out, self.masked_select(mask.to(at::kBool))); };
}

}  // namespace emulator
