// out[key] = the weighted sum of the rows with that key, or 0 if there are none. The rows with one
// key are called a run.

// How many items ahead a row is prefetched. The CPU cannot predict the order of the rows.
constexpr int kRowsAhead = 12;

// Calls `clear(first, end)` for the keys below `limit` that have no run, in parallel.
inline void for_each_gap(std::span<const int64_t> keys, int64_t limit, double cost,
                         const std::function<void(int64_t, int64_t)>& clear) {
  if (std::ssize(keys) == limit) return;
  parallel_ranges(limit, cost, [&](int64_t first, int64_t end) {
    for (auto key = std::ranges::lower_bound(keys, first); first < end; ++key) {
      const int64_t stop = key == keys.end() ? end : std::min(*key, end);
      if (first < stop) clear(first, stop);
      if (stop == end) break;
      first = stop + 1;
    }
    finish_streams();
  });
}

// Writes the weighted sum of the items [first_item, end_item). There are at most kRunLength.
template <class T, class F = Compute<T>>
void add_rows(F* out, const Array& rows, std::span<const WeightedRow<F>> items, int64_t first_item,
              int64_t end_item) {
  const RowTable<T> table(rows);
  const WeightedRow<F>*const begin = &items[first_item], *const end = items.data() + end_item;
  const int64_t ahead = std::min<int64_t>(kRowsAhead, items.size() - end_item);
  for_each_block<T, std::is_same_v<T, float> ? 10 : 4>(
      table.channels, [&]<class V, int Count>(int64_t first, auto read) ALWAYS_INLINE {
        V sums[Count] = {};
        for (const WeightedRow<F>* item = begin; item < end; ++item) {
          prefetch_bytes(table[item[ahead].row] + first, Count * kLanesOf<V> * sizeof(T));
          const T* const row = table[item->row];
          UNROLL for (int i = 0; i < Count; ++i) sums[i] += read(row, i) * item->weight;
        }
        UNROLL for (int i = 0; i < Count; ++i) store_bits(out + first + i * kLanesOf<V>, sums[i]);
      });
}

// Adds parts 1 and up to `total`, which is part 0. `carry` keeps the rounding error of each step.
template <class F>
void add_parts(F* total, int64_t channels, int64_t parts,
               const std::function<const F*(int64_t)>& part) {
  std::vector<F> rest(channels);
  for (int64_t i = 1; i < parts; ++i) {
    add_all(rest.data(), part(i), channels);
    carry_all(total, rest.data(), channels);
  }
  add_all(total, rest.data(), channels);
}

template <class F>
void sum_runs(const Array& out, const Array& rows, const KeyRuns<WeightedRow<F>>& runs, bool mean) {
  const ResultRows result(out);
  const int64_t channels = rows.sizes[1], width = padded<F>(channels);
  const auto starts = runs.starts();
  const auto add = for_dtype<F>(rows.dtype, []<class T>() { return &add_rows<T>; });
  const auto sum = [&](F* total, F* spare, int64_t first, int64_t end) {
    add(total, rows, runs.items(), first, std::min(first + kRunLength, end));
    if (end - first <= kRunLength) return;
    add_parts<F>(total, channels, ceil_div(end - first, kRunLength), [&](int64_t part) {
      const int64_t start = first + part * kRunLength;
      add(spare, rows, runs.items(), start, std::min(start + kRunLength, end));
      return spare;
    });
  };
  const auto finish = [&](int64_t run, F* sums) {
    if (mean) {
      const F count = starts[run + 1] - starts[run];
      int64_t c = 0;
      for (; c + kLanes<F> <= channels; c += kLanes<F>)
        store_bits(sums + c, load_bits<Vec<F>>(sums + c) / count);
      for (; c < channels; ++c) sums[c] /= count;
    }
    result.write(runs.key(run), sums);
  };

  const RunTasks tasks(starts);
  const Scratch<F> pieces(tasks.pieces() * width);
  tasks.run(
      4 + channels,
      [&](int64_t run, int64_t end) {
        for (const Scratch<F> sums(2 * width); run < end; ++run) {
          sum(&sums[0], &sums[width], starts[run], starts[run + 1]);
          finish(run, &sums[0]);
        }
        finish_streams();
      },
      [&](int64_t piece, int64_t first, int64_t end) {
        sum(&pieces[piece * width], Scratch<F>(width).get(), first, end);
      },
      [&](int64_t run, int64_t first, int64_t end) {
        F* const total = &pieces[first * width];
        add_parts<F>(total, channels, end - first, [&](int64_t i) { return total + i * width; });
        finish(run, total);
        finish_streams();
      });
  for_each_gap(runs.keys(), out.sizes[0], channels,
               [&](int64_t first, int64_t end) { result.clear(first, end); });
}
