// scatter_rows: out[g] = reduce(rows[index == g]), and bev_pool, a sum with weights.
// The gradient of scatter_rows: out[p] = grad[index[p]], over the
// group's size for a mean, and only in the channels whose maximum p has.

// Rows of a few floats, such as coordinates, take less time to add than to sort. Each thread picks
// out the rows of its own groups, and adds them in float64.
bool sum_narrow_rows(const Array& out, const Array& rows, Indices listed, bool mean) {
  const int64_t groups = out.sizes[0], channels = out.sizes[1];
  std::atomic<bool> is_valid = true;
  parallel_ranges(groups, 1.0 * rows.numel() / groups, [&](int64_t first, int64_t end) {
    const RowTable<float> table(rows);
    const Indices index = listed;
    const int64_t width = channels + 1;  // the last is the count
    std::vector<double> totals((end - first) * width);
    for (int64_t row = 0; row < index.size(); ++row) {
      const int64_t group = index[row];
      if (group < first || group >= end) {
        if (group >= groups) return void(is_valid = false);
        continue;
      }
      double* const sums = &totals[(group - first) * width];
      for (int64_t c = 0; c < table.channels; ++c) sums[c] += table[row][c];
      sums[table.channels] += 1;
    }
    for (int64_t group = first; group < end; ++group) {
      const double* const sums = &totals[(group - first) * width];
      const double share = mean ? 1 / std::max(sums[channels], 1.0) : 1;
      for (int64_t c = 0; c < channels; ++c)
        out.as<float>()[group * channels + c] = sums[c] * share;
    }
  });
  return is_valid;
}

bool sum_rows(const Array& out, const std::optional<Array>& depth, const Array& rows,
              const PooledPoints& points, bool transposed, bool mean) {
  const bool is_narrow = rows.dtype == Dtype::kFloat32 && rows.sizes[1] <= 5;
  if (is_narrow && out.numel() && out.sizes[0] <= rows.sizes[0] && points.cell.size() &&
      !points.feature.size())
    return sum_narrow_rows(out, rows, points.cell, mean);
  std::atomic<bool> is_valid = true;
  const auto sum = [&]<class F>() {
    const auto runs =
        runs_of_cells<F>(depth, rows.sizes[0], points, out.sizes[0], transposed, is_valid);
    if (is_valid && out.numel()) sum_runs(out, rows, runs, mean);
  };
  rows.dtype == Dtype::kFloat64 ? sum.operator()<double>() : sum.operator()<float>();
  return is_valid;
}

bool max_rows(const Array& out, const std::optional<Array>& argmax, const Array& rows,
              Indices index) {
  int32_t* const places = argmax ? argmax->as<int32_t>() : nullptr;
  const bool is_double = rows.dtype == Dtype::kFloat64;
  const int64_t threads = threads_for(rows.numel()), groups = out.sizes[0];
  const int64_t table_bytes = groups * padded<float>(out.sizes[1]) * 8;
  // Long rows are read as fast in any order, so for small groups a table only adds work.
  const bool is_sort_faster = out.sizes[1] >= 512 && rows.sizes[0] < 32 * groups;
  if (out.numel() && rows.numel() && !is_sort_faster) {
    // Threads share out the groups of one large table. Otherwise they share out the rows.
    std::vector<int64_t> bounds;
    if (table_bytes > 1 << 20) bounds = even_group_ranges(index, groups, threads);
    const int64_t parts = bounds.empty() ? threads : 1;
    if (bounds.empty()) bounds = {0, groups};
    // The tables must be much smaller than the rows.
    if (table_bytes <= rows.numel() * 4 / std::max<int64_t>(parts, 2))
      return (is_double ? max_in_order<double> : max_in_order<float>)(out, places, rows, index,
                                                                      parts, bounds);
  }
  std::atomic<bool> is_valid = true;
  const KeyRuns<> runs = runs_of_groups(index, out.sizes[0], is_valid);
  if (!is_valid || !out.numel()) return is_valid;
  (is_double ? max_runs<double> : max_runs<float>)(out, places, rows, runs);
  return true;
}

// `argmax` and `sizes` may be null.
template <class T>
void spread_range(ResultRows result, RowTable<T> grad, Indices index, const int32_t* argmax,
                  const uint32_t* sizes, int64_t row, int64_t end) {
  using F = Compute<T>;
  constexpr int N = kLanes<F>;
  const int64_t channels = grad.channels, asked = std::min<int64_t>(channels, 128);
  for (; row < end; ++row) {
    if (const int64_t next = index[std::min(row + kRowsAhead, end - 1)]; next >= 0) {
      prefetch_bytes(grad[next], asked * sizeof(T));
      if (argmax) prefetch_bytes(argmax + next * channels, asked * sizeof *argmax);
    }
    const int64_t group = index[row];
    if (group < 0) {
      result.clear(row, row + 1);
    } else if (const T* const from = grad[group]; argmax) {
      const int32_t *const places = argmax + group * channels, place = row;
      result.write<T>(
          row,
          [=](int64_t c) ALWAYS_INLINE {
            const auto has_it = load_bits<Vec<int32_t, N>>(places + c) == place;
            using Mask = decltype(Vec<F>{} == 0);
            return (Vec<F>)(__builtin_convertvector(has_it, Mask) & (Mask)load<N>(from + c));
          },
          [=](int64_t c) ALWAYS_INLINE { return places[c] == place ? load_one(from + c) : 0; });
    } else {
      const F size = sizes ? sizes[group] : 1;
      result.write<T>(
          row,
          [=](int64_t c)
              ALWAYS_INLINE { return sizes ? load<N>(from + c) / size : load<N>(from + c); },
          [=](int64_t c) ALWAYS_INLINE { return load_one(from + c) / size; });
    }
  }
  finish_streams();
}

bool spread_rows(const Array& out, const Array& grad, Indices index,
                 const std::optional<Array>& argmax, bool mean) {
  std::vector<uint32_t> sizes(mean ? grad.sizes[0] : 0);
  for (int64_t row = 0; row < index.size(); ++row) {
    const int64_t group = index[row];
    if (group >= grad.sizes[0]) return false;
    if (mean && group >= 0) ++sizes[group];
  }
  if (!out.numel()) return true;
  parallel_ranges(index.size(), 4 + out.sizes[1], [&](int64_t first, int64_t end) {
    with_float_type(grad.dtype, [&]<class T>() {
      spread_range(ResultRows(out), RowTable<T>(grad), index,
                   argmax ? argmax->as<int32_t>() : nullptr, mean ? sizes.data() : nullptr, first,
                   end);
    });
  });
  return true;
}
