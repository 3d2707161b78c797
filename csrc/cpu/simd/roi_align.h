// RoI align of one upright box:
// out[k, c, i, j] = sum over the bin's row and column taps of weight * weight * input / samples,
// and its transpose, the gradient.

// The number of samples in a bin. It is usually a power of two, and then a multiplication gives the
// same result as a division, in less time.
template <class F>
class Divisor {
 public:
  explicit Divisor(F value) : value_(value), inverse_(1 / value) {
    is_exact_ = value <= 0x1p20 && std::has_single_bit(static_cast<uint32_t>(value));
  }

  template <class Block>
  ALWAYS_INLINE Block divide(Block block) const {
    if (is_exact_) {
      UNROLL for (int i = 0; i < Block::kVectors; ++i) block[i] *= inverse_;
    } else {
      UNROLL for (int i = 0; i < Block::kVectors; ++i) block[i] /= value_;
    }
    return block;
  }

 private:
  F value_, inverse_;
  bool is_exact_;
};

// `across` is the number of column taps.
template <class Reader, class Taps, class Block = typename Reader::Block>
ALWAYS_INLINE inline void bin_average(const Reader& map, Taps rows, Taps columns, int64_t across,
                                      Divisor<typename Block::Scalar> samples, Block& average) {
  Block total{};
  for (const auto& [y, row_weight] : rows) {
    const auto row = map.row(y);
    Block sum{};
    UNROLL_READS for (int64_t c = 0; c < across; ++c) {
      const auto& [x, weight] = columns[c];
      const auto& values = row[x];
      UNROLL for (int i = 0; i < Block::kVectors; ++i) {
        sum[i] = c == 0 ? values[i] * weight : sum[i] + values[i] * weight;
      }
    }
    UNROLL for (int i = 0; i < Block::kVectors; ++i) total[i] += sum[i] * row_weight;
  }
  average = samples.divide(total);
}

// A bin sums over rows and over columns, so each of the two sums gets half a run.
constexpr size_t kTapsPerRun = kRunLength / 2;

// The sum of `value(pixel) * weight` over any number of taps.
template <class Block, class Taps, class Value>
ALWAYS_INLINE inline Block weighted_sum(Taps taps, Value value) {
  Block total{}, run{};
  for (size_t first = 0; first < taps.size(); first += kTapsPerRun) {
    for (const auto& [pixel, weight] :
         taps.subspan(first, smaller(kTapsPerRun, taps.size() - first))) {
      const auto& values = value(pixel);
      UNROLL for (int i = 0; i < Block::kVectors; ++i) run[i] += values[i] * weight;
    }
    UNROLL for (int i = 0; i < Block::kVectors; ++i) carry(total[i], run[i]);
  }
  return total;
}

template <class Reader, class Taps, class Block = typename Reader::Block>
__attribute__((noinline)) void large_bin_average(const Reader& map, Taps rows, Taps columns,
                                                 typename Block::Scalar samples, Block& average) {
  const Block total = weighted_sum<Block>(rows, [&](int64_t y) ALWAYS_INLINE {
    const auto row = map.row(y);
    return weighted_sum<Block>(columns, [&](int64_t x) ALWAYS_INLINE { return row[x]; });
  });
  UNROLL for (int i = 0; i < Block::kVectors; ++i) average[i] = total[i] / samples;
}

template <class T, class Reader>
void align_box(const Array& out, const AlignGeometry<Compute<T>>& geometry, const Reader& map,
               int64_t box, int64_t channel, int64_t channels) {
  using Block = typename Reader::Block;
  const Grid& grid = geometry.grid;
  Block averages[kStagedBins];
  for (int64_t first = 0; first < grid.bin_count(); first += kStagedBins) {
    const int64_t count = std::min(kStagedBins, grid.bin_count() - first);
    const BinRun<T> results(out, geometry.footprints[box].row, channel, channels, first, count);
    if (geometry.footprints[box].empty()) {
      std::fill_n(averages, count, blank_bin<Block>(geometry.footprints[box]));
    } else if (const auto taps = geometry.taps(box); taps.longest > kTapsPerRun) {
      for_bins(grid, first, count, [&](int64_t slot, int64_t i, int64_t j) ALWAYS_INLINE {
        large_bin_average(map, taps.of_row(i), taps.of_column(j), taps.samples, averages[slot]);
      });
    } else {
      const Divisor samples(taps.samples);
      for_bins_by_column(
          grid, first, count, [&](int64_t j) { return taps.of_column(j).size(); },
          [&](int64_t slot, int64_t i, int64_t j, auto across) ALWAYS_INLINE {
            results.prefetch(slot);
            bin_average(map, taps.of_row(i), taps.of_column(j), across, samples, averages[slot]);
          });
    }
    results.write(averages);
  }
}

// Copies the gradients of `count` bins of a box, starting at bin `first`, into `staged`.
template <class T, class Block>
ALWAYS_INLINE inline void stage_gradients(Block* staged, const Array& grad, int64_t row,
                                          int64_t channel, int64_t channels, int64_t first,
                                          int64_t count) {
  if (channels < Block::kChannels) std::fill_n(staged, count, Block{});
  copy_matrix(channels_of(staged), map_plane<T>(grad, row, channel).from(0, first), channels,
              count);
}

// Adds one box's gradient to the rows of `band`.
template <class T, class Block>
void spread_box(const RowRing<Block>& sums, RowCarries<Compute<T>>& carries,
                const CarryPlan<Compute<T>, kStagedBins>& plan, Span band, const Array& grad,
                const AlignGeometry<Compute<T>>& geometry, int64_t box, int64_t channel,
                int64_t channels) {
  const Grid& grid = geometry.grid;
  const auto taps = geometry.taps(box);
  Block staged[kStagedBins];
  for (int64_t first = 0; first < grid.bin_count(); first += kStagedBins) {
    const int64_t count = std::min(kStagedBins, grid.bin_count() - first);
    const auto for_full_pixels = [&](auto visit) {
      plan.before(box, first, [&](int64_t y, int64_t x) {
        if (y >= band.start && y < band.end) visit(&sums.row(y)[x] - sums.blocks());
      });
    };
    for_full_pixels([&](int64_t pixel) { carries.prefetch_total(pixel); });
    stage_gradients<T>(staged, grad, geometry.footprints[box].row, channel, channels, first, count);
    for_full_pixels([&](int64_t pixel) { carries.carry_row(pixel); });
    for_bins(grid, first, count, [&](int64_t slot, int64_t i, int64_t j) ALWAYS_INLINE {
      Block share, row_share;
      UNROLL for (int v = 0; v < Block::kVectors; ++v) share[v] = staged[slot][v] / taps.samples;
      const auto columns = taps.of_column(j);
      for (const auto [y, row_weight] : taps.of_row(i)) {
        if (y < band.start || y >= band.end) continue;
        const auto row = sums.row(y);
        UNROLL for (int v = 0; v < Block::kVectors; ++v) row_share[v] = share[v] * row_weight;
        for (const auto [x, weight] : columns) {
          UNROLL for (int v = 0; v < Block::kVectors; ++v) row[x][v] += row_share[v] * weight;
        }
      }
    });
  }
}
