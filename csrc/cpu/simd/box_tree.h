// Finds, among many boxes, the few whose IoU with a given one may be above a threshold.

constexpr int kTile = 16;

// Sixteen bounds, one to a lane.
template <class F>
struct BoundsTile {
  F x1[kTile], y1[kTile], x2[kTile], y2[kTile], area[kTile];

  // An empty lane's shared area is 0 times infinity, which is NaN, so the lane passes no test.
  void clear() {
    constexpr F kInfinity = std::numeric_limits<F>::infinity();
    for (int i = 0; i < kTile; ++i) x1[i] = y1[i] = area[i] = kInfinity, x2[i] = y2[i] = -kInfinity;
  }

  // Widens a lane to hold `box` too. Its area is the least of those that it holds.
  void include(int lane, const Bounds<F>& box) {
    x1[lane] = smaller(x1[lane], box.corners[0]), y1[lane] = smaller(y1[lane], box.corners[1]);
    x2[lane] = larger(x2[lane], box.corners[2]), y2[lane] = larger(y2[lane], box.corners[3]);
    area[lane] = smaller(area[lane], box.area);
  }
};

// IoU > t needs a shared area above (a + b) * t / (1 + t), and above a * t. Wider bounds and a
// smaller area never make the test fail, even after rounding, so it also serves a group of boxes.
template <class F>
class OverlapTest {
 public:
  // `threshold` is in [0, 1].
  ALWAYS_INLINE OverlapTest(const Bounds<F>& box, F threshold)
      : x1_(splat<V>(box.corners[0])),
        y1_(splat<V>(box.corners[1])),
        x2_(splat<V>(box.corners[2])),
        y2_(splat<V>(box.corners[3])),
        area_(splat<V>(box.area)),
        share_(splat<V>(kSlack * threshold / (1 + threshold))),
        least_(
            splat<V>(larger(kSlack * threshold * box.area, std::numeric_limits<F>::denorm_min()))) {
  }

  // Returns a bit for each lane that passes.
  ALWAYS_INLINE unsigned passes(const BoundsTile<F>& tile) const {
    return tile_bits([&](int i) ALWAYS_INLINE {
      const V width = smaller(x2_, at(tile.x2 + i)) - larger(x1_, at(tile.x1 + i));
      const V height = smaller(y2_, at(tile.y2 + i)) - larger(y1_, at(tile.y1 + i));
      return larger(width, V{}) * height >= larger((area_ + at(tile.area + i)) * share_, least_);
    });
  }

  ALWAYS_INLINE unsigned is_large_enough(const F* areas) const {
    return tile_bits([&](int i) ALWAYS_INLINE { return at(areas + i) >= least_; });
  }

 private:
  using V = Vec<F>;
  static constexpr F kSlack = 0.999;  // for rounding

  ALWAYS_INLINE static V at(const F* lanes) { return load_bits<V>(lanes); }

  template <class Compare>
  ALWAYS_INLINE static unsigned tile_bits(Compare compare) {
    unsigned bits = 0;
    UNROLL for (int i = 0; i < kTile; i += kLanes<F>) bits |= lane_bits(compare(i)) << i;
    return bits;
  }

  V x1_, y1_, x2_, y2_, area_, share_, least_;
};

// A growing subset of a fixed set of boxes. Each box's bucket is chosen in advance, so the tree is
// never rebalanced. Above the buckets are nodes of sixteen children, which bound only added boxes.
template <class F>
class BoxTree final : public BoxIndex {
 public:
  // `boxes` are numbered from `first`. With a negative threshold, even disjoint boxes count as
  // overlapping, so no box can be skipped.
  BoxTree(std::span<const Bounds<F>> boxes, int64_t first, F threshold, bool is_parted)
      : boxes_(boxes),
        first_(first),
        threshold_(smaller(threshold, F{1})),
        bucket_of_(boxes, is_parted && threshold >= 0),
        buckets_(bucket_of_.count()),
        leaves_(boxes.size() / kTile + buckets_.size()),
        nodes_(buckets_.size() / (kTile - 1) + kMostLevels) {
    for (size_t box = 0; box < boxes.size() && buckets_.size() > 1; ++box)
      ++buckets_[bucket_of_[box]].size;
    Leaf* leaf = leaves_.get();
    for (Bucket& bucket : buckets_) leaf += ceil_div(std::exchange(bucket, {leaf, 0}).size, kTile);

    Node* node = nodes_.get();
    for (int64_t count = buckets_.size(); count > 1;) {
      levels_[height_++] = node;
      count = ceil_div(count, kTile);
      for (Node* end = node + count; node < end; ++node) {
        node->bounds.clear();
        std::fill_n(node->most_area, kTile, F{0});
      }
    }
  }

