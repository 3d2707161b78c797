// The sites of a sparse convolution as sorted keys, and the sites of its output.
// A key is a site's place in a dense [batch, z, y, x] array.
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

// Keys that are left out are negative.
inline KeyRuns<> runs_of(const int64_t* keys, int64_t count, const Site& grid) {
  return {count, grid[0] * grid[1] * grid[2] * grid[3], [=](int64_t row) { return keys[row]; }};
}

// Throws unless each site is in `grid`, whose batch then shrinks to the samples that are there.
inline void write_keys(int64_t* keys, const SiteRows& sites, Site& grid) {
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
}

// Each run is one site. `grid` shrinks as in `write_keys`.
inline KeyRuns<> sorted_sites(const SiteRows& sites, Site& grid) {
  const Scratch<int64_t> keys(sites.count);
  write_keys(keys.get(), sites, grid);
  return runs_of(keys.get(), sites.count, grid);
}

inline void require_distinct(const KeyRuns<>& runs, const SiteRows& sites) {
  for (int64_t run = 0; runs.count() < sites.count; ++run) {
    if (const auto rows = runs[run]; rows.size() > 1) {
      throw std::invalid_argument("sparse_conv3d: sites must be distinct, got " +
                                  text_of(sites[rows[0]]) + " in rows " + std::to_string(rows[0]) +
                                  " and " + std::to_string(rows[1]));
    }
  }
}

// An order in which the targets mostly rise. They need not lie in the grid.
inline std::vector<uint32_t> rising_order(const SiteRows& targets, const Site& grid) {
  std::vector<uint32_t> order(targets.count);
  std::iota(order.begin(), order.end(), 0);
  if (std::ranges::is_sorted(order, {}, [&](uint32_t row) { return targets[row]; })) return order;
  const Scratch<int64_t> keys(targets.count);
  for (int64_t row = 0; row < targets.count; ++row) {
    Site site = targets[row];
    for (int axis = 0; axis < 4; ++axis)
      site[axis] = std::clamp<int64_t>(site[axis], 0, grid[axis] - 1);
    keys[row] = key_of(site, grid);
  }
  std::ranges::copy(runs_of(keys.get(), targets.count, grid).items(), order.begin());
  return order;
}

// Moves the keys along one axis to the output's places, of which `grid[axis]` becomes `size`.
inline void spread_along(int axis, std::vector<int64_t>& keys, Site& grid, int64_t size,
                         const Steps& steps, bool transposed) {
  const int64_t count = keys.size(), old_size = grid[axis];
  const int64_t inner =
      std::accumulate(&grid[axis] + 1, grid.data() + 4, int64_t{1}, std::multiplies());
  grid[axis] = size;
  // A place of the input is `remainder` past a multiple of the stride. Among `period` taps in a
  // row, only one has that remainder, so they share a slot.
  const int64_t divisor = transposed ? 1 : steps.stride;
  const int64_t period = divisor / std::gcd(divisor, steps.dilation);
  const int64_t slots = ceil_div(steps.taps, period);
  if (count * slots > kMostRows)
    throw std::length_error("sparse_conv3d: the output must have under 2^31 sites");
  struct Tap {
    int64_t shift, remainder, slot;
  };
  std::vector<Tap> taps;
  for (int64_t tap = 0; tap < steps.taps; ++tap) {
    const int64_t offset = tap * steps.dilation;
    taps.push_back({transposed ? offset : -(offset / divisor), offset % divisor, tap / period});
  }

  const Scratch<int64_t> moved(count * slots);
  parallel_ranges(count, 30 + 4 * steps.taps, [&, steps](int64_t row, int64_t end) {
    std::fill(moved.get() + row * slots, moved.get() + end * slots, -1);
    for (; row < end; ++row) {
      const int64_t line = keys[row] / inner, within = keys[row] % inner;
      const int64_t outer = line / old_size, at = line % old_size;
      const int64_t start = transposed ? at * steps.stride - steps.padding : at + steps.padding;
      const int64_t quotient = start / divisor, remainder = start % divisor;
      for (const Tap& tap : taps) {
        const uint64_t place = quotient + tap.shift;
        const uint64_t is_site = (remainder == tap.remainder) & (place < uint64_t(size));
        moved[row * slots + tap.slot] &= ((outer * size + place) * inner + within) | (is_site - 1);
      }
    }
  });
  const KeyRuns<> runs = runs_of(moved.get(), count * slots, grid);
  keys.assign(runs.keys().begin(), runs.keys().end());
}

// The sorted keys, in a grid of `output`, of the places whose window holds one of the sites.
// One axis at a time, a 3x3x3 kernel sorts 3 keys for each site three times, and not 27 at once.
inline std::vector<int64_t> output_keys(const SiteRows& sites, Site grid, const Site& output,
                                        const Window& window, bool transposed) {
  std::vector<int64_t> keys(sites.count);
  write_keys(keys.data(), sites, grid);
  // The axes that shrink come first, so that no grid on the way is larger than both ends.
  for (const bool grows : {false, true}) {
    const Site before = grid;
    for (int axis = 1; axis < 4; ++axis) {
      if (grows ? output[axis] > before[axis] : output[axis] <= before[axis])
        spread_along(axis, keys, grid, output[axis], window[axis - 1], transposed);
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
