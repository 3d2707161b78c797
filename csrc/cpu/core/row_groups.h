// Sorts the rows of scatter_rows by group, and the points of bev_pool by cell.
#pragma once

#include <atomic>
#include <optional>

#include "core/array.h"
#include "core/key_runs.h"

namespace ascend_ops {

// A contiguous int32 or int64 array.
class Indices {
 public:
  Indices() = default;
  Indices(const Array& array)
      : data_(array.data), size_(array.sizes[0]), is_wide_(array.dtype == Dtype::kInt64) {}

  int64_t size() const { return size_; }
  int64_t operator[](int64_t i) const {
    return is_wide_ ? static_cast<const int64_t*>(data_)[i] : static_cast<const int32_t*>(data_)[i];
  }

 private:
  const void* data_ = nullptr;
  int64_t size_ = 0;
  bool is_wide_ = false;
};

// Indices of one length. Without `depth` each weight is 1, and without `feature` each point has
// its own row.
struct PooledPoints {
  Indices depth, feature, cell;
};

template <class F>
struct WeightedRow {
  uint32_t row;
  F weight;
};

// Both clear `is_valid` if an index is out of range. If `transposed`, a negative feature is what
// skips a point. `depth` is contiguous and holds F, which is float or double.
KeyRuns<> runs_of_groups(Indices index, int64_t groups, std::atomic<bool>& is_valid);
template <class F>
KeyRuns<WeightedRow<F>> runs_of_cells(const std::optional<Array>& depth, int64_t features,
                                      const PooledPoints& points, int64_t cells, bool transposed,
                                      std::atomic<bool>& is_valid);

}  // namespace ascend_ops
