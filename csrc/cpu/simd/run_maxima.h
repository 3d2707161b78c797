// out[g] = the maximum of the rows in group g, or 0, and argmax[g] the lowest row that has it.

// Whether a later row's `value` replaces `best`. The first NaN stays.
template <class V>
ALWAYS_INLINE inline auto beats(V value, V best) {
  return ((value <= best) == 0) & (best == best);
}

// The maxima of some rows, and the lowest row of each.
template <class F>
struct RunMaxima {
  using Place = Lane<decltype(Vec<F>{} == 0)>;

  F* values;
  Place* places;

  // Of the items [first_item, end_item), which are at least one.
  template <class T>
  void find(const Array& rows, std::span<const uint32_t> items, int64_t first_item,
            int64_t end_item) const {
    const RowTable<T> table(rows);
    // A few rows at a time, which stay in cache from one block to the next.
    for (int64_t item = first_item; item < end_item; item += kRunLength) {
      const uint32_t *const begin = &items[item], *const end =
                                                      begin + std::min<int64_t>(kRunLength,
                                                                                end_item - item);
      const int64_t ahead = std::min<int64_t>(kRowsAhead, items.data() + items.size() - end);
      for_each_block<T, std::is_same_v<T, float> ? 4 : 1>(
          table.channels, [&]<class V, int Count>(int64_t first, auto read) ALWAYS_INLINE {
            using Places = decltype(V{} == 0);
            constexpr int N = kLanesOf<V>;
            V best[Count];
            Places at[Count];
            const bool begins = item == first_item;
            UNROLL for (int i = 0; i < Count; ++i) {
              best[i] = begins ? V{} - std::numeric_limits<F>::infinity()
                               : load_bits<V>(values + first + i * N);
              at[i] = begins ? splat<Places>(*begin) : load_bits<Places>(places + first + i * N);
            }
            for (const uint32_t* row = begin; row < end; ++row) {
              if (first == 0)
                prefetch_bytes(table[row[ahead]],
                               std::min<int64_t>(table.channels * sizeof(T), 512));
              const Places place = splat<Places>(*row);
              UNROLL for (int i = 0; i < Count; ++i) {
                const V value = read(table[*row], i);
                const auto wins = beats(value, best[i]);
                best[i] = wins ? value : best[i];
                at[i] = wins ? place : at[i];
              }
            }
            UNROLL for (int i = 0; i < Count; ++i) {
              store_bits(values + first + i * N, best[i]);
              store_bits(places + first + i * N, at[i]);
            }
          });
    }
  }

  // With the maxima of later rows. `width` is padded.
  void include(const RunMaxima& later, int64_t width, bool wants_places) const {
    using Places = Vec<Place, kLanes<F>>;
    for (int64_t c = 0; c < width; c += kLanes<F>) {
      const auto value = load_bits<Vec<F>>(later.values + c), best = load_bits<Vec<F>>(values + c);
      const auto wins = beats(value, best);
      store_bits(values + c, wins ? value : best);
      if (!wants_places) continue;
      store_bits(places + c,
                 wins ? load_bits<Places>(later.places + c) : load_bits<Places>(places + c));
    }
  }
};

template <class F>
class MaximaTable {
 public:
  MaximaTable(int64_t rows, int64_t channels)
      : width(padded<F>(channels)), values_(rows * width), places_(rows * width) {}

  RunMaxima<F> operator[](int64_t row) const {
    return {&values_[row * width], &places_[row * width]};
  }

  const int64_t width;

 private:
  const Scratch<F> values_;
  const Scratch<typename RunMaxima<F>::Place> places_;
};

class MaximaResults {
 public:
  // `argmax` may be null.
  MaximaResults(const Array& out, int32_t* argmax)
      : rows_(out), argmax_(argmax), channels_(out.sizes[1]) {}

  template <class F>
  void write(int64_t group, const RunMaxima<F>& maxima) const {
    rows_.write(group, maxima.values);
    if (argmax_ && static_cast<void*>(maxima.places) != argmax_ + group * channels_)
      std::copy_n(maxima.places, channels_, argmax_ + group * channels_);
  }

  void clear(int64_t first, int64_t end) const {
    rows_.clear(first, end);
    if (argmax_)
      std::memset(argmax_ + first * channels_, -1, (end - first) * channels_ * sizeof *argmax_);
  }

 private:
  const ResultRows rows_;
  int32_t* const argmax_;
  const int64_t channels_;
};

template <class F>
void max_runs(const Array& out, int32_t* argmax, const Array& rows, const KeyRuns<>& runs) {
  const auto find =
      for_dtype<F>(rows.dtype, []<class T>() { return &RunMaxima<F>::template find<T>; });
  const MaximaResults results(out, argmax);
  const int64_t channels = rows.sizes[1];
  const auto starts = runs.starts();
  const RunTasks tasks(starts);
  const MaximaTable<F> pieces(tasks.pieces(), channels);
  tasks.run(
      4 + channels,
      [&](int64_t run, int64_t end) {
        for (const MaximaTable<F> own(1, channels); run < end; ++run) {
          (own[0].*find)(rows, runs.items(), starts[run], starts[run + 1]);
          results.write(runs.key(run), own[0]);
        }
        finish_streams();
      },
      [&](int64_t piece, int64_t first, int64_t end) {
        (pieces[piece].*find)(rows, runs.items(), first, end);
      },
      [&](int64_t run, int64_t first, int64_t end) {
        for (int64_t piece = first + 1; piece < end; ++piece)
          pieces[first].include(pieces[piece], pieces.width, argmax);
        results.write(runs.key(run), pieces[first]);
        finish_streams();
      });
  for_each_gap(runs.keys(), out.sizes[0], channels,
               [&](int64_t first, int64_t end) { results.clear(first, end); });
}
