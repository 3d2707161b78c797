// The fast path of roi_pool. It computes no argmax, and needs a ring that holds no NaN.

// Where pixels are read often, a second ring holds the maximum of the 2x2 square that starts at
// each pixel. Squares may overlap, so a bin needs about a quarter of the reads.
template <class T>
class MaximaRing : public RingReader<T> {
 public:
  using Block = typename RingReader<T>::Block;

  MaximaRing(const Array& map, int64_t capacity, double allowance)
      : RingReader<T>(map, capacity, allowance),
        has_room_(2 * capacity <= allowance),
        squares_(has_room_ ? capacity : 0, map.sizes[2]) {}

  void start(const Sweep& sweep, int64_t channel, int64_t channels) {
    constexpr double kReadsToRepay = 24;  // per pixel
    RingReader<T>::start(sweep, channel, channels);
    squares_.reset(sweep.tallest, sweep.columns);
    squared_ = 0, may_hold_nan_ = false;
    uses_squares_ = has_room_ && sweep.reads > kReadsToRepay * sweep.pixels();
  }

  void cover(Span rows) {
    const Span fresh = RingReader<T>::cover(rows);
    for (int64_t y = fresh.start; y < fresh.end; ++y) may_hold_nan_ = may_hold_nan_ || holds_nan(y);
  }

  bool may_hold_nan() const { return may_hold_nan_; }

  // Computes the squares within `rows`, which `cover` has loaded. Returns whether they may be used.
  bool cover_squares(Span rows) {
    for (squared_ = std::max(squared_, rows.start); uses_squares_ && squared_ + 1 < rows.end;)
      uses_squares_ = fill_squares(squared_++);
    return uses_squares_;
  }

  // The maxima of squares with sides of 1 or 2.
  const RowRing<Block>& maxima(int64_t side) const { return side == 2 ? squares_ : this->ring_; }

 private:
  using Mask = decltype(typename Block::V{} == typename Block::V{});

  bool holds_nan(int64_t y) const {
    const auto row = this->row(y);
    const Span columns = this->sweep_->columns;
    Mask found{};
    for (int64_t x = columns.start; x < columns.end; ++x) {
      UNROLL for (int i = 0; i < Block::kVectors; ++i) found |= row[x][i] != row[x][i];
    }
    return any(found);
  }

  // Returns false if a square's maximum is -0. Between -0 and 0, the first in row-major order must
  // win a bin, and squares do not keep that order.
  bool fill_squares(int64_t y) {
    const auto top = this->row(y), bottom = this->row(y + 1);
    const Span columns = this->sweep_->columns;
    Block* square = squares_.claim(y);
    Mask negative_zero{};
    for (int64_t x = columns.start; x + 1 < columns.end; ++x, ++square) {
      UNROLL for (int i = 0; i < Block::kVectors; ++i) {
        const auto best =
            larger(larger(bottom[x + 1][i], bottom[x][i]), larger(top[x + 1][i], top[x][i]));
        (*square)[i] = best;
        negative_zero |= (Mask)best == std::numeric_limits<Lane<Mask>>::min();
      }
    }
    return !any(negative_zero);
  }

  const bool has_room_;
  RowRing<Block> squares_;
  int32_t squared_ = 0;  // the next row of squares
  bool may_hold_nan_ = false, uses_squares_ = false;
};

// Covers a bin with `down` by `across` squares. They overlap where a side is odd.
template <class Block>
ALWAYS_INLINE inline void tiled_maximum(const RowRing<Block>& maxima, int64_t side, Span rows,
                                        Span columns, int64_t down, int64_t across,
                                        Block& maximum) {
  Block best;
  UNROLL for (auto& vector : best.vectors) vector = splat<typename Block::V>(-INFINITY);
  // Going backwards lets the first of equal pixels win, as the operand that x86 reads from memory.
  for (int64_t r = 1; r <= down; ++r) {
    const auto row = maxima.row(std::max<int64_t>(rows.end - r * side, rows.start));
    UNROLL_READS for (int64_t c = 1; c <= across; ++c) {
      const Block& values = row[c < across ? columns.end - c * side : columns.start];
      UNROLL for (int i = 0; i < Block::kVectors; ++i) best[i] = larger(best[i], values[i]);
    }
  }
  UNROLL for (int i = 0; i < Block::kVectors; ++i) maximum[i] = best[i];
}

template <class T>
void pool_maxima(const Array& out, const PoolGeometry& geometry, MaximaRing<T>& map, int64_t box,
                 int64_t channel, int64_t channels) {
  using Block = typename MaximaRing<T>::Block;
  const Grid& grid = geometry.grid;
  const Span *rows = geometry.spans(box, 0), *columns = geometry.spans(box, 1);
  const auto [thinnest, tallest] = geometry.bin_sides(box);
  const Footprint& footprint = geometry.footprints[box];
  const int64_t side =
      !footprint.empty() && thinnest >= 2 && map.cover_squares(footprint.pixels[0]) ? 2 : 1;
  const auto squares_in = [&](int64_t pixels) { return side == 2 ? (pixels + 1) / 2 : pixels; };
  // Every bin takes as many steps down as the tallest, so that the loop's end is predicted.
  const int64_t down = squares_in(tallest);
  const RowRing<Block>& ring = map.maxima(side);
  const Block blank = blank_bin<Block>(footprint);
  Block maxima[kStagedBins];

  for (int64_t first = 0; first < grid.bin_count(); first += kStagedBins) {
    const int64_t count = std::min(kStagedBins, grid.bin_count() - first);
    const BinRun<T> results(out, box, channel, channels, first, count);
    for_bins_by_column(
        grid, first, count, [&](int64_t j) { return squares_in(columns[j].size()); },
        [&](int64_t slot, int64_t i, int64_t j, auto across) ALWAYS_INLINE {
          results.prefetch(slot);
          if (rows[i].empty() || across == 0) {
            maxima[slot] = blank;
          } else {
            tiled_maximum(ring, side, rows[i], columns[j], down, across, maxima[slot]);
          }
        });
    results.write(maxima);
  }
}
