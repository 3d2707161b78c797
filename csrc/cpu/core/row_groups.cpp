#include "core/row_groups.h"

namespace ascend_ops {

KeyRuns<> runs_of_groups(Indices index, int64_t groups, std::atomic<bool>& is_valid) {
  return KeyRuns<>(index.size(), groups, [=, &is_valid](int64_t row) {
    const int64_t group = index[row];
    if (group >= groups) [[unlikely]]
      is_valid.store(false, std::memory_order_relaxed);
    return group;
  });
}

// Each point's weight travels with it through the sort, so all four arrays are read in order.
template <class F>
KeyRuns<WeightedRow<F>> runs_of_cells(const std::optional<Array>& depth, int64_t features,
                                      const PooledPoints& points, int64_t cells, bool transposed,
                                      std::atomic<bool>& is_valid) {
  const Indices by_depth = points.depth, by_feature = points.feature, by_cell = points.cell;
  const auto cell_of = [=, &is_valid](int64_t point) -> int64_t {
    const int64_t cell = by_cell[point];
    if (transposed && by_feature[point] < 0) return -1;
    if (cell >= cells || (transposed && cell < 0)) [[unlikely]]
      is_valid.store(false, std::memory_order_relaxed);
    return cell;
  };
  static constexpr F kOne = 1;
  const F* const weights = depth ? depth->as<F>() : &kOne;
  const uint64_t depths = depth ? depth->sizes[0] : 1, rows = features;
  const auto item_of = [=, &is_valid](int64_t point) -> WeightedRow<F> {
    const uint64_t row = by_feature.size() ? by_feature[point] : point;
    const uint64_t at = by_depth.size() ? by_depth[point] : 0;
    if (row < rows && at < depths) [[likely]]
      return {static_cast<uint32_t>(row), weights[at]};
    is_valid.store(false, std::memory_order_relaxed);
    return {};
  };
  return {by_cell.size(), cells, cell_of, item_of};
}

template KeyRuns<WeightedRow<float>> runs_of_cells(const std::optional<Array>&, int64_t,
                                                   const PooledPoints&, int64_t, bool,
                                                   std::atomic<bool>&);
template KeyRuns<WeightedRow<double>> runs_of_cells(const std::optional<Array>&, int64_t,
                                                    const PooledPoints&, int64_t, bool,
                                                    std::atomic<bool>&);

}  // namespace ascend_ops
