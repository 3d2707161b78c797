// The table of a sparse convolution: for each target and tap, the row of the site there, or -1.

// Sorted keys to search with a cursor that only moves on.
template <class Key>
class KeyList {
 public:
  explicit KeyList(const SortedSites& sites)
      : count_(sites.keys.size()), keys_(count_ + kSpan), rows_(count_ + kSpan) {
    std::copy_n(sites.keys.data(), count_, keys_.get());
    std::copy_n(sites.rows.data(), count_, rows_.get());
    std::fill_n(keys_.get() + count_, kSpan, std::numeric_limits<Key>::max());
    std::fill_n(rows_.get() + count_, kSpan, -1);
  }

  const Key* keys() const { return keys_.get(); }
  const int32_t* rows() const { return rows_.get(); }

  // The first place from `at` on whose key is not below `key`. Most steps are short, and their
  // length is random, so they are counted and not branched on.
  ALWAYS_INLINE int64_t seek(int64_t at, Key key) const {
    unsigned below = 0;
    UNROLL for (int i = 0; i < kSpan; i += kLanes<Key>) {
      below |= lane_bits(load_bits<Vec<Key>>(keys() + at + i) < key) << i;
    }
    if (below >> (kSpan - 1)) [[unlikely]]
      return gallop(at + kSpan, key);
    return at + __builtin_ctz(~below);
  }

 private:
  static constexpr int kSpan = 64 / sizeof(Key);

  __attribute__((noinline)) int64_t gallop(int64_t at, Key key) const {
    int64_t step = kSpan;
    for (; at + step < count_ && keys_[at + step] < key; step *= 2) at += step;
    for (; step; step /= 2) at += keys_[std::min(at + step - 1, count_)] < key ? step : 0;
    return at;
  }

  const int64_t count_;
  const Scratch<Key> keys_;
  const Scratch<int32_t> rows_;
};

// A window is made of lines along x. As the targets rise, so do the keys under each line, which
// therefore has a cursor of its own.
template <class Key>
void find_neighbours(const Array& table, const SortedSites& sites, const SiteRows& targets,
                     const uint32_t* order, const Window& window) {
  const KeyList<Key> list(sites);
  const int64_t taps = table.sizes[1];
  parallel_ranges(targets.count, 4 * taps, [&](int64_t i, int64_t end) {
    const Steps z = window[0], y = window[1], x = window[2];
    const Site grid = sites.grid;
    const Key* const keys = list.keys();
    const int32_t* const rows = list.rows();
    struct Line {
      int64_t cursor, key;  // of its place at x = 0, or -1 off the grid
    };
    std::vector<Line> lines(z.taps * y.taps, {0, -1});
    // So far out, no tap reaches the grid, and no position overflows.
    const auto start = [](int64_t at, const Steps& steps) {
      return std::clamp<int64_t>(at, -(1ll << 40), 1ll << 40) * steps.stride - steps.padding;
    };
    for (Site last = {-1}; i < end; ++i) {
      const int64_t ahead = order[std::min(i + 8, end - 1)];
      __builtin_prefetch(targets.address(ahead));
      for (int64_t tap = 0; tap < taps + 15; tap += 16)
        __builtin_prefetch(table.as<int32_t>() + ahead * taps + std::min(tap, taps - 1), 1);

      const Site target = targets[order[i]];
      if ((target[0] != last[0]) | (target[1] != last[1]) | (target[2] != last[2]) |
          (target[3] < last[3])) {
        const bool goes_back = target < last;
        Line* line = lines.data();
        for (int64_t kz = 0; kz < z.taps; ++kz) {
          for (int64_t ky = 0; ky < y.taps; ++ky, ++line) {
            const Site first = {target[0], start(target[1], z) + kz * z.dilation,
                                start(target[2], y) + ky * y.dilation, 0};
            *line = {goes_back ? 0 : line->cursor,
                     is_inside(first, grid) ? key_of(first, grid) : -1};
          }
        }
      }
      last = target;

      int32_t* entry = table.as<int32_t>() + order[i] * taps;
      const int64_t left = start(target[3], x);
      if (x.taps == 3 && x.dilation == 1 && left >= 0 && left + 3 <= grid[3]) {
        for (Line& line : lines) {
          if (line.key < 0) {
            entry[0] = entry[1] = entry[2] = -1;
          } else {
            const Key key = line.key + left;
            int64_t at = line.cursor = list.seek(line.cursor, key);
            UNROLL for (int kx = 0; kx < 3; ++kx) {
              const int is_there = keys[at] == key + kx;
              entry[kx] = rows[at] | (is_there - 1), at += is_there;
            }
          }
          entry += 3;
        }
        continue;
      }
      for (Line& line : lines) {
        if (line.key >= 0)
          line.cursor = list.seek(line.cursor, line.key + std::clamp<int64_t>(left, 0, grid[3]));
        for (int64_t kx = 0, at = line.cursor; kx < x.taps; ++kx, ++entry) {
          const int64_t place = left + kx * x.dilation;
          *entry = -1;
          if (line.key < 0 || place < 0 || place >= grid[3]) continue;
          at = list.seek(at, line.key + place);
          *entry = rows[at] | ((keys[at] == line.key + place) - 1);
        }
      }
    }
  });
}

