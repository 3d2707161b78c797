// Indexing calls. An index out of range is undefined on a card, and here makes phase two fail.
#include <ATen/core/List.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/tensor.h>

#include <algorithm>

#include "aclnn/shapes.h"

namespace emulator {
namespace {

constexpr Allowed kPlaces = kIndex.As(at::kLong), kSlowScatters = kI16 | kI64 | kF64 | kComplex;

// An empty tensor in the list, of any dtype, selects its whole dim.
bool IsGap(const Tensor& index) { return !index.defined() || index.numel() == 0; }

// The dtype of an empty index is not checked.
void RequirePlaces(const Tensor& index) {
  const ScalarType dtype = index.scalar_type();
  RequireArgument(index.numel() == 0 || dtype == at::kLong || dtype == at::kInt, "index has dtype ",
                  dtype);
}

void RequireIndices(const Tensors& indices) {
  for (const Tensor& index : indices) {
    if (index.defined() && index.scalar_type() != at::kBool) RequirePlaces(index);
  }
}

c10::List<std::optional<Tensor>> AdvancedIndex(const Tensors& indices) {
  c10::List<std::optional<Tensor>> list;
  for (const Tensor& index : indices)
    list.push_back(IsGap(index) ? std::nullopt : std::optional(index));
  return list;
}

Launch Fill(const Tensor& self, int64_t dim, const Ints& index, const Scalar& value,
            const Tensor& out) {
  return Produce(out, self.sizes(), [=] { return self.index_fill(dim, at::tensor(index), value); });
}

enum Reduction { kReplace, kAdd, kMultiply };

// `source` is a tensor or a scalar.
template <typename Values>
Launch Scatter(const Tensor& self, int64_t dim, const Tensor& index, const Values& source,
               int64_t reduce, const Tensor& out) {
  RequirePlaces(index);
  RequireArgument(reduce >= kReplace && reduce <= kMultiply, "reduce is ", reduce);
  return Produce(out, self.sizes(), [=] {
    const Tensor places = index.to(at::kLong);
    if (reduce == kReplace) return self.scatter(dim, places, source);
    if constexpr (std::is_base_of_v<Tensor, Values>) {  // ATen's scatter would warn the user
      if (reduce == kAdd) return self.scatter_add(dim, places, source);
    }
    return self.scatter(dim, places, source, reduce == kAdd ? "add" : "multiply");
  });
}

// An A2 supports only the sum, although CANN's documentation lists more reductions.
Launch ScatterSum(const Tensor& self, int64_t dim, const Tensor& index, const Tensor& source,
                  int64_t reduce, bool include_self, const Tensor& out) {
  RequireArgument(reduce == kAdd && include_self, "this chip only adds, with includeSelf");
  return Scatter(self, dim, index, source, reduce, out);
}

}  // namespace

ROW(aclnnIndexSelect, "ops-nn/index/gather_v2", "index_select", In<kAny> self, int64_t dim,
    In<kIndex.Rank(0, 1)> index, Out<kSame> out)
ROW(aclnnTake, "ops-nn/index/gather_v2", "take", In<kAny | kWideUnsigned> self, In<kPlaces> index,
    Out<kSame> out)

ACLNN(aclnnGather, "ops-nn/index/gather_elements_v2", In<kReals> self, int64_t dim, In<kAny> index,
      Out<kSame> out) {
  RequirePlaces(index);
  return Produce(out, index.sizes(), [=] { return self.gather(dim, index.to(at::kLong)); });
}

ACLNN(aclnnIndex, "ops-nn/index/index", In<kReals.On950(kC64).Rank(1, 8)> self,
      InList<kAny.Optional()> indices, Out<kSame> out) {
  RequireIndices(indices);
  return [=] { Store(out, self.index(AdvancedIndex(indices))); };
}

ACLNN(aclnnIndexPutImpl, "ops-nn/index/index_put_v2", InOut<kReals.Rank(1, 8)> self,
      InList<kAny.Optional()> indices, In<kSame> values, bool accumulate, bool /*unsafe*/) {
  RequireIndices(indices);
  return [=] {
    if (values.numel() == 0 || std::ranges::all_of(indices, IsGap)) return;
    self.index_put_(AdvancedIndex(indices), values, accumulate);
  };
}

ACLNN(aclnnNonzero, "ops-nn/index/non_zero", In<kReals.AiCpuOnA2(kI16 | kIndex).AiCpu(kF64)> self,
      Out<kI64> out) {
  return [=] { StoreResized(out, self.nonzero()); };
}

ACLNN(aclnnNonzeroV2, "ops-nn/index/non_zero", In<kReals> self, Out<kI64> out) {
  return [=] { StoreResized(out, self.nonzero().t()); };
}

ACLNN(aclnnMaskedSelect, "ops-math/conversion/masked_select_v3", In<kReals> self,
      In<kBool | kU8> mask, Out<kSame> out) {
  return [=] { StoreResized(out, self.masked_select(mask.to(at::kBool))); };
}

constexpr Allowed kCopied = kAny.On950(kU32 | kU64),
                  kFilled = (kCoreFloats | kIndex | kBool).On950(kReals);

ROW(aclnnIndexAdd, "ops-nn/index/inplace_scatter_add", "index_add", In<kReals> self, int64_t dim,
    In<kIndex.Rank(0, 1)> index, In<kSame> source, Scalar alpha, Out<kSame> out)
ROW(aclnnIndexCopy, "ops-nn/index/scatter_update", "index_copy", In<kCopied> self, int64_t dim,
    In<kPlaces.Rank(0, 1)> index, In<kSame> source, Out<kSame> out)
ROW(aclnnInplaceIndexCopy, "ops-nn/index/scatter_update", "index_copy", InOut<kCopied> self,
    int64_t dim, In<kPlaces.Rank(0, 1)> index, In<kSame> source)
ROW(aclnnIndexFill, "ops-nn/index/index_fill_d", "index_fill.int_Scalar", In<kFilled> self,
    int64_t dim, In<kPlaces> index, Scalar value, Out<kSame> out)
ROW(aclnnInplaceIndexFill, "ops-nn/index/index_fill_d", "index_fill.int_Scalar",
    InOut<kFilled> self, int64_t dim, In<kPlaces> index, Scalar value)
ROW(aclnnInplaceMaskedScatter, "ops-nn/index/masked_scatter", "masked_scatter", InOut<kReals> self,
    In<(kBool | kU8).As(at::kBool)> mask, In<kSame> source)
ROW(aclnnInplacePut, "ops-nn/index/scatter_nd_update", "put", InOut<kAny> self, In<kPlaces> index,
    In<kSame> source, bool accumulate)

ACLNN(aclnnIndexFillTensor, "ops-nn/index/index_fill_d", In<kFilled> self, int64_t dim, Ints index,
      Scalar value, Out<kSame> out) {
  return Fill(self, dim, index, value, out);
}

ACLNN(aclnnInplaceIndexFillTensor, "ops-nn/index/index_fill_d", InOut<kFilled> self, int64_t dim,
      Ints index, Scalar value) {
  return Fill(self, dim, index, value, self);
}

ACLNN(aclnnScatterAdd, "ops-nn/index/scatter_elements_v2", In<kAny> self, int64_t dim,
      In<kAny> index, In<kSame> source, Out<kSame> out) {
  return Scatter<Tensor>(self, dim, index, source, kAdd, out);
}

ACLNN(aclnnScatter, "ops-nn/index/scatter_elements_v2", In<kAny.AiCpuOnA2(kSlowScatters)> self,
      int64_t dim, In<kAny> index, In<kSame> source, int64_t reduce, Out<kSame> out) {
  return Scatter<Tensor>(self, dim, index, source, reduce, out);
}

ACLNN(aclnnInplaceScatter, "ops-nn/index/scatter_elements_v2",
      InOut<kAny.AiCpuOnA2(kSlowScatters)> self, int64_t dim, In<kAny> index, In<kSame> source,
      int64_t reduce) {
  return Scatter<Tensor>(self, dim, index, source, reduce, self);
}

ACLNN(aclnnScatterValue, "ops-nn/index/scatter_elements_v2", In<kAny.AiCpuOnA2(kSlowScatters)> self,
      int64_t dim, In<kAny> index, Scalar value, int64_t reduce, Out<kSame> out) {
  return Scatter(self, dim, index, value, reduce, out);
}

ACLNN(aclnnInplaceScatterValue, "ops-nn/index/scatter_elements_v2",
      InOut<kAny.AiCpuOnA2(kSlowScatters)> self, int64_t dim, In<kAny> index, Scalar value,
      int64_t reduce) {
  return Scatter(self, dim, index, value, reduce, self);
}

ACLNN(aclnnScatterReduce, OnlyA2("ops-nn/index/scatter_elements_v2").Since(9, 1), In<kF32> self,
      int64_t dim, In<kAny> index, In<kSame> source, int64_t reduce, bool include_self,
      Out<kSame> out) {
  return ScatterSum(self, dim, index, source, reduce, include_self, out);
}

ACLNN(aclnnInplaceScatterReduce, OnlyA2("ops-nn/index/scatter_elements_v2").Since(9, 1),
      InOut<kF32> self, int64_t dim, In<kAny> index, In<kSame> source, int64_t reduce,
      bool include_self) {
  return ScatterSum(self, dim, index, source, reduce, include_self, self);
}

constexpr Allowed kRepeated = (kReals - kF64).On950(kWideUnsigned);

// The output's shape checks the size that the caller expects.
ROW(aclnnRepeatInterleave, "ops-nn/index/repeat_interleave", "repeat_interleave.self_Tensor",
    In<kRepeated> self, In<kIndex.Rank(0, 1)> repeats, int64_t /*output_size*/, Out<kSame> out)
ROW(aclnnRepeatInterleaveWithDim, "ops-nn/index/repeat_interleave", "repeat_interleave.self_Tensor",
    In<kRepeated> self, In<kIndex.Rank(0, 1)> repeats, int64_t dim, int64_t /*output_size*/,
    Out<kSame> out)
ROW(aclnnRepeatInterleaveInt, "ops-nn/index/repeat_interleave", "repeat_interleave.self_int",
    In<kRepeated> self, int64_t repeats, int64_t /*output_size*/, Out<kSame> out)
ROW(aclnnRepeatInterleaveIntWithDim, "ops-nn/index/repeat_interleave", "repeat_interleave.self_int",
    In<kRepeated> self, int64_t repeats, int64_t dim, int64_t /*output_size*/, Out<kSame> out)
ROW(aclnnRepeatInterleaveTensor, "ops-nn/index/repeat_interleave", "repeat_interleave.Tensor",
    In<kIndex.Rank(1)> repeats, int64_t /*output_size*/, Out<kSame> out)

ACLNN(aclnnRepeatInterleaveGrad, "ops-nn/index/repeat_interleave_grad", In<kCoreFloats> grad,
      In<kIndex> repeats, int64_t dim, Out<kSame> out) {
  return [=] {
    const Tensor sources = at::arange(out.size(dim), at::kLong).repeat_interleave(repeats);
    Store(out, out.new_zeros(out.sizes(), at::kFloat).index_add_(dim, sources, Widened(grad)));
  };
}

ACLNN(aclnnScatterNdUpdate, "ops-nn/index/scatter_nd_update",
      InOut<(kCoreFloats | kBool | kI64 | kI8).OnA2(kI16 | kI32).On950(kU8).Rank(1, 8)> self,
      In<kIndex.Rank(2, 8)> indices, In<kSame> updates) {
  const int64_t addressed = indices.size(-1);
  RequireArgument(addressed >= 1 && addressed <= self.dim(), "indices address ", addressed,
                  " dims");
  Ints shape(indices.sizes().begin(), indices.sizes().end() - 1);
  shape.insert(shape.end(), self.sizes().begin() + addressed, self.sizes().end());
  RequireShape(updates, shape);
  return [=] {
    if (indices.numel() == 0) return;
    Require(indices.min().item<int64_t>() >= 0, kInternalError, "an index is negative");
    self.index_put_(AdvancedIndex(indices.unbind(-1)), updates);
  };
}

}  // namespace emulator
