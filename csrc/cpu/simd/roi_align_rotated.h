// RoI align of one rotated box, and its gradient.

template <class F>
struct RotatedBoxes : RotatedGeometry<F> {
  const MergedTaps<F> merged;

  RotatedBoxes(const Array& boxes, std::vector<Footprint> located, const Level& level,
               Sampling sampling, int64_t item_size)
      : RotatedGeometry<F>(boxes, std::move(located), level.grid, sampling),
        merged(*this, level.map.sizes[1], room_for_taps(level.map, item_size)) {}

 private:
  // Returns the bytes for merged taps: half of the input and output size minus the threads' rings.
  int64_t room_for_taps(const Array& map, int64_t item_size) const {
    int64_t tallest = 0;
    for (const Footprint& each : this->footprints)
      tallest = std::max(tallest, each.pixels[0].size());
    const double results = 1.0 * this->footprints.size() * map.sizes[1] * this->grid.bin_count();
    const double rings = 2.0 * thread_count() * tallest * map.sizes[3] * sizeof(WideBlock<F>);
    return std::clamp(((map.numel() + results) * item_size - rings) / 2, 0.0, 0x1p40);
  }
};

template <class Block>
ALWAYS_INLINE inline void divide_all(Block* blocks, int64_t count, typename Block::Scalar divisor) {
  for (Block& block : std::span(blocks, count)) {
    UNROLL for (int v = 0; v < Block::kVectors; ++v) block[v] /= divisor;
  }
}

// Sums `count` bins starting at bin `first`, a sample at a time.
template <class F, class Reader, class Block>
ALWAYS_INLINE inline void sum_samples(Block* sums, const typename RotatedGeometry<F>::Box& box,
                                      const Grid& grid, const Reader& map, int64_t first,
                                      int64_t count) {
  // A sample is itself a sum, so it counts for more than one term of a run.
  const bool is_long = box.sides[0].longest * box.sides[1].longest > kRunLength / 2;
  Block long_runs[kStagedBins];
  Block* const runs = is_long ? long_runs : sums;
  if (is_long) std::fill_n(runs, count, Block{});
  const auto add = [&](int64_t slot, const LineTaps<F>& taps, int i) ALWAYS_INLINE {
    const int64_t left = taps.pixels[1][0][i], right = taps.pixels[1][1][i];
    Block rows[2];
    UNROLL for (int r = 0; r < 2; ++r) {
      const auto row = map.row(taps.pixels[0][r][i]);
      const auto &before = row[left], &after = row[right];
      UNROLL for (int v = 0; v < Block::kVectors; ++v) {
        rows[r][v] = before[v] * taps.weights[r][0][i] + after[v] * taps.weights[r][1][i];
      }
    }
    UNROLL for (int v = 0; v < Block::kVectors; ++v) runs[slot][v] += rows[0][v] + rows[1][v];
  };

  for_samples<F>(box, grid, first, count, add, [&](int64_t slot, int64_t slots) ALWAYS_INLINE {
    if (is_long)
      carry_all(channels_of(sums + slot).data, channels_of(runs + slot).data,
                slots * Block::kChannels);
  });
}

template <class F, class Reader, class Block>
ALWAYS_INLINE inline void sum_merged(Block* sums, typename MergedTaps<F>::Reader& merged,
                                     const Grid& grid, const Reader& map, int64_t first,
                                     int64_t count) {
  for_bins(grid, first, count, [&](int64_t slot, int64_t i, int64_t j) ALWAYS_INLINE {
    Block total{}, run{};
    size_t terms = 0;
    merged.read(i, j, [&](auto taps) ALWAYS_INLINE {
      for (const auto& [pixel, weight] : taps) {
        const auto& values = map.row(pixel.y)[pixel.x];
        UNROLL for (int v = 0; v < Block::kVectors; ++v) run[v] += values[v] * weight;
        if (++terms % kRunLength == 0) [[unlikely]] {
          UNROLL for (int v = 0; v < Block::kVectors; ++v) carry(total[v], run[v]);
        }
      }
    });
    UNROLL for (int v = 0; v < Block::kVectors; ++v) sums[slot][v] = total[v] + run[v];
  });
}

template <class T, class Reader>
void align_box(const Array& out, const RotatedBoxes<Compute<T>>& boxes, const Reader& map,
               int64_t index, int64_t channel, int64_t channels) {
  using F = Compute<T>;
  using Block = typename Reader::Block;
  const Grid& grid = boxes.grid;
  const Footprint& footprint = boxes.footprints[index];
  const auto& box = boxes.box(index);
  typename MergedTaps<F>::Reader merged(boxes.merged, index);
  Block sums[kStagedBins];
  for (int64_t first = 0; first < grid.bin_count(); first += kStagedBins) {
    const int64_t count = std::min(kStagedBins, grid.bin_count() - first);
    const BinRun<T> results(out, footprint.row, channel, channels, first, count);
    for (int64_t slot = 0; slot < count; ++slot) {
      results.prefetch(slot);
      sums[slot] = blank_bin<Block>(footprint);
    }
    if (!footprint.empty()) {
      boxes.merged.is_merged(index) ? sum_merged<F>(sums, merged, grid, map, first, count)
                                    : sum_samples<F>(sums, box, grid, map, first, count);
      divide_all(sums, count, box.samples);
    }
    results.write(sums);
  }
}

// Adds one box's gradient to the rows of `band`.
template <class T, class Block>
void spread_box(const RowRing<Block>& sums, RowCarries<Compute<T>>& carries, Span band,
                const Array& grad, const RotatedBoxes<Compute<T>>& boxes, int64_t index,
                int64_t channel, int64_t channels) {
  using F = Compute<T>;
  const Grid& grid = boxes.grid;
  const auto& box = boxes.box(index);
  typename MergedTaps<F>::Reader merged(boxes.merged, index);
  Block shares[kStagedBins];
  const auto in_band = [band](int32_t y) ALWAYS_INLINE { return y >= band.start && y < band.end; };
  const auto add = [&carries, ring = sums.blocks()](Block& sum, const Block& share,
                                                    F weight) ALWAYS_INLINE {
    UNROLL for (int v = 0; v < Block::kVectors; ++v) sum[v] += share[v] * weight;
    carries.count_term(&sum - ring);
  };
  const auto add_sample = [&](int64_t slot, const LineTaps<F>& taps, int i) ALWAYS_INLINE {
    const Block share = shares[slot];
    UNROLL for (int r = 0; r < 2; ++r) {
      if (!in_band(taps.pixels[0][r][i])) continue;
      const auto row = sums.row(taps.pixels[0][r][i]);
      UNROLL for (int c = 0; c < 2; ++c)
          add(row[taps.pixels[1][c][i]], share, taps.weights[r][c][i]);
    }
  };
  const auto add_merged = [&](int64_t slot, int64_t i, int64_t j) ALWAYS_INLINE {
    merged.read(i, j, [&](auto taps) ALWAYS_INLINE {
      const Block share = shares[slot];
      for (const auto [pixel, weight] : taps) {
        if (in_band(pixel.y)) add(sums.row(pixel.y)[pixel.x], share, weight);
      }
    });
  };
  for (int64_t first = 0; first < grid.bin_count(); first += kStagedBins) {
    const int64_t count = std::min(kStagedBins, grid.bin_count() - first);
    stage_gradients<T>(shares, grad, boxes.footprints[index].row, channel, channels, first, count);
    divide_all(shares, count, box.samples);
    boxes.merged.is_merged(index)
        ? for_bins(grid, first, count, add_merged)
        : for_samples<F>(box, grid, first, count, add_sample, [](int64_t, int64_t) {});
  }
}