void sparse_neighbours(const Array& table, const SortedSites& sites, const SiteRows& targets,
                       const uint32_t* order, const Window& window) {
  const Site& grid = sites.grid;
  const bool is_narrow = grid[0] * grid[1] * grid[2] * grid[3] < INT32_MAX;
  (is_narrow ? find_neighbours<int32_t> : find_neighbours<int64_t>)(table, sites, targets, order,
                                                                    window);
}

// How many of the entries name a row. Throws if one is past the `rows` that there are.
int64_t count_checked(const int32_t* entries, int64_t count, int64_t rows) {
  constexpr int N = kLanes<int32_t>;
  int64_t named = 0, i = 0;
  int32_t last = -1;
  while (i + N <= count) {
    Vec<int32_t> lasts = splat<Vec<int32_t>>(-1), counts = {};
    for (const int64_t end = std::min(count, i + (1 << 20)); i + N <= end; i += N) {
      const auto values = load_bits<Vec<int32_t>>(entries + i);
      lasts = larger(lasts, values), counts -= values >= 0;
    }
    for (int lane = 0; lane < N; ++lane) last = std::max(last, +lasts[lane]), named += counts[lane];
  }
  for (; i < count; ++i) last = std::max(last, entries[i]), named += entries[i] >= 0;
  if (last >= rows) {
    throw std::out_of_range("sparse_conv3d: table must name rows under " + std::to_string(rows) +
                            ", got " + std::to_string(last));
  }
  return named;
}

// Some consecutive rows of a table, and those of them that a tap has a site for.
template <int Rows>
struct TableBlock {
  TableBlock(const Array& table, int64_t number, int64_t sources)
      : taps(table.sizes[1]),
        first(number * Rows),
        rows(std::min<int64_t>(Rows, table.sizes[0] - first)),
        entries(table.as<int32_t>() + first * taps),
        named(count_checked(entries, rows * taps, sources)) {}

  // Fills `listed` and gives its length. With `everywhere`, it lists the rows with no site too.
  int list(int64_t tap, bool everywhere = false) {
    const int32_t least = everywhere ? INT32_MIN : 0, *entry = entries + tap;
    const int64_t step = taps;
    int64_t count = 0;
    _Pragma("GCC unroll 4") for (int32_t row = 0, end = rows; row < end; ++row, entry += step) {
      listed[count] = {row, *entry};
      count += *entry >= least;
    }
    return count;
  }

  const int64_t taps, first, rows;
  const int32_t* const entries;
  const int64_t named;
  struct Pair {
    int32_t row, source;
  } listed[Rows + 32];  // with room to pad the list
};

void sparse_reverse(const Array& reverse, const Array& table) {
  constexpr int kRows = 256;
  const int64_t sources = reverse.sizes[0], taps = table.sizes[1];
  int32_t* const out = reverse.as<int32_t>();
  parallel_ranges(reverse.numel(), 0.25,
                  [&](int64_t begin, int64_t end) { std::fill(out + begin, out + end, -1); });
  std::atomic<int64_t> lost = 0;
  parallel_ranges(ceil_div(table.sizes[0], kRows), 2 * kRows * taps, [&](int64_t i, int64_t end) {
    for (; i < end; ++i) {
      TableBlock<kRows> block(table, i, sources);
      lost += block.named;
      for (int64_t tap = 0; tap < taps; ++tap) {
        for (const auto [row, source] : std::span(block.listed, block.list(tap))) {
          // Two threads meet here only if the table is wrong.
          __atomic_store_n(out + source * taps + tap, block.first + row, __ATOMIC_RELAXED);
        }
      }
    }
  });
  parallel_ranges(reverse.numel(), 0.25, [&](int64_t begin, int64_t end) {
    lost -= count_checked(out + begin, end - begin, table.sizes[0]);
  });
  for (int64_t i = 0; lost > 0; ++i) {
    const int64_t source = table.as<int32_t>()[i];
    if (source >= 0 && out[source * taps + i % taps] != i / taps) {
      throw std::invalid_argument("sparse_conv3d: table must name a row once in a column, got " +
                                  std::to_string(source) + " twice in column " +
                                  std::to_string(i % taps));
    }
  }
}
