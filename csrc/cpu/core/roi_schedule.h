// Orders boxes so that a thread can sweep down an image, holding only a few of its rows.
#pragma once

#include <algorithm>
#include <bit>
#include <numeric>
#include <tuple>
#include <vector>

#include "core/roi_geometry.h"

namespace ascend_ops {

// Boxes of one image, from top to bottom.
struct Sweep {
  int64_t image = 0;
  std::span<const int64_t> boxes;
  Span columns;         // bounds all the boxes
  int64_t tallest = 0;  // the number of rows to hold at once
  int64_t rows = 0;     // the number of rows that any box reads
  double reads = 0;     // per channel

  double pixels() const { return static_cast<double>(rows) * columns.size(); }
};

// The parts of a sweep's rows that its boxes read. A row is cut into at most 64 tiles, a bit each.
class Coverage {
 public:
  Coverage(const Sweep& sweep, const std::vector<Footprint>& footprints)
      : tile(std::max<int64_t>(ceil_div(sweep.columns.size(), 64 * 16), 1) * 16) {
    for (int64_t box : sweep.boxes) {
      if (footprints[box].empty()) continue;
      const auto [rows, columns] = footprints[box].pixels;
      if (tiles_.empty()) top_ = rows.start;
      tiles_.resize(std::max<size_t>(tiles_.size(), rows.end - top_));
      const int64_t first = (columns.start - sweep.columns.start) / tile;
      const int64_t last = (columns.end - 1 - sweep.columns.start) / tile;
      const uint64_t bits = (uint64_t{2} << last) - (uint64_t{1} << first);
      for (int64_t y = rows.start; y < rows.end; ++y) tiles_[y - top_] |= bits;
    }
    for (uint64_t row : tiles_) pixels += std::min(std::popcount(row) * tile, sweep.columns.size());
  }

  uint64_t of_row(int64_t y) const { return y - top_ < std::ssize(tiles_) ? tiles_[y - top_] : 0; }

  const int64_t tile;  // in columns
  double pixels = 0;

 private:
  int32_t top_ = 0;
  std::vector<uint64_t> tiles_;
};

class Schedule {
 public:
  // Boxes that start on the same row keep their input order, unless `left_to_right` is set. That
  // order finds more of each box's pixels in cache.
  explicit Schedule(const std::vector<Footprint>& footprints, bool left_to_right = false)
      : footprints_(footprints), order_(footprints.size()) {
    std::iota(order_.begin(), order_.end(), 0);
    // The order is total, because it decides the order in which gradients are added.
    const auto key = [&](int64_t box) {
      const auto& [rows, columns] = footprints[box].pixels;
      return std::tuple(footprints[box].image, rows.start, left_to_right ? columns.start : 0, box);
    };
    std::sort(order_.begin(), order_.end(), [&](int64_t a, int64_t b) { return key(a) < key(b); });
  }

  Sweep of_image(int64_t image) const {
    const auto project = [&](int64_t box) { return footprints_[box].image; };
    const auto before = [&](int64_t box, int64_t value) { return project(box) < value; };
    const auto begin = std::lower_bound(order_.begin(), order_.end(), image, before);
    return sweep(image, {begin, std::lower_bound(begin, order_.end(), image + 1, before)});
  }

  // Divides the boxes into about `count` sweeps, or one per image if that is more.
  std::vector<Sweep> split(int64_t count) const {
    std::vector<Sweep> sweeps;
    const size_t longest = ceil_div(order_.size(), count);
    for (std::span<const int64_t> rest = order_; !rest.empty();) {
      const int64_t image = footprints_[rest[0]].image;
      size_t size = 1;
      while (size < std::min(longest, rest.size()) && footprints_[rest[size]].image == image)
        ++size;
      sweeps.push_back(sweep(image, rest.first(size)));
      rest = rest.subspan(size);
    }
    return sweeps;
  }

 private:
  Sweep sweep(int64_t image, std::span<const int64_t> boxes) const {
    Sweep sweep{image, boxes, {}};
    int32_t reached = 0;
    for (int64_t box : boxes) {
      const Footprint& footprint = footprints_[box];
      if (footprint.empty()) continue;
      const Span rows = footprint.pixels[0];
      sweep.columns.include(footprint.pixels[1]);
      sweep.tallest = std::max(sweep.tallest, rows.size());
      sweep.rows += std::max(rows.end - std::max(rows.start, reached), 0);
      sweep.reads += footprint.reads;
      reached = std::max(reached, rows.end);
    }
    return sweep;
  }

  const std::vector<Footprint>& footprints_;
  std::vector<int64_t> order_;
};

}  // namespace ascend_ops
