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

// Updates `maxima`, a table with a row for each group, with the rows [row, end). Returns false if
// an index is out of range.
template <class T, bool WantsPlaces, class F = Compute<T>>
bool sweep_rows(RunMaxima<F> maxima, std::span<char8_t> is_seen, const Array& rows, Indices index,
                int64_t row, int64_t end) {
  using Place = typename RunMaxima<F>::Place;
  const RowTable<T> table(rows);
  const int64_t width = padded<F>(table.channels);
  for (constexpr int64_t kBatch = 32; row < end; row += kBatch) {
    // A group's first row is hard to predict. So the rows of a batch are listed without a branch,
    // and the loop over their channels is left with nothing else to do.
    const int64_t count = std::min(kBatch, end - row);
    int64_t groups[kBatch], members[kBatch], firsts[kBatch], listed = 0, fresh = 0;
    for (int64_t i = 0; i < count; ++i) {
      const int64_t group = index[row + i];
      if (group < 0) continue;
      if (group >= std::ssize(is_seen)) return false;
      firsts[fresh] = listed, fresh += !std::exchange(is_seen[group], 1);
      groups[listed] = group, members[listed++] = row + i;
    }
    for (const int64_t i : std::span(firsts, fresh)) {
      for (int64_t c = groups[i] * width; c < (groups[i] + 1) * width; c += kLanes<F>) {
        store_bits(maxima.values + c, Vec<F>{} - std::numeric_limits<F>::infinity());
        if (WantsPlaces) store_bits(maxima.places + c, splat<Vec<Place, kLanes<F>>>(members[i]));
      }
    }
    for_each_block<T, std::is_same_v<T, float> ? 4 : 1>(
        table.channels, [&]<class V, int Count>(int64_t first, auto read) ALWAYS_INLINE {
          using Places = decltype(V{} == 0);
          for (int64_t m = 0; m < listed; ++m) {
            const T* const source = table[members[m]];
            const int64_t start = groups[m] * width + first;
            const uint64_t next = index[std::min(members[m] + kBatch, end - 1)];
            const int64_t ahead = (next < is_seen.size() ? next : 0) * width + first;
            prefetch_ahead(source, Count * kLanesOf<V>, first);
            UNROLL for (int i = 0; i < Count; ++i) {
              const int64_t c = start + i * kLanesOf<V>;
              if (i * sizeof(V) % 64 == 0) {
                __builtin_prefetch(maxima.values + ahead + i * kLanesOf<V>);
                if (WantsPlaces) __builtin_prefetch(maxima.places + ahead + i * kLanesOf<V>);
              }
              // Adding 0 turns -0 into 0.
              const V value = read(source, i) + F{0}, best = load_bits<V>(maxima.values + c);
              if constexpr (WantsPlaces) {
                const auto wins = beats(value, best);
                store_bits(maxima.values + c, wins ? value : best);
                store_bits(maxima.places + c,
                           wins ? splat<Places>(members[m]) : load_bits<Places>(maxima.places + c));
              } else {
                store_bits(maxima.values + c, value == value ? larger(value, best) : value);
              }
            }
          }
        });
  }
  return true;
}

// Without a sort: each part of the rows has a table of its own. Memory is read in order, which is
// three times as fast, and a maximum comes out the same however the rows are parted.
template <class F>
bool max_in_order(const Array& out, int32_t* argmax, const Array& rows, Indices index,
                  int64_t parts) {
  const auto sweep = for_dtype<F>(
      rows.dtype, [=]<class T>() { return argmax ? &sweep_rows<T, true> : &sweep_rows<T, false>; });
  const int64_t groups = out.sizes[0], channels = out.sizes[1], count = index.size();
  const MaximaTable<F> tables(parts * groups, channels);
  // The first part works in the results themselves, if they have the layout of a table.
  const bool is_in_place = out.dtype == Dtype::kFloat32 && tables.width == channels;
  const auto maxima_of = [&](int64_t part, int64_t group) {
    RunMaxima<F> maxima = tables[part * groups + group];
    if constexpr (std::is_same_v<F, float>) {
      if (is_in_place && part == 0) {
        maxima.values = out.as<F>() + group * channels;
        if (argmax) maxima.places = argmax + group * channels;
      }
    }
    return maxima;
  };
  const int64_t marks = groups + 128;  // so that no two threads write to one cache line
  std::vector<char8_t> is_seen(parts * marks);
  std::atomic<bool> is_valid = true;
  const auto sweep_part = [&](int64_t part) {
    const auto seen = std::span(is_seen).subspan(part * marks, groups);
    if (!sweep(maxima_of(part, 0), seen, rows, index, part * count / parts,
               (part + 1) * count / parts))
      is_valid = false;
  };
  parts == 1 ? sweep_part(0) : run_workers(parts, sweep_part);
  if (!is_valid) return false;

  const MaximaResults results(out, argmax);
  parallel_ranges(groups, parts * channels, [&](int64_t group, int64_t end) {
    for (; group < end; ++group) {
      int64_t first = -1;
      for (int64_t part = 0; part < parts; ++part) {
        if (!is_seen[part * marks + group]) continue;
        if (first < 0) {
          first = part;
        } else {
          maxima_of(first, group).include(maxima_of(part, group), tables.width, argmax);
        }
      }
      if (first < 0) {
        results.clear(group, group + 1);
      } else if (first > 0 || !is_in_place) {
        results.write(group, maxima_of(first, group));
      }
    }
    finish_streams();
  });
  return true;
}
