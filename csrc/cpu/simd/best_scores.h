// Returns a table's scores in descending order, a batch at a time, without sorting them all. A
// score's index is row * classes + class, and equal scores are ordered by index.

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

// The conditions that a score must meet to be taken by a scan.
struct Eligible {
  std::optional<double> threshold;  // the score is above this, rounded to the scores' dtype
  Keyed after;                      // the score is worse than this item
  std::span<const int64_t> room;    // if not empty, the score's class has a positive entry here
};

constexpr Keyed kWorstPossible{~uint64_t{0}, std::numeric_limits<int64_t>::max()};

inline void drop_worse_than(Keyed worst, std::vector<Keyed>& items) {
  size_t count = 0;
  for (const Keyed item : items) items[count] = item, count += !precedes(worst, item);
  items.resize(count);
}

// Returns the median of a sample of 15 items.
inline Keyed rough_median(std::span<const Keyed> items) {
  Keyed sample[15], median{0, 0};
  for (int i = 0; i < 15; ++i) sample[i] = items[golden_place(i + 1, items.size())];
  for (const Keyed& item : sample) {
    int better = 0;
    for (const Keyed& other : sample) better += precedes(other, item);
    if (better <= 7 && !precedes(item, median)) median = item;
  }
  return median;
}

// One thread's scan. Whenever it holds twice the wanted number of scores, it drops about half and
// raises its floor. After the start, nearly all scores therefore cost only a vector comparison.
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

  // `begin` and `end` are positions in the table's memory order.
  void scan(int64_t begin, int64_t end) {
    const auto [data, dtype, rows, classes, row_stride, class_stride] = table_;
    const T* scores = static_cast<const T*>(data);
    const bool is_one_line = classes == 1 || row_stride == classes * class_stride;
    const bool is_by_class = !is_one_line && row_stride < class_stride;
    const int64_t stride = classes == 1 || is_by_class ? row_stride : class_stride;
    const int64_t length = is_one_line ? table_.size() : is_by_class ? rows : classes;
    for (int64_t line = begin / length, from = begin % length; begin < end; ++line, from = 0) {
      const int64_t count = std::min(length - from, end - begin);
      const int64_t row = is_by_class ? from : line, label = is_by_class ? line : from;
      scan_line(scores + line * (is_by_class ? class_stride : row_stride) + from * stride, stride,
                count, row * classes + label, is_by_class ? classes : 1);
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
    if (count < 4 * N) {
      for (int64_t i = 0; i < count; i += N) {
        const int64_t from = std::min(i, count - N);
        offer_lanes(i, reaching(from) >> (i - from));
      }
      return;
    }
    // The last block ends with the line, and so may overlap the one before.
    const auto scan_block = [&](int64_t from, int64_t i) ALWAYS_INLINE {
      prefetch_ahead(scores, 4 * N, from);
      auto below = load<N>(scores + from) < floor_;
      UNROLL for (int part = N; part < 4 * N; part += N) {
        below &= load<N>(scores + from + part) < floor_;
      }
      if (lane_bits(below) == (1u << N) - 1) [[likely]]
        return;
      uint64_t lanes = 0;
      UNROLL for (int part = 0; part < 4 * N; part += N) lanes |= reaching(from + part) << part;
      offer_lanes(i, lanes >> (i - from));
    };
    int64_t i = 0;
    for (; i + 4 * N <= count; i += 4 * N) scan_block(i, i);
    if (i < count) scan_block(count - 4 * N, i);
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
  // Only the `per_class` best scores of each class are returned.
  BestScores(const ScoreTable& table, std::optional<double> threshold, int64_t per_class)
      : table_(table), room_(per_class < table.rows ? table.classes : 0, per_class) {
    eligible_ = {threshold, {0, -1}, room_};
  }

  bool is_exhausted() const { return is_exhausted_; }

  // Appends about `wanted` more scores to `best`, or fewer if classes fill up. `wanted` is 64 or
  // more.
  void append_to(std::vector<Keyed>& best, size_t wanted) {
    std::vector<Keyed> found = next(wanted);
    if (!found.empty()) eligible_.after = found.back();
    if (best.empty() && room_.empty()) return best.swap(found);
    for (const Keyed& item : found) {
      if (room_.empty() || room_[item.index % table_.classes]-- > 0) best.push_back(item);
    }
  }

 private:
  std::vector<Keyed> next(size_t wanted) {
    std::vector<Keyed> found;
    std::mutex mutex;
    Keyed worst = kWorstPossible;
    const auto gather = [&](std::vector<Keyed>& more, Keyed their_worst) __attribute__((noinline)) {
      const std::lock_guard lock(mutex);
      if (found.size() < more.size()) found.swap(more);
      found.insert(found.end(), more.begin(), more.end());
      worst = std::min(worst, their_worst, precedes);
    };
    const int64_t size = table_.size();
    // The scan is split into pieces, so that a thread that wakes late takes only what is left. They
    // are taken in a scattered order, because rising scores would each pass the floor.
    const int64_t piece = std::clamp<int64_t>(size / 16, 1 << 12, 1 << 15);
    const int64_t pieces = ceil_div(size, piece);
    int64_t jump = pieces * 5 / 8;
    while (std::gcd(jump, pieces) > 1) ++jump;
    parallel_workers(pieces, threads_for(size / 4), [&](TaskQueue& queue) {
      with_float_type(table_.dtype, [&]<class T>() {
        ScoreScan<T> part(table_, eligible_, wanted);
        for (int64_t i; queue.take(i);) {
          const int64_t begin = i * jump % pieces * piece;
          part.scan(begin, std::min(size, begin + piece));
        }
        gather(part.found, part.worst);
      });
    });
    is_exhausted_ = !precedes(worst, kWorstPossible);
    if (!is_exhausted_) drop_worse_than(worst, found);
    sort_by_key_and_index(found);
    return found;
  }

  const ScoreTable& table_;
  std::vector<int64_t> room_;
  Eligible eligible_;
  bool is_exhausted_ = false;
};
