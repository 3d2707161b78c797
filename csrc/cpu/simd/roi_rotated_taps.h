// The pixels that a rotated box's bins read. The samples are not separable, and their taps can take
// more memory than the result, so a kernel must be able to recompute them for each block of
// channels.

// The four taps of some samples in a line across a box.
template <class F>
struct LineTaps {
  static constexpr int kSamples = 32, N = kLanes<F>;
  static_assert(N <= RotatedGeometry<F>::kPadding);

  int32_t pixels[2][2][kSamples];  // [axis][pixel before or after the sample][sample]
  F weights[2][2][kSamples];       // by row and column

  // Finds the taps of `count` samples from `first`. Returns a bit for each sample that is in range.
  ALWAYS_INLINE uint32_t find(const typename RotatedGeometry<F>::Box& box, const Grid& grid, F v,
                              size_t first, int count) {
    using V = Vec<F>;
    using Pixels = Vec<int32_t, N>;
    uint32_t on_map = 0;
    for (int at = 0; at < count; at += N) {
      V position[2], shares[2][2];
      box.place(v, load<N>(&box.sides[1].offsets[first + at]), position[0], position[1]);
      const F height = grid.map[0], width = grid.map[1];
      on_map |= lane_bits((position[0] >= -1) & (position[0] <= height) & (position[1] >= -1) &
                          (position[1] <= width))
                << at;
      UNROLL for (int axis = 0; axis < 2; ++axis) {
        const V inside = smaller(larger(position[axis], V{}), splat<V>(kFarthestPixel));
        const Pixels last = splat<Pixels>(grid.map[axis] - 1);
        const Pixels low = smaller(__builtin_convertvector(inside, Pixels), last);
        const Pixels high = smaller(low + 1, last);
        store_bits(&pixels[axis][0][at], low), store_bits(&pixels[axis][1][at], high);
        shares[axis][1] =
            (inside - __builtin_convertvector(low, V)) * __builtin_convertvector(high - low, V);
        shares[axis][0] = 1 - shares[axis][1];
      }
      UNROLL for (int tap = 0; tap < 4; ++tap) {
        store(&weights[tap / 2][tap % 2][at], shares[0][tap / 2] * shares[1][tap % 2]);
      }
    }
    return on_map & (~uint32_t{0} >> (kSamples - count));
  }
};

// Visits `count` bins from bin `first`, in row-major order. Calls `visit(slot, taps, i)` for each
// sample on the feature map, and `after(slot, slots)` whenever those slots have received up to
// `kSamples` more samples.
template <class F, class Visit, class After>
ALWAYS_INLINE inline void for_samples(const typename RotatedGeometry<F>::Box& box, const Grid& grid,
                                      int64_t first, int64_t count, Visit visit, After after) {
  const auto& [down, across] = box.sides;
  const int64_t width = grid.bins[1];
  LineTaps<F> taps;
  int64_t row = first ? first / width : 0, column = first - row * width;
  for (int64_t slot = 0, slots; slot < count; slot += slots, column = 0, ++row) {
    slots = std::min(width - column, count - slot);
    const size_t begin = across.starts[column], end = across.starts[column + slots];
    for (size_t line = down.starts[row]; line < down.starts[row + 1]; ++line) {
      for (size_t piece = begin; piece < end; piece += taps.kSamples) {
        const int samples = std::min<size_t>(taps.kSamples, end - piece);
        const int32_t* const bins = &across.bins[piece];
        uint32_t on_map = taps.find(box, grid, down.offsets[line], piece, samples);
        if (!on_map) continue;
        for (; on_map; on_map &= on_map - 1) {
          const int i = std::countr_zero(on_map);
          visit(slot - column + bins[i], taps, i);
        }
        after(slot - column + bins[0], bins[samples - 1] - bins[0] + 1);
      }
    }
  }
}

// Where many samples lie close together, their taps on the same pixel are merged, which leaves
// about a third of the reads. Merged taps are cached for all the channels while there is room. The
// caching changes no result.
template <class F>
class MergedTaps {
 public:
  using Box = typename RotatedGeometry<F>::Box;

  struct Pixel {
    int32_t y, x;
  };

  struct Tap {
    Pixel pixel;
    F weight;
  };

  // `room` is in bytes.
  MergedTaps(const RotatedGeometry<F>& geometry, int64_t channels, int64_t room)
      : geometry_(geometry), is_repaid_(channels >= kFewestChannels) {
    double work = 0;
    for (size_t index = 0; index < geometry.footprints.size(); ++index)
      work += is_merged(index) ? 4 * geometry.footprints[index].reads : 0;
    if (work == 0 || room <= 0) return;
    kept_.resize(geometry.footprints.size());
    std::atomic<int64_t> left = room;
    parallel_workers(kept_.size(), threads_for(work), [&](TaskQueue& queue) {
      Kept draft;
      for (int64_t index; left > 0 && queue.take(index);) {
        if (is_merged(index) && collect(draft, index, left)) kept_[index] = draft;
      }
    });
  }

  bool is_merged(int64_t index) const {
    const auto& [down, across] = geometry_.box(index).sides;
    return is_repaid_ && !geometry_.footprints[index].empty() &&
           down.longest * across.longest >= size_t{kFewestSamples} &&
           std::abs(down.gap * across.gap) <= 2;
  }

