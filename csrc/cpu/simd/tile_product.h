// Matrix products on a tile, which has a short row of pixels for each channel and stays in the
// cache.
// Pixels lie along the vectors, so that groups of any size, down to one channel, fill them.

constexpr int kPanelVectors = 3, kTilePanels = 4;

template <class F>
constexpr int kPanelWidth = kPanelVectors * kLanes<F>;

// The length of a tile's rows.
template <class F>
constexpr int kTileWidth = kTilePanels * kPanelWidth<F>;

// The rows that are sampled at a time. That many rows of a panel fit the first-level cache.
constexpr int64_t kTileDepth = 128;

// A tile's sums accumulate this many products of depth kTileDepth before they are carried.
constexpr int kDepthsPerCarry = 10;

template <int Rows, class F>
ALWAYS_INLINE inline void add_panel_product(F* sums, const F* weights, int64_t stride,
                                            const F* panel, int64_t depth) {
  constexpr int N = kLanes<F>;
  Vec<F> total[Rows][kPanelVectors] = {};
  _Pragma("GCC unroll 2") for (int64_t d = 0; d < depth; ++d, panel += kTileWidth<F>) {
    Vec<F> values[kPanelVectors];
    UNROLL for (int v = 0; v < kPanelVectors; ++v) values[v] = load<N>(panel + v * N);
    UNROLL for (int r = 0; r < Rows; ++r) {
      const auto weight = splat<Vec<F>>(weights[r * stride + d]);
      UNROLL for (int v = 0; v < kPanelVectors; ++v) {
        total[r][v] = multiply_add(weight, values[v], total[r][v]);
      }
    }
  }
  UNROLL for (int r = 0; r < Rows; ++r) {
    UNROLL for (int v = 0; v < kPanelVectors; ++v) {
      F* const sum = sums + r * kTileWidth<F> + v * N;
      store(sum, load<N>(sum) + total[r][v]);
    }
  }
}

// Prefetches a run of each of four rows. Runs are too short for the hardware prefetcher.
template <class F>
ALWAYS_INLINE inline void prefetch_weights(const F* weights, int64_t stride) {
  UNROLL for (int r = 0; r < 4; ++r) {
    // the row may be shorter
    const uintptr_t run = reinterpret_cast<uintptr_t>(weights + r * stride);
    UNROLL for (size_t byte = 0; byte < kRunLength * sizeof(F); byte += 64) {
      __builtin_prefetch(reinterpret_cast<void*>(run + byte));
    }
  }
}

// sums[r, :] += weights[r * stride + d] * tile[d, :], over whole panels up to `pixels`.
template <class F>
void add_tile_product(F* sums, const F* weights, int64_t stride, const F* tile, int64_t rows,
                      int64_t depth, int64_t pixels) {
  const bool is_large = stride >= 256;  // smaller weights stay in the cache
  for (int64_t d = 0; d < depth; d += kRunLength) {
    const int64_t count = std::min<int64_t>(kRunLength, depth - d);
    for (int64_t p = 0; p < pixels; p += kPanelWidth<F>) {
      const F* const panel = tile + d * kTileWidth<F> + p;
      int64_t r = 0;
      for (; r + 4 <= rows; r += 4) {
        if (is_large && r + 8 <= rows) prefetch_weights(weights + (r + 4) * stride + d, stride);
        add_panel_product<4>(sums + r * kTileWidth<F> + p, weights + r * stride + d, stride, panel,
                             count);
      }
      for (; r < rows; ++r) {
        add_panel_product<1>(sums + r * kTileWidth<F> + p, weights + r * stride + d, stride, panel,
                             count);
      }
    }
  }
}

// Works like add_tile_product, but carries the sums, so that it stays accurate at any depth.
template <class F>
void add_deep_tile_product(F* sums, const F* weights, int64_t stride, const F* tile, int64_t rows,
                           int64_t depth, int64_t pixels) {
  constexpr int64_t kStep = kDepthsPerCarry * kTileDepth;
  if (depth <= kStep) return add_tile_product(sums, weights, stride, tile, rows, depth, pixels);
  std::vector<F> totals(rows * kTileWidth<F>);
  for (int64_t d = 0; d < depth; d += kStep) {
    add_tile_product(sums, weights + d, stride, tile + d * kTileWidth<F>, rows,
                     std::min(kStep, depth - d), pixels);
    carry_all(totals.data(), sums, totals.size());
  }
  add_all(sums, totals.data(), totals.size());
}

// Sums in float64. If the terms are float64 too, `rests` keeps the sums' rounding errors.
template <class F>
struct WideSums {
  double *sums, *rests;

  WideSums from(int64_t index) const { return {sums + index, rests ? rests + index : nullptr}; }

  ALWAYS_INLINE void add(int64_t index, F term) const {
    if constexpr (std::is_same_v<F, double>) {
      carry(sums[index], rests[index] += term);
    } else {
      sums[index] += term;
    }
  }
};

template <int Rows, int Columns, class F>
ALWAYS_INLINE inline void add_dot_block(WideSums<F> sums, int64_t stride, const F* a, const F* b,
                                        int64_t pixels) {
  constexpr int N = kLanes<F>, kCount = Rows * Columns;
  Vec<F> total[kCount] = {};
  for (int64_t p = 0; p < pixels; p += N) {
    UNROLL for (int i = 0; i < kCount; ++i) {
      total[i] = multiply_add(load<N>(a + i / Columns * kTileWidth<F> + p),
                              load<N>(b + i % Columns * kTileWidth<F> + p), total[i]);
    }
  }
  UNROLL for (int first = 0; first < kCount; first += N) {
    const auto dots =
        sum_each<Vec<F>>([&](int i) ALWAYS_INLINE { return total[(first + i) % kCount]; });
    UNROLL for (int i = first; i < first + (N < kCount ? N : kCount); ++i) {
      sums.add(i / Columns * stride + i % Columns, dots[i - first]);
    }
  }
}

// sums[r * stride + c] += the dot product of a[r, :] and b[c, :], over whole vectors.
template <class F>
void add_tile_dots(WideSums<F> sums, int64_t stride, const F* a, const F* b, int64_t rows,
                   int64_t columns, int64_t pixels) {
  const int64_t whole_rows = rows - rows % 4, whole_columns = columns - columns % 2;
  for (int64_t r = 0; r < whole_rows; r += 4) {
    for (int64_t c = 0; c < whole_columns; c += 2) {
      add_dot_block<4, 2>(sums.from(r * stride + c), stride, a + r * kTileWidth<F>,
                          b + c * kTileWidth<F>, pixels);
    }
  }
  for (int64_t r = 0; r < rows; ++r) {
    for (int64_t c = r < whole_rows ? whole_columns : 0; c < columns; ++c) {
      add_dot_block<1, 1>(sums.from(r * stride + c), stride, a + r * kTileWidth<F>,
                          b + c * kTileWidth<F>, pixels);
    }
  }
}
