// Plans when each pixel of roi_align's gradient has a full run of terms and must be carried (see
// long_sums.h). The plan is the same for every channel, so the kernel's inner loop need not count.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

#include "core/roi_schedule.h"

namespace ascend_ops {

// A box adds its bins in batches of `Batch`. A bin adds one nonzero term to a pixel, except in the
// one row or column of bins where a sample falls exactly on it. So carrying between batches keeps
// every run at about `Batch` terms.
template <class F, int Batch>
class CarryPlan {
 public:
  CarryPlan(const AlignGeometry<F>& geometry, const Schedule& schedule, int64_t threads)
      : geometry_(geometry),
        strips_(ceil_div(threads, geometry.grid.images)),
        carries_(geometry.footprints.size() * strips_) {
    parallel_workers(geometry.grid.images * strips_, threads, [&](TaskQueue& queue) {
      for (int64_t task; queue.take(task);) plan(schedule.of_image(task / strips_), task % strips_);
    });
  }

  // Calls `carry(y, x)` for the pixels to carry before the batch that starts at bin `first`.
  template <class Visit>
  __attribute__((always_inline)) void before(int64_t box, int64_t first, Visit carry) const {
    for (const auto& carries : std::span(carries_).subspan(box * strips_, strips_)) {
      auto next = carries.begin();
      if (first > 0) next = std::ranges::lower_bound(carries, first, {}, &Carry::first_bin);
      for (; next != carries.end() && next->first_bin == first; ++next) carry(next->y, next->x);
    }
  }

 private:
  struct Carry {
    int32_t first_bin, y, x;
  };

  // A row or column, and how many bins along its axis add to it.
  struct Line {
    int32_t index, bins;
  };

  // Lists the lines that bins `first` to `last` of one axis add to. `starts` has each bin's first
  // tap. Taps rise or fall with at most a step back of one, so only the last few lines can repeat.
  static void tally(std::vector<Line>& lines, const auto* taps, const size_t* starts, int64_t first,
                    int64_t last) {
    lines.clear();
    for (const auto& [index, weight] : std::span(taps + starts[first], taps + starts[last + 1])) {
      if (weight == 0) continue;
      const auto recent = std::span(lines).last(std::min<size_t>(lines.size(), 4));
      const auto same = std::ranges::find(recent, index, &Line::index);
      same == recent.end() ? lines.push_back({index, 1}) : void(++same->bins);
    }
  }

  void plan(const Sweep& sweep, int64_t strip) {
    const Grid& grid = geometry_.grid;
    if (std::ssize(sweep.boxes) * grid.bin_count() <= Batch) return;
    const int64_t top = grid.map[0] * strip / strips_, bottom = grid.map[0] * (strip + 1) / strips_;
    const int64_t width = sweep.columns.size(), across = grid.bins[1];
    std::vector<uint8_t> terms((bottom - top) * width);
    std::vector<Line> rows, columns;
    std::vector<Carry> carries;
    for (int64_t box : sweep.boxes) {
      const Footprint& footprint = geometry_.footprints[box];
      if (footprint.empty() || footprint.pixels[0].end <= top ||
          footprint.pixels[0].start >= bottom)
        continue;
      const auto taps = geometry_.taps(box);
      for (int32_t first = 0; first < grid.bin_count(); first += Batch) {
        const int64_t last = std::min<int64_t>(first + Batch, grid.bin_count()) - 1;
        const bool is_one_row = first / across == last / across;
        tally(rows, taps.all, taps.rows, first / across, last / across);
        tally(columns, taps.all, taps.columns, is_one_row ? first % across : 0,
              is_one_row ? last % across : across - 1);
        for (const auto [y, down] : rows) {
          if (y < top || y >= bottom) continue;
          uint8_t* const row = &terms[(y - top) * width];
          for (const auto [x, along] : columns) {
            uint8_t& count = row[x - sweep.columns.start];
            const int more = std::min(down * along, Batch);
            if (count + more > Batch) [[unlikely]]
              carries.push_back({first, y, x}), count = 0;
            count += more;
          }
        }
      }
      carries_[box * strips_ + strip] = carries;
      carries.clear();
    }
  }

  const AlignGeometry<F>& geometry_;
  const int64_t strips_;  // each image is cut into this many strips of rows for the threads
  std::vector<std::vector<Carry>> carries_;  // for each box and strip
};

}  // namespace ascend_ops
