// Builds the table of neighbours for a sparse convolution. For each output site (a target) and each
// position in the kernel (a tap), the table has the row of the input site there, or -1.

// With these types, the threads' loops are compiled once and not for each lambda.
using RangeWork = std::function<void(int64_t, int64_t)>;
using QueueWork = std::function<void(TaskQueue&)>;

template <int Lanes>
struct FromBefore {
  static constexpr int lane(int i) { return std::max(i - Lanes, 0); }
};

// Sorted keys, searched with a cursor that only moves forward.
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

  // Returns the first index from `at` on whose key is not below `key`. Most steps are short and of
  // unpredictable length, so they are counted without branches.
  ALWAYS_INLINE int64_t seek(int64_t at, Key key) const {
    unsigned below = 0;
    UNROLL for (int i = 0; i < kSpan; i += kLanes<Key>) {
      below |= lane_bits(load_bits<Vec<Key>>(keys_.get() + at + i) < key) << i;
    }
    if (below >> (kSpan - 1)) [[unlikely]]
      return gallop(at + kSpan, key);
    return at + __builtin_ctz(~below);
  }

  // Returns the row of `key` if it is at index `at`, or -1.
  int32_t row_at(int64_t at, Key key) const { return rows_[at] | ((keys_[at] == key) - 1); }

  // Returns the rows of `key` and the next two keys, which can only be at the three indices from
  // `at`. Lane 3 is unused.
  ALWAYS_INLINE Vec<int32_t, 4> three_rows_at(int64_t at, Key key) const {
    using V = Vec<int32_t, 4>;
    V steps;
    if constexpr (sizeof(Key) == 4) {
      steps = load_bits<V>(&keys_[at]) - key;
    } else {
      steps =
          generate<V>([&](int i) ALWAYS_INLINE { return std::min<Key>(keys_[at + i] - key, 3); });
    }
    const V flipped = ~load_bits<V>(&rows_[at]);
    // The key at index `at + i` is at least `key + i`, so it belongs in lane i or a later lane.
    const auto moved = [](V values, auto pick)
                           ALWAYS_INLINE { return shuffle<decltype(pick)>(values, values); };
    const V wanted = {0, 1, 2, 3};
    return ~((flipped & (steps == wanted)) |
             (moved(flipped, FromBefore<1>()) & (moved(steps, FromBefore<1>()) == wanted)) |
             (moved(flipped, FromBefore<2>()) & (moved(steps, FromBefore<2>()) == wanted)));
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

// A window consists of lines along x. When the targets ascend, the keys under each line ascend too,
// so each line has its own cursor.
template <class Key>
void find_neighbours(const Array& table, const SortedSites& sites, const SiteRows& targets,
                     const uint32_t* order, const Window& window) {
  const KeyList<Key> list(sites);
  const int64_t taps = table.sizes[1];
  parallel_ranges<RangeWork>(targets.count, 4 * taps, [&](int64_t i, int64_t end) {
    const Steps z = window[0], y = window[1], x = window[2];
    const Site grid = sites.grid;
    struct Line {
      int64_t cursor, key;  // `key` is the line's key at x = 0, or -1 off the grid
    };
    std::vector<Line> lines(z.taps * y.taps, {0, -1});
    // The clamp prevents an overflow. A target beyond it is too far away to reach the grid.
    const auto start = [](int64_t at, const Steps& steps) {
      return std::clamp<int64_t>(at, -(1ll << 40), 1ll << 40) * steps.stride - steps.padding;
    };
    for (int64_t previous = -1; i < end; previous = order[i++]) {
      const int64_t ahead = order[std::min(i + 8, end - 1)];
      __builtin_prefetch(targets.address(ahead));
      for (int64_t tap = 0; tap < taps + 15; tap += 16)
        __builtin_prefetch(table.as<int32_t>() + ahead * taps + std::min(tap, taps - 1), 1);

      const Site target = targets[order[i]], last = previous < 0 ? Site{-1} : targets[previous];
      if ((target[0] != last[0]) | (target[1] != last[1]) | (target[2] != last[2]) |
          (target[3] < last[3])) {
        const bool goes_back = std::tuple(target[0], target[1], target[2], target[3]) <
                               std::tuple(last[0], last[1], last[2], last[3]);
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

      int32_t* entry = table.as<int32_t>() + order[i] * taps;
      const int64_t left = start(target[3], x);
      if (x.taps == 3 && x.dilation == 1 && left >= 0 && left + 3 <= grid[3]) {
        // A loop of their own lets the searches overlap.
        for (Line& line : lines) {
          if (line.key >= 0) line.cursor = list.seek(line.cursor, line.key + left);
        }
        const auto rows_under = [&](const Line& line) ALWAYS_INLINE {
          if (line.key < 0) return splat<Vec<int32_t, 4>>(-1);
          return list.three_rows_at(line.cursor, line.key + left);
        };
        // Each line overwrites the unused lane of the previous line.
        for (Line& line : std::span(lines.begin(), lines.end() - 1))
          store_bits(entry, rows_under(line)), entry += 3;
        const Vec<int32_t, 4> rows = rows_under(lines.back());
        entry[0] = rows[0], entry[1] = rows[1], entry[2] = rows[2];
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
          *entry = list.row_at(at, line.key + place);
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

// Returns the number of entries that name a row. Throws if an entry is `rows` or more.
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

// For each byte value, the positions of its set bits and their count.
struct SetBits {
  uint16_t places[256][8];
  uint8_t counts[256];
};

constexpr SetBits kSetBits = [] {
  SetBits bits{};
  for (int byte = 0; byte < 256; ++byte) {
    for (int bit = 0; bit < 8; ++bit) {
      if (byte >> bit & 1) bits.places[byte][bits.counts[byte]++] = bit;
    }
  }
  return bits;
}();

constexpr int kBlockRows = 256;

// Lists the entries that name a site, for one block of a table's rows. A pair is a row in the block
// and that site's row, called the source. Pairs are listed by tap, up to kTaps taps at a time.
class PairLists {
 public:
  static constexpr int kTaps = 32, kAhead = 32;

  // Each tap's list is padded to a multiple of `group` with pairs that name the row after the
  // block's last. It is safe to read kAhead sources past the end of any list.
  PairLists(const Array& table, int64_t sources, int group = 1)
      : table_(table), source_count_(sources), group_(group) {}

  void move_to(int64_t block) {
    first_row_ = block * kBlockRows;
    row_count_ = std::min<int64_t>(kBlockRows, table_.sizes[0] - first_row_);
    named_ = count_checked(entries(), row_count_ * table_.sizes[1], source_count_);
    first_tap_ = end_tap_ = 0;
  }

  int64_t first_row() const { return first_row_; }
  int64_t row_count() const { return row_count_; }
  int64_t named() const { return named_; }
  const int32_t* entries() const { return table_.as<int32_t>() + first_row_ * table_.sizes[1]; }

  // Prefetches this tap's share of the next block, which the same worker usually takes next.
  void prefetch_next(int64_t tap) const {
    const int64_t first = (first_row_ + kBlockRows) * table_.sizes[1] + tap * kBlockRows;
    if (first < table_.numel()) {
      UNROLL for (int i = 0; i < kBlockRows; i += 16)
          __builtin_prefetch(table_.as<int32_t>() + first + i, 0, 2);
    }
  }

  struct Pairs {
    const uint16_t* rows;
    const int32_t* sources;
    int64_t count;
  };

  // Within a block, callers must ask for taps in ascending order, below `end`.
  Pairs of(int64_t tap, int64_t end) {
    if (tap >= end_tap_) list(tap, std::min(tap + kTaps, end));
    prefetch_next(tap);
    const int start = starts_[tap - first_tap_];
    return {&rows_[start], &sources_[start], starts_[tap - first_tap_ + 1] - start};
  }

 private:
  __attribute__((noinline)) void list(int64_t first_tap, int64_t end_tap) {
    constexpr int N = kLanes<int32_t>;
    first_tap_ = first_tap, end_tap_ = end_tap;
    const int64_t step = table_.sizes[1], taps = end_tap - first_tap, rows = row_count_;
    const int32_t *const first = entries() + first_tap, *const end =
                                                            table_.as<int32_t>() + table_.numel();

    uint32_t absent[kBlockRows];  // for each row, a bit for each tap
    for (int64_t row = 0; row < rows; ++row) {
      const int32_t* const entry = first + row * step;
      uint32_t bits = 0;
      if (end - entry >= kTaps) {
        UNROLL for (int i = 0; i < kTaps; i += N) bits |=
            lane_bits(load_bits<Vec<int32_t>>(entry + i) < 0) << i;
      } else {
        for (int i = 0; i < taps; ++i) bits |= uint32_t{entry[i] < 0} << i;
      }
      absent[row] = bits;
    }
    std::fill(absent + rows, absent + kBlockRows, ~0u);

    uint16_t* const listed = rows_.get();
    int32_t* const sources = sources_.get();
    int64_t count = 0;
    for (int tap = 0; tap < taps; ++tap) {
      const int64_t start = starts_[tap] = count;
      Vec<uint16_t, 8> offset = {};
      for (int64_t row = 0; row < rows; row += 16) {
        unsigned bits = 0;
        UNROLL for (int i = 0; i < 16; i += N) {
          bits |=
              lane_bits(Vec<int32_t>(load_bits<Vec<uint32_t>>(absent + row + i) << (31 - tap)) < 0)
              << i;
        }
        UNROLL for (int half = 0; half < 2; ++half, offset += 8) {
          const unsigned byte = ~bits >> 8 * half & 255;
          store_bits(listed + count, load_bits<Vec<uint16_t, 8>>(kSetBits.places[byte]) + offset);
          count += kSetBits.counts[byte];
        }
      }
      if (count == start) continue;
      _Pragma("GCC unroll 4") for (int64_t i = start; i < count; ++i) sources[i] =
          first[listed[i] * step + tap];
      store_bits(listed + count, splat<Vec<uint16_t, 8>>(rows));
      std::fill_n(sources + count, 8, sources[start]);
      count = start + ceil_div(count - start, group_) * group_;
    }
    starts_[taps] = count;
    std::fill_n(sources + count, kAhead, 0);
  }

  const Array& table_;
  const int64_t source_count_, group_;
  const int64_t room_ = kTaps * (std::min<int64_t>(table_.sizes[0], kBlockRows) + 8) + kAhead;
  const Scratch<uint16_t> rows_{room_};
  const Scratch<int32_t> sources_{room_};
  int starts_[kTaps + 1];
  int64_t first_row_, row_count_, named_, first_tap_, end_tap_;
};

void sparse_reverse(const Array& reverse, const Array& table) {
  const int64_t taps = table.sizes[1];
  int32_t* const out = reverse.as<int32_t>();
  parallel_ranges<RangeWork>(reverse.numel(), 0.25, [&](int64_t begin, int64_t end) {
    if (begin < end) std::memset(out + begin, -1, (end - begin) * sizeof(int32_t));
  });
  std::atomic<int64_t> lost = 0;
  parallel_ranges<RangeWork>(
      ceil_div(table.sizes[0], kBlockRows), kBlockRows * taps, [&](int64_t block, int64_t end) {
        PairLists lists(table, reverse.sizes[0]);
        for (; block < end; ++block) {
          lists.move_to(block);
          lost += lists.named();
          for (int64_t tap = 0; tap < taps; ++tap) {
            const auto [rows, sources, count] = lists.of(tap, taps);
            for (int64_t i = 0; i < count; ++i) {
              __builtin_prefetch(out + sources[i + PairLists::kAhead] * taps + tap, 1);
              // Two threads write the same entry only if the table is invalid.
              __atomic_store_n(out + sources[i] * taps + tap, block * kBlockRows + rows[i],
                               __ATOMIC_RELAXED);
            }
          }
        }
      });
  parallel_ranges<RangeWork>(reverse.numel(), 0.25, [&](int64_t begin, int64_t end) {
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
