// A tree of the boxes that soft_nms has not yet taken. Neighbours share a leaf, and a node stores
// the bounds and the best box of each child. So a step visits only the leaves near its box.

template <class V, int Size = kLanesOf<V> / 2>
ALWAYS_INLINE inline V largest_lane(V values) {
  constexpr int N = kLanesOf<V>;
  values = larger(shuffle<PairBlocks<N, Size, 0>>(values, values),
                  shuffle<PairBlocks<N, Size, 1>>(values, values));
  if constexpr (Size > 1) return largest_lane<V, Size / 2>(values);
  return values;
}

template <class F>
class ScoreTree {
 public:
  using V = Vec<F>;
  static constexpr F kInfinity = std::numeric_limits<F>::infinity(), kGone = -kInfinity;

  // Stands for a box without area. Its IoU with any box is 0.
  static constexpr Bounds<F> kNowhere{{kInfinity, kInfinity, -kInfinity, -kInfinity}, 1};

  struct Entry {
    Bounds<F> box;
    F score;
    int64_t index;
  };

  // Holds `boxes[i]` for each i of `order`, whose scores are finite.
  ScoreTree(std::span<const int64_t> order, std::span<const Bounds<F>> boxes,
            std::span<const F> scores, F min_score)
      : min_score_(min_score), left_(order.size()) {
    for (int64_t nodes = left_; levels_.empty() || nodes > 1;) {
      nodes = std::max<int64_t>(ceil_div(nodes, kFan), 1);
      levels_.emplace_back(nodes);
    }
    for (int64_t place = 0; place < left_; ++place)
      put(place, {boxes[order[place]], scores[order[place]], order[place]});
    build();
  }

  bool empty() const { return left_ == 0; }

  // Removes and returns the best box, and lowers the scores of the boxes that overlap it.
  template <class Factor>
  Entry take_best(const Factor& factor) {
    const Entry best = at(best_.place);
    levels_[0][best_.place / kFan].score[best_.place % kFan] = kGone;
    --left_;
    lower(best.box, factor, best_.place);
    return best;
  }

  // Multiplies each score by `factor(IoU)`, which is 1 at 0, and drops those that fall too low.
  template <class Factor>
  void lower(const Bounds<F>& box, const Factor& factor, int64_t vacated = -1) {
    best_ = root_ == 0 ? lower_leaf(0, box, factor) : lower_below(root_, 0, box, factor, vacated);
    if (4 * left_ < 3 * places_ && places_ > kFan) close_gaps();
  }

 private:
  static constexpr int kFanBits = 5, kFan = 1 << kFanBits, N = kLanes<F>;

  // In a leaf, a slot holds a box, and `best` is its index. In other nodes, a slot holds a child,
  // and `best` is the place of the child's best box.
  struct alignas(64) Node {
    F corners[4][kFan], score[kFan], area[kFan];
    int64_t best[kFan];

    ALWAYS_INLINE V corner(int which, int slot) const { return load<N>(&corners[which][slot]); }

    void set(int slot, const Entry& entry) {
      UNROLL for (int i = 0; i < 4; ++i) corners[i][slot] = entry.box.corners[i];
      area[slot] = entry.box.area, score[slot] = entry.score, best[slot] = entry.index;
    }
  };

  struct Best {
    F score;
    int64_t place;
  };

  void put(int64_t place, const Entry& entry) { levels_[0][place / kFan].set(place % kFan, entry); }

  Entry at(int64_t place) const {
    const auto& [corners, score, area, index] = levels_[0][place / kFan];
    const int i = place % kFan;
    return {{{corners[0][i], corners[1][i], corners[2][i], corners[3][i]}, area[i]},
            score[i],
            index[i]};
  }

  void close_gaps() {
    for (int64_t from = 0, to = 0; from < places_; ++from) {
      const Entry entry = at(from);
      put(to, entry);
      to += entry.score != kGone;
    }
    build();
  }

  // Builds the nodes above the first `left_` places.
  void build() {
    places_ = left_;
    int64_t slots = std::max<int64_t>(left_, 1);
    if (left_ == 0) put(0, {kNowhere, kGone, 0});
    for (root_ = 0;; ++root_) {
      for (; slots % kFan; ++slots)
        levels_[root_][slots / kFan].set(slots % kFan, {kNowhere, kGone, 0});
      if ((slots /= kFan) == 1) break;
      for (int64_t child = 0; child < slots; ++child) {
        const Best best = best_of(root_, child);
        levels_[root_ + 1][child / kFan].set(
            child % kFan, {bounds_of(levels_[root_][child]), best.score, best.place});
      }
    }
    best_ = best_of(root_, 0);
  }