  void add(int64_t box) override {
    const Bounds<F> bounds = boxes_[box - first_];
    if (is_idle(bounds)) return;
    int64_t place = bucket_of_[box - first_];
    Bucket& bucket = buckets_[place];
    Leaf& leaf = bucket.leaves[bucket.size / kTile];
    const int lane = bucket.size++ % kTile;
    if (lane == 0) leaf.bounds.clear();
    leaf.bounds.include(lane, bounds);
    leaf.boxes[lane] = box;
    for (int level = 0; level < height_; ++level, place /= kTile) {
      Node& node = levels_[level][place / kTile];
      node.bounds.include(place % kTile, bounds);
      node.most_area[place % kTile] = larger(node.most_area[place % kTile], bounds.area);
    }
  }

  bool has_overlap(int64_t box, const OverlapsAny& overlaps) const override {
    const Bounds<F>& bounds = boxes_[box - first_];
    if (is_idle(bounds)) return false;
    const Search search{{bounds, threshold_}, box, bucket_of_[box - first_], overlaps};
    if (buckets_.size() >= kBucketsInCache) prefetch_home(box + 4);
    // The box's own bucket is the likeliest to hold an overlap, so it is searched first.
    return in_bucket(search, search.home) || (height_ && below_node(search, height_ - 1, 0));
  }

 private:
  static constexpr int kMostLevels = 16;
  static constexpr size_t kBucketsInCache = 256;

  struct Leaf {
    BoundsTile<F> bounds;
    int64_t boxes[kTile];
  };

  struct Node {
    BoundsTile<F> bounds;
    F most_area[kTile];
  };

  struct Bucket {
    Leaf* leaves;
    int64_t size;
  };

  struct Search {
    OverlapTest<F> test;
    int64_t box, home;
    const OverlapsAny& overlaps;
  };

  bool is_idle(const Bounds<F>& box) const { return threshold_ >= 0 && !box.has_area(); }

  // Boxes come in the order of their numbers, but from all over the scene.
  ALWAYS_INLINE void prefetch_home(int64_t box) const {
    if (box - first_ >= std::ssize(boxes_)) return;
    const int64_t place = bucket_of_[box - first_];
    const auto fetch = [](const void* start, int64_t bytes) {
      for (int64_t i = 0; i < bytes; i += 64)
        __builtin_prefetch(static_cast<const char*>(start) + i);
    };
    fetch(buckets_[place].leaves, ceil_div(buckets_[place].size, kTile) * sizeof(Leaf));
    fetch(&levels_[0][place / kTile], sizeof(Node));
  }

  bool below_node(const Search& search, int level, int64_t place) const {
    const Node& node = levels_[level][place];
    unsigned lanes = search.test.passes(node.bounds) & search.test.is_large_enough(node.most_area);
    for (; lanes; lanes &= lanes - 1) {
      const int64_t child = place * kTile + std::countr_zero(lanes);
      if (level ? below_node(search, level - 1, child)
                : child != search.home && in_bucket(search, child))
        return true;
    }
    return false;
  }

  ALWAYS_INLINE bool in_bucket(const Search& search, int64_t place) const {
    const Leaf* leaf = buckets_[place].leaves;
    for (int64_t left = buckets_[place].size; left > 0; left -= kTile, ++leaf) {
      unsigned lanes = search.test.passes(leaf->bounds);
      if (threshold_ < 0) lanes = (1 << smaller<int64_t>(left, kTile)) - 1;
      if (lanes == 0) continue;
      int64_t near[kTile];
      size_t count = 0;
      for (; lanes; lanes &= lanes - 1) near[count++] = leaf->boxes[std::countr_zero(lanes)];
      if (search.overlaps({near, count}, search.box)) return true;
    }
    return false;
  }

  std::span<const Bounds<F>> boxes_;
  int64_t first_;
  F threshold_;
  BoxBuckets<F> bucket_of_;
  std::vector<Bucket> buckets_;
  Scratch<Leaf> leaves_;
  Scratch<Node> nodes_;
  Node* levels_[kMostLevels];  // from the buckets' parents up to the root
  int height_ = 0;
};
