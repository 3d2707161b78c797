// The kernels of scatter_rows and bev_pool. Each gives false if an index is out of range, and its
// results are then not filled.
#pragma once

#include <optional>

#include "core/row_groups.h"

namespace ascend_ops {

// Results are contiguous, the channels of a row are adjacent, and no length is over kMostRows.
struct ScatterKernels {
  // Also bev_pool. `depth` is in the Compute type of `rows`.
  bool (*sum_rows)(const Array& out, const std::optional<Array>& depth, const Array& rows,
                   const PooledPoints& points, bool transposed, bool mean);
  bool (*max_rows)(const Array& out, const std::optional<Array>& argmax, const Array& rows,
                   Indices index);
  // `argmax` is contiguous.
  bool (*spread_rows)(const Array& out, const Array& grad, Indices index,
                      const std::optional<Array>& argmax, bool mean);
  // All in float32, or all in float64.
  bool (*bev_pool_depth_grad)(const Array& out, const Array& grad, const Array& features,
                              const PooledPoints& points);

  static const ScatterKernels k16, k32, k64;
};

}  // namespace ascend_ops
