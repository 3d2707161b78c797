// The kernels of sparse_conv3d. A table is contiguous int32 [targets, taps].
#pragma once

#include "core/sparse_geometry.h"

namespace ascend_ops {

// Distinct sites in a grid, in ascending order of key, and the row of each.
struct SortedSites {
  Site grid;
  std::span<const int64_t> keys;
  std::span<const uint32_t> rows;
};

struct SparseKernels {
  // `order` lists each target once. Any order is correct, but ascending order is fast.
  void (*sparse_neighbours)(const Array& table, const SortedSites& sites, const SiteRows& targets,
                            const uint32_t* order, const Window& window);

  // The next three kernels check the table's entries. Only `weight`, [taps, inputs, outputs], and
  // `bias` may be non-contiguous. All float arrays have the same dtype.
  void (*sparse_reverse)(const Array& reverse, const Array& table);
  void (*sparse_product)(const Array& out, const Array& features, const Array& table,
                         const Array& weight, const Array* bias);
  void (*sparse_weight_grad)(const Array& out, const Array& features, const Array& table,
                             const Array& grad);

  static const SparseKernels k16, k32, k64;
};

}  // namespace ascend_ops
