// Embedding tables.
#include <ATen/ops/_embedding_bag.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/embedding.h>
#include <ATen/ops/embedding_dense_backward.h>
#include <ATen/ops/embedding_renorm.h>
#include <ATen/ops/searchsorted.h>

#include "aclnn/shapes.h"

namespace emulator {
namespace {

enum BagMode { kSum, kMean, kMax };

Tensor CheckedRows(const Tensor& indices, int64_t rows) {
  const Tensor checked = indices.to(at::kLong).contiguous();
  const Tensor outside = checked.masked_select(checked.lt(0).logical_or(checked.ge(rows)));
  if (outside.numel() == 0) return checked;
  throw Refusal(kInternalError, Text("index ", outside[0].item<int64_t>(),
                                     " is out of range for a table of ", rows, " rows"));
}

}  // namespace

ACLNN(aclnnEmbedding, "ops-nn/index/embedding", In<kAny.Rank(2)> weight, In<kIndex> indices,
      Out<kSame> out) {
  Ints shape = indices.sizes().vec();
  shape.push_back(weight.size(1));
  return Produce(out, shape,
                 [=] { return at::embedding(weight, CheckedRows(indices, weight.size(0))); });
}

ACLNN(aclnnEmbeddingDenseBackward, "ops-nn/index/embedding_dense_grad_v2",
      In<kCoreFloats.Rank(1, 8)> grad, In<kReals - kBf16> indices, int64_t rows,
      int64_t padding_row, bool scale_by_frequency, Out<kCoreFloats> out) {
  return Produce(out, {rows, grad.size(-1)}, [=] {
    return at::embedding_dense_backward(Widened(grad), CheckedRows(indices, rows), rows,
                                        padding_row, scale_by_frequency);
  });
}

ACLNN(aclnnEmbeddingRenorm, "ops-nn/norm/renorm", InOut<kCoreFloats.Rank(2)> self,
      In<kIndex> indices, double max_norm, double norm_type) {
  return [=] {
    Store(self, at::embedding_renorm(Widened(self), CheckedRows(indices, self.size(0)), max_norm,
                                     norm_type));
  };
}

ACLNN(aclnnEmbeddingBag, "ops-nn/index/embedding_bag", In<kCoreFloats.Rank(2)> weight,
      In<kInts.Rank(1)> indices, In<kInts.Rank(1)> offsets, bool /*scale_by_frequency*/,
      int64_t mode, bool /*sparse*/, In<kSame.Rank(1).Optional()> sample_weights,
      bool has_last_offset, int64_t padding_row, Out<kSame> out, Out<kIndex.Rank(1)> bag_of_index,
      Out<kIndex.Rank(1)> bag_sizes, Out<kIndex.Rank(1, 2)> max_indices) {
  const int64_t bags = offsets.size(0) - has_last_offset;
  RequireShape(out, {bags, weight.size(1)});
  RequireShape(bag_sizes, {CurrentChip() == Chip::kA2 ? bags : offsets.size(0)});
  // If all bags are empty, the output is left unwritten, whereas torch returns zeros.
  if (indices.numel() == 0) return [] {};
  return [=] {
    const Tensor rows = CheckedRows(indices, weight.size(0));
    const Tensor starts = offsets.to(at::kLong).contiguous();
    const bool takes_max = mode != kSum && mode != kMean;
    const auto results =
        at::_embedding_bag(Widened(weight), rows, starts, false, takes_max ? kMax : mode, false,
                           Widened(sample_weights), has_last_offset, padding_row);
    Store(out, std::get<0>(results));
    if (takes_max) Store(max_indices, std::get<3>(results));
    // ATen omits these two outputs when its own backward does not need them.
    const Tensor bag = at::searchsorted(starts.narrow(0, 0, bags), at::arange(rows.numel()),
                                        /*out_int32=*/false, /*right=*/true)
                           .sub(1);
    if (bag_of_index.numel() > 0) Store(bag_of_index, bag);
    bag_sizes.zero_().index_add_(0, bag, rows.ne(padding_row).to(bag_sizes.dtype()));
  };
}

}  // namespace emulator
