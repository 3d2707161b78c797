// The sites of a sparse convolution as sorted keys, and the sites of its output.
// A key is a site's flat index in a dense [batch, z, y, x] array.
#pragma once

#include <array>
#include <numeric>
#include <string>

#include "core/key_runs.h"
#include "core/sparse_geometry.h"

namespace ascend_ops {

inline std::string text_of(const Site& site) {
  std::string text;
  for (const int64_t value : site) text += (text.empty() ? "[" : ", ") + std::to_string(value);
  return text + "]";
}

// The rows in ascending order of key, and their distinct keys.
struct SortedRows {
  SortedRows(std::vector<int64_t> unsorted, const Site& grid)
      : keys(std::move(unsorted)), rows(keys.size()) {
    // The output sites of a strided layer are already sorted.
    if (std::ranges::adjacent_find(keys, std::greater_equal()) == keys.end()) {
      std::iota(rows.begin(), rows.end(), 0);
      return;
    }
    const KeyRuns<> runs(keys.size(), grid[0] * grid[1] * grid[2] * grid[3],
                         [at = keys.data()](int64_t row) { return at[row]; });
    keys.assign(runs.keys().begin(), runs.keys().end());
    std::ranges::copy(runs.items(), rows.begin());
  }

  std::vector<int64_t> keys;
  std::vector<uint32_t> rows;
};

// Sorts the sites, and throws unless each is in `grid`. It also shrinks `grid[0]` to the highest
// batch index plus 1.
inline SortedRows sorted_sites(const SiteRows& sites, Site& grid) {
  std::vector<int64_t> keys(sites.count);
  std::atomic<int64_t> first_outside = sites.count, samples = 1;
  parallel_ranges(sites.count, 8, [&, sites, grid](int64_t row, int64_t end) {
    int64_t last = 0;
    for (; row < end; ++row) {
      const Site site = sites[row];
      if (!is_inside(site, grid)) break;
      keys[row] = key_of(site, grid), last = std::max(last, site[0]);
    }
    for (int64_t seen = samples; seen <= last && !samples.compare_exchange_weak(seen, last + 1);) {
    }
    for (int64_t seen = first_outside; row < std::min(end, seen);) {
      if (first_outside.compare_exchange_weak(seen, row)) break;
    }
  });
  if (const int64_t row = first_outside; row < sites.count) {
    throw std::out_of_range("sparse_conv3d: sites must be 0 or more and under " + text_of(grid) +
                            ", got " + text_of(sites[row]) + " in row " + std::to_string(row));
  }
  grid[0] = samples;
  return {std::move(keys), grid};
}

inline void require_distinct(const SortedRows& sorted, const SiteRows& sites) {
  if (sorted.keys.size() == sorted.rows.size()) return;
  const auto rows =
      std::ranges::adjacent_find(sorted.rows, {}, [&](uint32_t row) { return sites[row]; });
  throw std::invalid_argument("sparse_conv3d: sites must be distinct, got " +
                              text_of(sites[rows[0]]) + " in rows " + std::to_string(rows[0]) +
                              " and " + std::to_string(rows[1]));
}

// Returns an order in which the targets mostly ascend. The targets need not lie in the grid.
inline std::vector<uint32_t> rising_order(const SiteRows& targets, const Site& grid) {
  std::vector<int64_t> keys(targets.count);
  for (int64_t row = 0; row < targets.count; ++row) {
    Site site = targets[row];
    for (int axis = 0; axis < 4; ++axis)
      site[axis] = std::clamp<int64_t>(site[axis], 0, grid[axis] - 1);
    keys[row] = key_of(site, grid);
  }
  return SortedRows(std::move(keys), grid).rows;
}

// Maps sorted keys to the output's coordinates along one axis. Each tap keeps the keys' order, so
// the result is a merge of the taps' lists.
class AxisSpread {
 public:
  AxisSpread(int axis, const Site& grid, int64_t new_size, const Steps& steps, bool transposed)
      : size_(grid[axis]), new_size_(new_size), steps_(steps), transposed_(transposed) {
    while (++axis < 4) inner_ *= grid[axis];
  }

