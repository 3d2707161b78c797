// var_mean with the lanes across a strip of slices, one slice to a lane.

template <class T>
class ColumnReduction {
 public:
  explicit ColumnReduction(Slices<T>& slices)
      : slices_(slices),
        dense_(slices.kept.inner().strides[0] == 1 && slices.kept.inner().size >= N) {}

  void run() {
    const int64_t count = slices_.kept.count(), run = dense_ ? slices_.kept.inner().size : count;
    const int64_t strips_per_run = ceil_div(run, kStrip), strips = count / run * strips_per_run;
    const double cost = std::min(run, kStrip) * (std::min(kPart, slices_.reduced.count()) + 8.0);
    slices_.reduce_in_parts(kPart, [&] {
      parallel_ranges(strips * slices_.parts, cost, [&](int64_t begin, int64_t end) {
        for (int64_t task = begin; task < end; ++task) {
          const int64_t strip = task % strips, column = strip % strips_per_run * kStrip;
          reduce_strip(strip / strips_per_run * run + column, std::min(kStrip, run - column),
                       task / strips);
        }
      });
    });
  }

 private:
  using V = Vec<double>;
  static constexpr int N = kLanes<double>;
  static constexpr int kPasses = kHasSpareBits<T> ? 1 : 2;
  static constexpr int64_t kPart = kHasSpareBits<T> ? 512 : 128;
  static constexpr int64_t kStrip = 1024;  // this many columns' sums fit in the L1 cache

  void reduce_strip(int64_t first_slice, int64_t width, int64_t part) {
    const int64_t height = std::min(kPart, slices_.reduced.count() - part * kPart);
    const int64_t vectors = ceil_div(width, N);
    const T* rows[kPart];
    LoopNest<1>::Cursor down(slices_.reduced, part * kPart);
    for (int64_t r = 0; r < height; ++r, down.advance(1)) rows[r] = slices_.input + down.offset(0);
    Slice columns[kStrip];
    LoopNest<2>::Cursor across(slices_.kept, first_slice);
    for (int64_t c = 0; c < width; ++c, across.advance(1)) {
      columns[c] = {across.offset(0), across.offset(1)};
    }
    // Unused lanes need a valid address to read.
    std::fill(columns + width, columns + vectors * N, columns[0]);

    const int64_t dense_vectors = dense_ ? width / N : 0;
    const auto adjacent = [&](const T* row, int64_t v) ALWAYS_INLINE {
      return to_doubles(load<N>(row + columns[0].input + v * N));
    };
    const auto scattered = [&](const T* row, int64_t v) ALWAYS_INLINE {
      return to_doubles(
          gather<N>(row, [&](int lane) ALWAYS_INLINE { return columns[v * N + lane].input; }));
    };
    V shifts[kStrip / N], plain[kStrip / N], squared[kStrip / N];
    const auto add_rows = [&](int64_t top, int64_t bottom, int64_t v, auto read) ALWAYS_INLINE {
      Sums sums;
      for (int64_t r = top; r < bottom; ++r) sums.add(read(rows[r], v), shifts[v]);
      plain[v] += sums.plain;
      squared[v] += sums.squared;
    };

    for (int pass = 0; pass < kPasses; ++pass) {
      for (int64_t v = 0; v < vectors; ++v) {
        shifts[v] = pass ? shifts[v] + plain[v] / double(height) : scattered(rows[0], v);
        plain[v] = squared[v] = V{};
      }
      constexpr int64_t kStreams = 8;  // rows read side by side: few enough to be prefetched
      for (int64_t top = 0; top < height; top += kStreams) {
        const int64_t bottom = std::min(top + kStreams, height);
        for (int64_t v = 0; v < dense_vectors; ++v) add_rows(top, bottom, v, adjacent);
        for (int64_t v = dense_vectors; v < vectors; ++v) add_rows(top, bottom, v, scattered);
      }
    }
    for (int64_t c = 0; c < width; ++c) {
      const int64_t v = c / N, lane = c % N;
      slices_.deliver(
          columns[c], part,
          Moments::from_sums(shifts[v][lane], plain[v][lane], squared[v][lane], height));
    }
  }

  Slices<T>& slices_;
  const bool dense_;
};
