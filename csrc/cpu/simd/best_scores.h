// Hands out the scores of a table by falling value, a batch at a time, without sorting them all.
// A score's index is row * classes + class, and equal scores go by index.

// One image's scores, in any layout.
struct ScoreTable {
  const void* data;
  Dtype dtype;
  int64_t rows, classes, row_stride, class_stride;

  int64_t size() const { return rows * classes; }
  int64_t offset(int64_t index) const {
    return index / classes * row_stride + index % classes * class_stride;
  }
};

// The scores that a scan may take.
struct Eligible {
  std::optional<double> threshold;  // they are above it, once it is rounded to their dtype
  Keyed after;                      // they are worse than this one
  std::span<const int64_t> room;    // if not empty, their class has more than 0 here
};

constexpr Keyed kWorstPossible{~uint64_t{0}, std::numeric_limits<int64_t>::max()};

inline void drop_worse_than(Keyed worst, std::vector<Keyed>& items) {
  size_t count = 0;
  for (const Keyed item : items) items[count] = item, count += !precedes(worst, item);
  items.resize(count);
}

// Of a sample, which is taken by the golden ratio so that it fits no pattern.
inline Keyed rough_median(std::span<const Keyed> items) {
  Keyed sample[15];
  for (uint32_t i = 0; i < 15; ++i)
    sample[i] = items[size_t((i + 1) * 0x9e3779b9u * 0x1p-32 * items.size())];
  std::nth_element(sample, sample + 7, sample + 15, precedes);
  return sample[7];
}

// One thread's scan. Whenever it holds twice as many as are wanted, it drops about half and
// raises its floor. So after the first few, nearly all scores meet only a vector comparison.
template <class T>
class ScoreScan {
 public:
  ScoreScan(const ScoreTable& table, const Eligible& eligible, size_t wanted)
      : table_(table), eligible_(eligible), wanted_(wanted) {
    found.reserve(std::min<size_t>(2 * wanted + 1, table.size()));
    if (!eligible.threshold) return;
    T rounded;
    store_one(&rounded, static_cast<F>(*eligible.threshold));
    threshold_ = load_one(&rounded);
    floor_ = std::nextafter(threshold_, kInfinity);
  }

  // Places count through the table in the order of its memory.
  void scan(int64_t begin, int64_t end) {
    const auto [data, dtype, rows, classes, row_stride, class_stride] = table_;
    const T* scores = static_cast<const T*>(data);
    if (classes == 1 || row_stride == classes * class_stride) {
      const int64_t stride = classes == 1 ? row_stride : class_stride;
      return scan_line(scores + begin * stride, stride, end - begin, begin, 1);
    }
    const bool is_by_class = row_stride < class_stride;
    const int64_t length = is_by_class ? rows : classes;
    for (int64_t line = begin / length, from = begin % length; begin < end; ++line, from = 0) {
      const int64_t count = std::min(length - from, end - begin);
      const int64_t row = is_by_class ? from : line, label = is_by_class ? line : from;
      scan_line(scores + row * row_stride + label * class_stride,
                std::min(row_stride, class_stride), count, row * classes + label,
                is_by_class ? classes : 1);
      begin += count;
    }
  }

  std::vector<Keyed> found;
  Keyed worst = kWorstPossible;  // `found` has all eligible scores down to this one

 private:
  using F = Compute<T>;
  static constexpr int N = kLanes<F>;
  static constexpr F kInfinity = std::numeric_limits<F>::infinity();