  std::vector<int64_t> operator()(std::span<const int64_t> keys) const {
    // Keys that differ along an earlier axis never merge, so tasks are split between such keys.
    constexpr int64_t kTaskKeys = 2048;
    const int64_t slab = size_ * inner_;
    std::vector<std::span<const int64_t>> tasks;
    for (auto first = keys.begin(); first < keys.end(); first += tasks.back().size()) {
      const auto last = first + std::min(kTaskKeys, keys.end() - first) - 1;
      tasks.emplace_back(first, std::lower_bound(last, keys.end(), (*last / slab + 1) * slab));
    }
    std::vector<Keys> found(tasks.size());
    parallel_workers(tasks.size(), threads_for(16.0 * steps_.taps * keys.size()),
                     [&](TaskQueue& queue) {
                       for (int64_t i; queue.take(i);)
                         found[i] = under_taps(starts_of(tasks[i]), 0, steps_.taps);
                     });
    Keys all;
    size_t count = 0;
    for (const Keys& part : found) count += part.size();
    all.reserve(count);
    for (const Keys& part : found) all.insert(all.end(), part.begin(), part.end());
    return all;
  }

 private:
  using Keys = std::vector<int64_t>;

  // Tap 0 of the output coordinate `quotient` lies `remainder` cells before the site.
  struct Start {
    int64_t key_at_0, quotient, remainder;
  };

  int64_t divisor() const { return transposed_ ? 1 : steps_.stride; }

  std::vector<Start> starts_of(std::span<const int64_t> keys) const {
    std::vector<Start> starts(keys.size());
    Start line{};
    for (int64_t i = 0, line_key = -inner_; i < std::ssize(keys); ++i) {
      if (keys[i] - line_key >= inner_) {
        const int64_t lines = inner_ == 1 ? keys[i] : keys[i] / inner_, at = lines % size_;
        const int64_t start =
            transposed_ ? at * steps_.stride - steps_.padding : at + steps_.padding;
        line = {lines / size_ * new_size_ * inner_, start / divisor(), start % divisor()};
        line_key = lines * inner_;
      }
      starts[i] = {line.key_at_0 + (keys[i] - line_key), line.quotient, line.remainder};
    }
    return starts;
  }

  Keys under_taps(const std::vector<Start>& starts, int64_t tap, int64_t taps) const {
    if (taps > 1) {
      return merged(under_taps(starts, tap, taps / 2),
                    under_taps(starts, tap + taps / 2, taps - taps / 2));
    }
    const int64_t offset = tap * steps_.dilation, remainder = offset % divisor();
    const int64_t shift = transposed_ ? offset : -(offset / divisor());
    const uint64_t inner = inner_, size = new_size_;
    Keys keys(starts.size());
    int64_t count = 0;
    for (const Start& start : starts) {
      const uint64_t place = start.quotient + shift;
      keys[count] = start.key_at_0 + place * inner;
      count += (start.remainder == remainder) & (place < size);
    }
    keys.resize(count);
    return keys;
  }

  // Works like std::set_union, but avoids its unpredictable branches.
  static Keys merged(const Keys& left, const Keys& right) {
    Keys both(left.size() + right.size());
    auto a = left.begin(), b = right.begin();
    auto out = both.begin();
    while (a < left.end() && b < right.end()) {
      const int64_t difference = *a - *b;
      *out++ = std::min(*a, *b);
      a += uint64_t(difference - 1) >> 63, b += uint64_t(~difference) >> 63;
    }
    both.erase(std::copy(b, right.end(), std::copy(a, left.end(), out)), both.end());
    return both;
  }

  const int64_t size_, new_size_;
  int64_t inner_ = 1;
  const Steps steps_;
  const bool transposed_;
};

// Returns the sorted keys, in the grid `output`, of the cells whose window holds a site. By taking
// one axis at a time, a 3x3x3 kernel merges 3 lists three times instead of 27 at once.
inline std::vector<int64_t> output_keys(const SiteRows& sites, Site grid, const Site& output,
                                        const Window& window, bool transposed) {
  std::vector<int64_t> keys = sorted_sites(sites, grid).keys;
  // The axes that shrink come first, so no intermediate grid is larger than both input and output.
  const Site input = grid;
  for (const bool grows : {false, true}) {
    for (int axis = 3; axis > 0; --axis) {
      if (grows != (output[axis] > input[axis])) continue;
      keys = AxisSpread(axis, grid, output[axis], window[axis - 1], transposed)(keys);
      grid[axis] = output[axis];
    }
  }
  return keys;
}

template <class Index>
void write_sites(Index* sites, std::span<const int64_t> keys, const Site& grid) {
  parallel_ranges(keys.size(), 8, [&](int64_t row, int64_t end) {
    Site line{};
    for (int64_t line_key = 0; row < end; ++row) {
      if (keys[row] - line_key >= grid[3]) {
        const int64_t lines = keys[row] / grid[3], planes = lines / grid[2];
        line = {planes / grid[1], planes % grid[1], lines % grid[2]}, line_key = lines * grid[3];
      }
      line[3] = keys[row] - line_key;
      for (int axis = 0; axis < 4; ++axis) sites[4 * row + axis] = line[axis];
    }
  });
}

}  // namespace ascend_ops