  // Goes through one box's bins, each once and in row-major order.
  class Reader {
   public:
    Reader(const MergedTaps& all, int64_t index)
        : grid_(all.geometry_.grid), box_(all.geometry_.box(index)) {
      if (all.kept_.empty() || all.kept_[index].counts.empty()) return;
      next_ = all.kept_[index].taps.data(), count_ = all.kept_[index].counts.data();
    }

    // Calls `visit(taps)` for each tile of the bin's samples.
    template <class Visit>
    ALWAYS_INLINE void read(int64_t row, int64_t column, Visit visit) {
      const size_t* const lines = &box_.sides[0].starts[row];
      const size_t* const samples = &box_.sides[1].starts[column];
      for (size_t top = lines[0]; top < lines[1]; top += kTile) {
        for (size_t left = samples[0]; left < samples[1]; left += kTile) {
          const std::span<const Tap> taps =
              count_ ? std::span(std::exchange(next_, next_ + *count_), *count_)
                     : merge(top, std::min(kTile, lines[1] - top), left,
                             std::min(kTile, samples[1] - left));
          if (count_) ++count_;
          visit(taps);
        }
      }
    }

   private:
    // Tiles limit the memory, and the number of terms in a merged weight.
    static constexpr size_t kTile = 16, kPatchPixels = 1024;

    __attribute__((noinline)) std::span<const Tap> merge(size_t top, int lines, size_t left,
                                                         int samples) {
      const F* const v = &box_.sides[0].offsets[top];
      const F* const u = &box_.sides[1].offsets[left];
      const auto [rows, columns] =
          box_.pixels_within(grid_, {v[0], v[lines - 1]}, {u[0], u[samples - 1]});
      if (rows.empty()) return {};
      const int64_t width = columns.size(), origin = rows.start * width + columns.start;
      const bool fits = rows.size() * width <= int64_t{kPatchPixels};
      double patch[kPatchPixels];
      if (fits) std::fill_n(patch, rows.size() * width, 0.0);

      Tap* end = merged_;
      LineTaps<F> taps;
      for (int line = 0; line < lines; ++line) {
        for (uint32_t on_map = taps.find(box_, grid_, v[line], left, samples); on_map;
             on_map &= on_map - 1) {
          const int i = std::countr_zero(on_map);
          const auto weight = [&](int tap)
                                  ALWAYS_INLINE { return taps.weights[tap / 2][tap % 2][i]; };
          // If both of these weights are positive, none is 0, so the four pixels differ.
          if (fits && weight(0) * weight(3) > 0) [[likely]] {
            double* const corner =
                &patch[taps.pixels[0][0][i] * width + taps.pixels[1][0][i] - origin];
            corner[0] += weight(0), corner[1] += weight(1);
            corner[width] += weight(2), corner[width + 1] += weight(3);
            continue;
          }
          // A weight of 0 keeps its own tap, so that 0 * inf gives NaN as without merging.
          for (int tap = 0; tap < 4; ++tap) {
            const Pixel pixel{taps.pixels[0][tap / 2][i], taps.pixels[1][tap % 2][i]};
            if (fits && weight(tap) > 0) {
              patch[pixel.y * width + pixel.x - origin] += weight(tap);
            } else {
              *end++ = {pixel, weight(tap)};
            }
          }
        }
      }
      const double* weight = patch;
      for (int32_t y = rows.start; fits && y < rows.end; ++y) {
        for (int32_t x = columns.start; x < columns.end; ++x, ++weight) {
          *end = {{y, x}, static_cast<F>(*weight)};
          end += *weight > 0;
        }
      }
      return {merged_, end};
    }

    const Grid& grid_;
    const Box& box_;
    const Tap* next_ = nullptr;  // of the kept taps
    const uint16_t* count_ = nullptr;
    Tap merged_[4 * kTile * kTile + 1];
  };

 private:
  // With fewer channels or samples, merging costs more than the reads that it saves.
  static constexpr int64_t kFewestChannels = 64, kFewestSamples = 6;

  struct Kept {
    std::vector<Tap> taps;
    std::vector<uint16_t> counts;  // for each tile
  };

  // Collects a box's taps in `draft`. Returns whether they fit in `room`.
  bool collect(Kept& draft, int64_t index, std::atomic<int64_t>& room) const {
    draft.taps.clear(), draft.counts.clear();
    const auto bytes = [&] {
      return std::ssize(draft.taps) * int64_t{sizeof(Tap)} + 2 * std::ssize(draft.counts);
    };
    Reader reader(*this, index);
    for_bins(geometry_.grid, 0, geometry_.grid.bin_count(), [&](int64_t, int64_t i, int64_t j) {
      if (bytes() > room) return;
      reader.read(i, j, [&](std::span<const Tap> taps) {
        if (bytes() > room) return;
        draft.taps.insert(draft.taps.end(), taps.begin(), taps.end());
        draft.counts.push_back(taps.size());
      });
    });
    return (room -= bytes()) >= 0;
  }

  const RotatedGeometry<F>& geometry_;
  const bool is_repaid_;
  std::vector<Kept> kept_;  // for each box, or for none
};
