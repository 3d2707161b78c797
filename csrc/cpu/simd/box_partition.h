// Partitions upright boxes into leaves of similar position and size, by cutting repeatedly at the
// quantiles of a sample. Only speed depends on the outcome.
template <class F>
class BoxPartition {
 public:
  // Leaves out the boxes without area.
  BoxPartition(std::span<const Bounds<F>> boxes, const KeyMaker<F>& maker)
      : boxes_(boxes.data()), maker_(maker), numbers_(2 * boxes.size()), parts_(boxes.size()) {
    int64_t *const numbers = numbers_.get(), *const spare = numbers + boxes.size(), count = 0;
    F least = std::numeric_limits<F>::infinity(), most = 0;
    for (size_t i = 0; i < boxes.size(); ++i) {
      if (!boxes[i].has_area()) continue;
      numbers[count++] = i;
      const auto [x1, y1, x2, y2] = boxes[i].corners;
      const F side = larger(x2 - x1, y2 - y1);
      least = smaller(least, side), most = larger(most, side);
    }
    if (count <= kLeafSize || most < 32 * least) {
      split(numbers, spare, count, 0);
      return;
    }
    // A sample could miss a few huge boxes, and they would then stretch the leaves of the others.
    for (int64_t i = 0; i < count; ++i) parts_[i] = magnitude_of(boxes[numbers[i]]);
    split_parts(numbers, spare, count, kMagnitudes, 0);
  }

  struct Leaf {
    std::span<const int64_t> numbers;
    int depth;  // of the cut after this leaf; leaves on both sides of a deep cut are similar
  };
  std::vector<Leaf> leaves;

 private:
  using V = Vec<F>;
  using Counts = decltype(V{} < V{});
  static constexpr int N = kLanes<F>, kMostParts = 8, kSamples = 128, kDeepest = 48;
  static constexpr int kAim = 410;  // boxes in a leaf; it leaves room for the sample's error

  // Returns the boxes' centre x, centre y, width or height, for `axis` 0 to 3.
  ALWAYS_INLINE V along(int axis, const int64_t* numbers) const {
    const auto corner = [&](int c) ALWAYS_INLINE {
      return generate<V>([&](int i) ALWAYS_INLINE { return boxes_[numbers[i]].corners[c]; });
    };
    const V low = corner(axis % 2), high = corner(axis % 2 + 2);
    return axis < 2 ? low / 2 + high / 2 : high - low;
  }

  // `spare` is as long as `numbers`. A leaf's numbers may end up in either array.
  void split(int64_t* numbers, int64_t* spare, int64_t count, int depth) {
    if (count <= kLeafSize || depth >= kDeepest) {
      for (int64_t i = 0; i < count; i += kLeafSize)
        leaves.push_back({{numbers + i, std::min<size_t>(kLeafSize, count - i)}, depth});
      return;
    }
    int64_t sample[kSamples];
    for (int i = 0; i < kSamples; ++i) sample[i] = numbers[golden_place(i, count)];
    const int axis = best_axis(sample);
    const int64_t needed = ceil_div(count, kAim);
    const int parts =
        needed <= kMostParts ? needed : std::min<double>(kMostParts, std::ceil(std::sqrt(needed)));
    F cuts[kMostParts];
    find_cuts(cuts, parts, axis, sample);

    uint8_t* const part_of = parts_.get();
    for (int64_t next = 0; next < count; next += N) {
      const int64_t i = std::min(next, count - N);
      const V values = along(axis, numbers + i);
      Counts part{};
      for (int p = 1; p < parts; ++p) part -= values >= cuts[p];
      store_bits(part_of + i, __builtin_convertvector(part, Vec<uint8_t, N>));
    }
    split_parts(numbers, spare, count, parts, depth);
  }

  // Groups the numbers by `parts_`, and splits each group further.
  __attribute__((noinline)) void split_parts(int64_t* numbers, int64_t* spare, int64_t count,
                                             int parts, int depth) {
    int64_t begin = 0;
    for (const int64_t end : sort_by_part(spare, numbers, parts_.get(), count, parts)) {
      if (end == begin) continue;
      const bool is_stuck = end - begin == count && parts != kMagnitudes;
      split(spare + begin, numbers + begin, end - begin, is_stuck ? kDeepest : depth + 1);
      leaves.back().depth = depth, begin = end;
    }
  }

  // Returns the axis along which the boxes' intervals are furthest apart, relative to their length.
  int best_axis(const int64_t* sample) const {
    constexpr int kVectors = 32 / N;
    BoxLanes<F> boxes[kVectors];
    gather_boxes(boxes, kVectors, boxes_, {sample, 32});
    V steps[kAxes] = {}, lengths[kAxes] = {}, last[kAxes] = {};
    for (int v = 0; v < kVectors; ++v) {
      const Keys<V> keys = maker_.keys(boxes[v]);
      for (int axis = 0; axis < kAxes; ++axis) {
        // Scaled, so that the sums are finite.
        const V high = keys[axis] / 256, low = keys[axis + kAxes] / -256;
        const V step = high + low - last[axis];
        last[axis] = high + low;
        if (v > 0) steps[axis] += larger(step, -step);
        lengths[axis] += high - low;
      }
    }
    F spreads[kAxes];
    for (int axis = 0; axis < kAxes; ++axis) {
      F step = 0, length = std::numeric_limits<F>::min();
      for (int i = 0; i < N; ++i) step += steps[axis][i], length += lengths[axis][i];
      spreads[axis] = step / length;
    }
    return std::max_element(spreads, spreads + kAxes) - spreads;
  }

  // Part p starts at `cuts[p]`.
  void find_cuts(F* cuts, int parts, int axis, const int64_t* sample) const {
    F values[kSamples], ranked[kSamples];
    for (int i = 0; i < kSamples; i += N) store(values + i, along(axis, sample + i));
    std::fill_n(ranked, kSamples, NAN);  // equal values share a rank, so NaN remains in the gaps
    for (int i = 0; i < kSamples; i += N) {
      const V some = load<N>(values + i);
      Counts below{};
      for (const F value : values) below -= value < some;
      for (int j = 0; j < N; ++j) ranked[below[j]] = some[j];
    }
    for (int p = 1; p < parts; ++p) {
      int rank = p * kSamples / parts;
      while (std::isnan(ranked[rank])) --rank;
      // A value that many boxes share gets a part of its own.
      const bool is_shared = p > 1 && ranked[rank] <= cuts[p - 1];
      cuts[p] = is_shared ? std::nextafter(ranked[rank], F{INFINITY}) : ranked[rank];
    }
  }

  const Bounds<F>* boxes_;
  const KeyMaker<F>& maker_;
  Scratch<int64_t> numbers_;
  Scratch<uint8_t> parts_;
};
