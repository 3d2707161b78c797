// The maxima of groups without a sort. Memory is then read in order, which is much faster, and a
// maximum comes out the same however the work is shared.

// A thread's work: the rows in [row, end_row) whose group is in [group, end_group).
struct SweepShare {
  int64_t row, end_row, group, end_group;
};

struct RowBatch {
  static constexpr int64_t kMost = 64;

  // Takes the share's next rows, up to `most`. Returns false if an index is out of range.
  ALWAYS_INLINE bool take(SweepShare& share, Indices index, int64_t limit, int64_t most) {
    const uint64_t low = share.group, range = share.end_group - low;
    int64_t row = share.row, listed = 0;
    for (const int64_t end = share.end_row; row < end && listed < most; ++row) {
      const int64_t group = groups[listed] = index[row];
      if (group >= limit) return false;
      rows[listed] = row, listed += group - low < range;
    }
    share.row = row, count = listed;
    return true;
  }

  int64_t count, rows[kMost], groups[kMost];
};

// Updates `maxima`, a table with a row for each group. Returns false if an index is out of range.
template <class T, bool WantsPlaces, class F = Compute<T>>
bool sweep_rows(RunMaxima<F> maxima, std::span<char8_t> is_seen, const Array& rows, Indices index,
                SweepShare share) {
  using Place = typename RunMaxima<F>::Place;
  const RowTable<T> table(rows);
  const int64_t width = padded<F>(table.channels), limit = is_seen.size();
  // One batch is prefetched while the one before it is read.
  const int64_t most = std::clamp<int64_t>(3072 / (width * sizeof(T)), 12, RowBatch::kMost);
  RowBatch batches[2], *batch = &batches[0], *next = &batches[1];
  if (!batch->take(share, index, limit, most)) return false;
  for (; batch->count; std::swap(batch, next)) {
    if (!next->take(share, index, limit, most)) return false;
    const RowBatch& coming = next->count == batch->count ? *next : *batch;
    const int64_t *const groups = batch->groups, *const members = batch->rows,
                         listed = batch->count;
    // A group's first row is hard to predict. So those are listed without a branch, and the loop
    // over the channels is left with nothing else to do.
    int64_t firsts[RowBatch::kMost], fresh = 0;
    for (int64_t i = 0; i < listed; ++i)
      firsts[fresh] = i, fresh += !std::exchange(is_seen[groups[i]], 1);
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
            const int64_t ahead = coming.groups[m] * width + first;
            prefetch_bytes(table[coming.rows[m]] + first, Count * kLanesOf<V> * sizeof(T));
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

// Cuts the groups into ranges with about as many rows, judging by a sample. Returns each range's
// first group and the last one's end, or nothing if one group is too crowded for that.
std::vector<int64_t> even_group_ranges(Indices index, int64_t groups, int64_t ranges) {
  constexpr int64_t kEach = 128;
  std::vector<int64_t> sample, bounds{0};
  // Steps by the golden ratio do not fall in with a period of the index.
  for (uint32_t i = 0; ranges > 1 && i < kEach * ranges; ++i) {
    const int64_t group = index[uint64_t{i * 0x9e3779b9} * index.size() >> 32];
    if (group >= 0 && group < groups) sample.push_back(group);
  }
  std::ranges::sort(sample);
  for (int64_t i = 1, size = sample.size(); i < ranges; ++i) {
    if (size == 0) return {};
    bounds.push_back(sample[i * size / ranges]);
    if (4 * ranges * std::ranges::count(sample, bounds.back()) > size) return {};
  }
  bounds.push_back(groups);
  return bounds;
}

// Each of the `parts` of the rows has a table of its own, and a thread for each range of groups.
template <class F>
bool max_in_order(const Array& out, int32_t* argmax, const Array& rows, Indices index,
                  int64_t parts, std::span<const int64_t> bounds) {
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
  const int64_t threads = parts * (bounds.size() - 1);
  const auto sweep_share = [&](int64_t thread) {
    const int64_t part = thread % parts, range = thread / parts;
    const SweepShare share{part * count / parts, (part + 1) * count / parts, bounds[range],
                           bounds[range + 1]};
    const auto seen = std::span(is_seen).subspan(part * marks, groups);
    if (!sweep(maxima_of(part, 0), seen, rows, index, share)) is_valid = false;
  };
  threads == 1 ? sweep_share(0) : run_workers(threads, sweep_share);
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