  ALWAYS_INLINE static V largest(const F* values, F sign = 1) {
    V most = load<N>(values) * sign;
    UNROLL for (int slot = N; slot < kFan; slot += N) most =
        larger(most, load<N>(values + slot) * sign);
    return largest_lane(most);
  }

  static Bounds<F> bounds_of(const Node& node) {
    Bounds<F> bounds{};
    for (int axis : {0, 1}) {
      bounds.corners[axis] = -largest(node.corners[axis], -1)[0];
      bounds.corners[axis + 2] = largest(node.corners[axis + 2])[0];
    }
    return bounds;
  }

  ALWAYS_INLINE Best best_of(int level, int64_t number) const {
    const Node& node = levels_[level][number];
    const V most = largest(node.score);
    uint32_t tied = 0;
    UNROLL for (int slot = 0; slot < kFan; slot += N) {
      tied |= lane_bits(load<N>(node.score + slot) == most) << slot;
    }
    const auto place_of = [&](int slot) { return level ? node.best[slot] : number * kFan + slot; };
    const auto index_at = [&](uint64_t place) {
      return levels_[0][place / kFan].best[place % kFan];
    };
    int64_t place = place_of(std::countr_zero(tied));
    while ((tied &= tied - 1) && most[0] != kGone) [[unlikely]] {
      const int64_t rival = place_of(std::countr_zero(tied));
      place = index_at(rival) < index_at(place) ? rival : place;
    }
    return {most[0], place};
  }

  template <class Factor>
  Best lower_below(int level, int64_t number, const Bounds<F>& box, const Factor& factor,
                   int64_t vacated) {
    Node& node = levels_[level][number];
    const auto [x1, y1, x2, y2] = box.corners;
    uint32_t near = 0;
    UNROLL for (int slot = 0; slot < kFan; slot += N) {
      near |= lane_bits((node.corner(0, slot) < x2) & (node.corner(1, slot) < y2) &
                        (node.corner(2, slot) > x1) & (node.corner(3, slot) > y1))
              << slot;
    }
    // The removed box's leaf must be visited, even if the box has no area and overlaps nothing.
    const int64_t holder = vacated >> (kFanBits * level);
    if (holder >> kFanBits == number) near |= uint32_t{1} << holder % kFan;

    for (; near; near &= near - 1) {
      const int slot = std::countr_zero(near);
      const int64_t child = number * kFan + slot;
      const Best best = level == 1 ? lower_leaf(child, box, factor)
                                   : lower_below(level - 1, child, box, factor, vacated);
      node.score[slot] = best.score, node.best[slot] = best.place;
    }
    return best_of(level, number);
  }

  template <class Factor>
  ALWAYS_INLINE Best lower_leaf(int64_t number, const Bounds<F>& box, const Factor& factor) {
    Node& leaf = levels_[0][number];
    constexpr int kVectors = std::min(kFan / N, 4);  // interleaved, to hide each step's latency
    uint32_t dropped = 0;
    for (int first = 0; first < kFan; first += kVectors * N) {
      V values[kVectors];
      UNROLL for (int i = 0; i < kVectors; ++i) {
        const int slot = first + i * N;
        const auto side = [&](int axis) ALWAYS_INLINE {
          const V low = larger(leaf.corner(axis, slot), splat<V>(box.corners[axis]));
          const V high = smaller(leaf.corner(axis + 2, slot), splat<V>(box.corners[axis + 2]));
          return larger(high - low, V{});
        };
        const V shared = side(0) * side(1);
        values[i] = shared / (box.area + load<N>(leaf.area + slot) - shared);
      }
      factor(values);
      UNROLL for (int i = 0; i < kVectors; ++i) {
        const int slot = first + i * N;
        const V before = load<N>(leaf.score + slot), after = before * values[i];
        const auto stays = after >= min_score_;
        store(leaf.score + slot, stays ? after : splat<V>(kGone));
        dropped |= lane_bits(~stays & (before != kGone)) << slot;
      }
    }
    left_ -= std::popcount(dropped);
    return best_of(0, number);
  }

  const F min_score_;
  int64_t left_, places_ = 0;
  std::vector<std::vector<Node>> levels_;  // the leaves first
  int root_ = 0;                           // the root's level
  Best best_{};
};