  ALWAYS_INLINE void scan_line(const T* scores, int64_t stride, int64_t count, int64_t first,
                               int64_t step) {
    // NaN is below nothing, so it reaches `offer`.
    const auto reaching = [&](int64_t i) ALWAYS_INLINE -> uint64_t {
      return lane_bits(load<N>(scores + i) < floor_) ^ ((1u << N) - 1);
    };
    const auto offer_lanes = [&](int64_t i, uint64_t lanes) ALWAYS_INLINE {
      for (; lanes; lanes &= lanes - 1) {
        const int64_t place = i + std::countr_zero(lanes);
        offer(load_one(scores + place), first + place * step);
      }
    };
    if (stride != 1 || count < N) {
      for (int64_t i = 0; i < count; ++i) {
        const F score = load_one(scores + i * stride);
        if (!(score < floor_)) offer(score, first + i * step);
      }
      return;
    }
    int64_t i = 0;
    for (; i + 4 * N <= count; i += 4 * N) {
      prefetch_ahead(scores, 4 * N, i);
      auto below = load<N>(scores + i) < floor_;
      UNROLL for (int part = N; part < 4 * N; part += N) {
        below &= load<N>(scores + i + part) < floor_;
      }
      if (lane_bits(below) == (1u << N) - 1) continue;
      uint64_t lanes = 0;
      UNROLL for (int part = 0; part < 4 * N; part += N) lanes |= reaching(i + part) << part;
      offer_lanes(i, lanes);
    }
    for (; i + N <= count; i += N) offer_lanes(i, reaching(i));
    if (i < count) offer_lanes(i, reaching(count - N) >> (i - (count - N)));
  }

  __attribute__((noinline)) void offer(F score, int64_t index) {
    if (eligible_.threshold && !(score > threshold_)) return;
    const Keyed item{rank_of(score), index};
    if (!precedes(eligible_.after, item) || !precedes(item, worst)) return;
    if (!eligible_.room.empty() && eligible_.room[index % table_.classes] <= 0) return;
    found.push_back(item);
    if (found.size() <= 2 * wanted_) return;
    worst = rough_median(found);
    drop_worse_than(worst, found);
    floor_ = load_one(static_cast<const T*>(table_.data) + table_.offset(worst.index));
  }

  const ScoreTable& table_;
  const Eligible& eligible_;
  size_t wanted_;
  F threshold_ = 0, floor_ = -kInfinity;
};

class BestScores {
 public:
  // Only the `per_class` best of each class are handed out.
  BestScores(const ScoreTable& table, std::optional<double> threshold, int64_t per_class)
      : table_(table), room_(per_class < table.rows ? table.classes : 0, per_class) {
    eligible_ = {threshold, {0, -1}, room_};
  }

  bool is_exhausted() const { return is_exhausted_; }

  // Appends about `wanted` more to `best`; fewer where classes fill up. `wanted` is 64 or more.
  void append_to(std::vector<Keyed>& best, size_t wanted) {
    const std::vector<Keyed> found = next(wanted);
    if (!found.empty()) eligible_.after = found.back();
    for (const Keyed& item : found) {
      if (room_.empty() || room_[item.index % table_.classes]-- > 0) best.push_back(item);
    }
  }

 private:
  std::vector<Keyed> next(size_t wanted) {
    std::vector<Keyed> found;
    std::mutex mutex;
    Keyed worst = kWorstPossible;
    with_float_type(table_.dtype, [&]<class T>() {
      parallel_ranges(table_.size(), 0.25, [&](int64_t begin, int64_t end) {
        ScoreScan<T> part(table_, eligible_, wanted);
        part.scan(begin, end);
        const std::lock_guard lock(mutex);
        if (found.size() < part.found.size()) found.swap(part.found);
        found.insert(found.end(), part.found.begin(), part.found.end());
        worst = std::min(worst, part.worst, precedes);
      });
    });
    is_exhausted_ = !precedes(worst, kWorstPossible);
    if (!is_exhausted_) drop_worse_than(worst, found);
    radix_sort(found);
    for (auto run = found.begin(), end = run; run != found.end(); run = end) {
      while (end != found.end() && end->key == run->key) ++end;
      if (end - run > 1) std::ranges::sort(run, end, {}, &Keyed::index);
    }
    return found;
  }

  const ScoreTable& table_;
  std::vector<int64_t> room_;
  Eligible eligible_;
  bool is_exhausted_ = false;
};
