// RoI align of one rotated box, and its transpose. The samples are not separable, and their taps
// would outweigh the result. So each block of channels works them out anew, a line at a time.

// The four taps of some samples in a line across a box.
template <class F>
struct LineTaps {
  static constexpr int kSamples = 32, N = kLanes<F>;
  static_assert(N <= RotatedGeometry<F>::kPadding);

  int32_t cells[2][2][kSamples];  // by axis, and then the cell before the sample and the one after
  F weights[2][2][kSamples];      // by row and column

  // From sample `first` on. Gives a bit for each that is on the map.
  ALWAYS_INLINE uint32_t find(const typename RotatedGeometry<F>::Box& box, const Grid& grid, F v,
                              size_t first, int count) {
    using V = Vec<F>;
    using Cells = Vec<int32_t, N>;
    uint32_t on_map = 0;
    for (int at = 0; at < count; at += N) {
      V position[2], shares[2][2];
      box.place(v, load<N>(&box.sides[1].offsets[first + at]), position[0], position[1]);
      const F height = grid.map[0], width = grid.map[1];
      on_map |= lane_bits((position[0] >= -1) & (position[0] <= height) & (position[1] >= -1) &
                          (position[1] <= width))
                << at;
      UNROLL for (int axis = 0; axis < 2; ++axis) {
        const V inside = smaller(larger(position[axis], V{}), splat<V>(kFarthestCell));
        const Cells last = splat<Cells>(grid.map[axis] - 1);
        const Cells low = smaller(__builtin_convertvector(inside, Cells), last);
        const Cells high = smaller(low + 1, last);
        store_bits(&cells[axis][0][at], low), store_bits(&cells[axis][1][at], high);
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

// For `count` bins from the `first` in row-major order: calls `visit(slot, taps, i)` for each
// sample on the map, and `after(slot, slots)` each time that those slots have taken up to
// `kSamples` more.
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

template <class T, class Reader>
void align_box(const Array& out, const RotatedGeometry<Compute<T>>& geometry, const Reader& map,
               int64_t index, int64_t channel, int64_t channels) {
  using F = Compute<T>;
  using Block = typename Reader::Block;
  const Grid& grid = geometry.grid;
  const Footprint& footprint = geometry.footprints[index];
  const auto& box = geometry.box(index);
  // A sample is itself a sum, so it counts for more than one term of a run.
  const bool is_long = box.sides[0].longest * box.sides[1].longest > kRunLength / 2;
  Block sums[kStagedBins], totals[kStagedBins];
  for (int64_t first = 0; first < grid.bin_count(); first += kStagedBins) {
    const int64_t count = std::min(kStagedBins, grid.bin_count() - first);
    const BinRun<T> results(out, footprint.row, channel, channels, first, count);
    for (int64_t slot = 0; slot < count; ++slot) {
      results.prefetch(slot);
      sums[slot] = blank_bin<Block>(footprint);
      if (is_long) totals[slot] = Block{};
    }
    if (!footprint.empty()) {
      const auto add = [&](int64_t slot, const LineTaps<F>& taps, int i) ALWAYS_INLINE {
        const int64_t left = taps.cells[1][0][i], right = taps.cells[1][1][i];
        Block rows[2];
        UNROLL for (int r = 0; r < 2; ++r) {
          const auto row = map.row(taps.cells[0][r][i]);
          const auto &before = row[left], &after = row[right];
          UNROLL for (int v = 0; v < Block::kVectors; ++v) {
            rows[r][v] = before[v] * taps.weights[r][0][i] + after[v] * taps.weights[r][1][i];
          }
        }
        UNROLL for (int v = 0; v < Block::kVectors; ++v) sums[slot][v] += rows[0][v] + rows[1][v];
      };
      for_samples<F>(box, grid, first, count, add, [&](int64_t slot, int64_t slots) ALWAYS_INLINE {
        if (is_long)
          carry_all(channels_of(totals + slot).data, channels_of(sums + slot).data,
                    slots * Block::kChannels);
      });
      for (int64_t slot = 0; slot < count; ++slot) {
        const Block& sum = is_long ? totals[slot] : sums[slot];
        UNROLL for (int v = 0; v < Block::kVectors; ++v) sums[slot][v] = sum[v] / box.samples;
      }
    }
    results.write(sums);
  }
}

// Adds one box's gradient to the rows of `band`.
template <class T, class Block>
void spread_box(const RowRing<Block>& sums, RowCarries<Compute<T>>& carries, Span band,
                const Array& grad, const RotatedGeometry<Compute<T>>& geometry, int64_t index,
                int64_t channel, int64_t channels) {
  using F = Compute<T>;
  const Grid& grid = geometry.grid;
  const auto& box = geometry.box(index);
  Block shares[kStagedBins];
  const auto add = [&](int64_t slot, const LineTaps<F>& taps, int i) ALWAYS_INLINE {
    const Block share = shares[slot];
    UNROLL for (int r = 0; r < 2; ++r) {
      const int32_t y = taps.cells[0][r][i];
      if (y < band.start || y >= band.end) continue;
      const auto row = sums.row(y);
      UNROLL for (int c = 0; c < 2; ++c) {
        Block& sum = row[taps.cells[1][c][i]];
        const F weight = taps.weights[r][c][i];
        UNROLL for (int v = 0; v < Block::kVectors; ++v) sum[v] += share[v] * weight;
        carries.count_term(&sum - sums.blocks());
      }
    }
  };
  for (int64_t first = 0; first < grid.bin_count(); first += kStagedBins) {
    const int64_t count = std::min(kStagedBins, grid.bin_count() - first);
    stage_gradients<T>(shares, grad, geometry.footprints[index].row, channel, channels, first,
                       count);
    for (Block& share : std::span(shares, count)) {
      UNROLL for (int v = 0; v < Block::kVectors; ++v) share[v] /= box.samples;
    }
    for_samples<F>(box, grid, first, count, add, [](int64_t, int64_t) {});
  }
}
