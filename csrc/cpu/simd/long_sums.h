// Sums whose error does not grow with the number of their terms.
//
// Each addition to a running sum may lose 2^-24 of it, or 2^-53 in float64. So terms are added in
// short runs, at full speed, and each run is then carried into a total without any loss.

// A run of this length has a relative error within 5e-6, or 1e-14 in float64. That includes the few
// roundings that make a term.
constexpr int kRunLength = 64;

// Moves `run` into `total`. The rounding error of the addition becomes the new `run`, so the exact
// sum of the two does not change.
template <class V>
ALWAYS_INLINE inline void carry(V& total, V& run) {
  const V sum = total + run, taken = sum - total;
  const V lost = (total - (sum - taken)) + (run - taken);
  total = sum;
  run = lost - lost == 0 ? lost : V{};  // an infinite total must not turn into NaN
}

template <class F>
void carry_all(F* totals, F* runs, int64_t count) {
  int64_t i = 0;
  for (; i + kLanes<F> <= count; i += kLanes<F>) {
    Vec<F> total = load_bits<Vec<F>>(totals + i), run = load_bits<Vec<F>>(runs + i);
    carry(total, run);
    store_bits(totals + i, total);
    store_bits(runs + i, run);
  }
  for (; i < count; ++i) carry(totals[i], runs[i]);
}

template <class F>
void add_all(F* sums, const F* terms, int64_t count) {
  int64_t i = 0;
  for (; i + kLanes<F> <= count; i += kLanes<F>) {
    store_bits(sums + i, load_bits<Vec<F>>(sums + i) + load_bits<Vec<F>>(terms + i));
  }
  for (; i < count; ++i) sums[i] += terms[i];
}

// Calls `add(begin, end)` on ranges of the channels, and carries between the calls. `add` adds one
// term to each of `sums` for each vector of channels in its range.
template <class V, int Count, class Add>
ALWAYS_INLINE inline void add_in_runs(V (&sums)[Count], int64_t channels, Add add) {
  constexpr int64_t kStep = kRunLength * kLanesOf<V>;
  if (channels <= kStep) [[likely]]
    return add(0, channels);
  V totals[Count] = {};
  for (int64_t first = 0; first < channels; first += kStep) {
    add(first, std::min(first + kStep, channels));
    UNROLL for (int i = 0; i < Count; ++i) carry(totals[i], sums[i]);
  }
  UNROLL for (int i = 0; i < Count; ++i) sums[i] += totals[i];
}

// Counts the terms that a kernel adds to each row of a table, such as the channels of a pixel, and
// carries a row when its run is full. Other rows never touch their totals.
template <class F, uint8_t RunLength = kRunLength>
class RowCarries {
 public:
  // Unlike uint8_t, char8_t cannot alias, so a loop that counts keeps its pointers in registers.
  using Count = char8_t;

  RowCarries(int64_t rows, int64_t width) : width_(width), totals_(rows * width), terms_(rows) {}

  // Begins the sums of these rows of `table`.
  void start(F* table, int64_t first, int64_t count) {
    table_ = table;
    std::memset(terms_.get() + first, 0, count);
  }

  // To be called after each addition to a row.
  ALWAYS_INLINE void count_term(int64_t row) {
    if (++terms_[row] % RunLength == 0) [[unlikely]]
      carry_row(row);
  }

  // Adds the carried totals back to these rows of the table.
  void finish(int64_t first, int64_t count) {
    if (!has_carried_) return;
    constexpr int N = kLanes<uint8_t>;
    for (int64_t row = first, end = first + count; row < end;) {
      const int64_t stop = std::min(row + N, end);
      if (stop - row == N && !any(load_bits<Vec<uint8_t>>(&terms_[row]) >= RunLength)) row = stop;
      for (; row < stop; ++row) {
        if (terms_[row] >= RunLength)
          add_all(table_ + row * width_, &totals_[row * width_], width_);
      }
    }
  }

  ALWAYS_INLINE void prefetch_total(int64_t row) const {
    for (int64_t i = 0; i < width_; i += 64 / sizeof(F))
      __builtin_prefetch(&totals_[row * width_ + i]);
  }

  // A kernel that has counted in advance may call this directly. A count over RunLength marks a row
  // that has a total.
  __attribute__((noinline)) void carry_row(int64_t row) {
    F* const totals = &totals_[row * width_];
    if (std::exchange(terms_[row], RunLength + 1) <= RunLength) std::fill_n(totals, width_, 0);
    carry_all(totals, table_ + row * width_, width_);
    has_carried_ = true;
  }

 private:
  const int64_t width_;
  const Scratch<F> totals_;
  const Scratch<Count> terms_;
  F* table_ = nullptr;
  bool has_carried_ = false;
};
