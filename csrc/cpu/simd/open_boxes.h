// The open boxes, which are the upright boxes that are neither kept nor suppressed yet, in the
// leaves of a tree. Only a kept box searches the tree, and it closes all the boxes that it
// suppresses.

// The number of boxes that are decided together. Their searches are independent, so they run in
// stages with long loops and overlapping memory reads.
constexpr int kBatch = 32;

template <class F>
class OpenBoxes {
 public:
  // Boxes without area are never open.
  OpenBoxes(std::span<const Bounds<F>> boxes, F threshold)
      : OpenBoxes(boxes, threshold, BoxPartition<F>(boxes, KeyMaker<F>(threshold))) {}

  // Closes the next open boxes, at most a batch, writes their numbers and returns their count.
  int take(int64_t* numbers) {
    uint8_t* const open = open_.get();
    const uint64_t* const place_of = place_of_.get();
    int count = 0;
    int64_t box = next_;
    for (const int64_t total = total_; box < total && count < kBatch; ++box)
      numbers[count] = box, count += open[place_of[box] / 8] >> place_of[box] % 8 & 1;
    for (int i = 0; i < count; ++i) {
      const uint64_t place = place_of[numbers[i]];
      open[place / 8] &= ~(1 << place % 8);
    }
    next_ = box;
    return count;
  }

  // `kept` has at most kBatch boxes, and `floor_lanes` holds their floors from KeyMaker.
  __attribute__((noinline)) void suppress_by(std::span<const Bounds<F>> kept,
                                             const Keys<Vec<F>>* floor_lanes) {
    Keys<F> floors[kBatch];
    for (size_t i = 0; i < kept.size(); ++i) {
      UNROLL for (int k = 0; k < kKeys; ++k) floors[i][k] = floor_lanes[i / N][k][i % N];
    }
    Pair *const visits = visits_.get(), *end = visits;
    if (const Node& root = nodes_.back(); root.has_leaves) {
      end = find_boxes(end, root, floor_lanes, kept.size());
    } else {
      for (size_t i = 0; i < kept.size(); ++i) end = find_leaves(end, root, floors[i], i);
    }
    for (const Pair* some = visits; some < end; some += kAbreast)
      visit({some, std::min<size_t>(kAbreast, end - some)}, kept.data(), floors);
  }

 private:
  // A pair is (the index of a leaf, or of a byte of `open_`) * kBatch + a box's index in the batch.
  using Pair = uint64_t;
  using Leaves = std::vector<typename BoxPartition<F>::Leaf>;
  static constexpr int N = kLanes<F>, kChildren = 64, kAbreast = 32;

  struct alignas(64) Node {
    Keys<Vec<F>> highest[kChildren / N];
    int64_t first_child;
    int children;
    bool has_leaves;
  };

  // A leaf or a node that has no parent yet.
  struct Orphan {
    Keys<F> highest;
    int depth;
  };

  OpenBoxes(std::span<const Bounds<F>> boxes, F threshold, const BoxPartition<F>& partition)
      : threshold_(threshold),
        total_(boxes.size()),
        place_of_(total_),
        leaves_(partition.leaves.size()),
        open_(partition.leaves.size() * kLeafBytes + 1),
        visits_(partition.leaves.size() * kBatch + 1) {
    const int64_t leaves = partition.leaves.size();
    std::memset(open_.get(), 0, leaves * kLeafBytes + 1);
    std::fill_n(place_of_.get(), total_, leaves * kLeafSize);
    std::vector<Orphan> orphans(leaves);
    parallel_ranges(leaves, 16 * kLeafSize, [&](int64_t begin, int64_t end) {
      for (int64_t leaf = begin; leaf < end; ++leaf) {
        const auto [numbers, depth] = partition.leaves[leaf];
        orphans[leaf] = {leaves_[leaf].fill(boxes.data(), numbers, KeyMaker<F>(threshold)), depth};
        uint64_t place = leaf * kLeafSize;
        std::memset(&open_[place / 8], 255, numbers.size() / 8);
        for (const int64_t box : numbers) place_of_[box] = place++;
        if (place % 8) open_[place / 8] = (1 << place % 8) - 1;
      }
    });
    std::span<Orphan> level = orphans;
    do level = add_parents(level);
    while (level.size() > 1);
  }

  // Adds a level of nodes. Returns them as orphans, which overwrite their children in `orphans`.
  std::span<Orphan> add_parents(std::span<Orphan> orphans) {
    const bool are_leaves = nodes_.empty();
    const int64_t count = orphans.size(), first_child = are_leaves ? 0 : nodes_.size() - count;
    int64_t first = 0, parents = 0;
    do {
      int64_t end = std::min(count, first + kChildren);
      // Children from both sides of a shallow cut would stretch the node across the scene.
      for (int64_t other = end < count ? end - 1 : 0; other >= first + 2; --other) {
        if (orphans[other - 1].depth < orphans[end - 1].depth) end = other;
      }
      Node& node = nodes_.emplace_back();
      node.first_child = first_child + first, node.children = end - first;
      node.has_leaves = are_leaves;
      for (int lane = 0; lane < node.children; ++lane) {
        const Orphan child = orphans[first + lane];
        Orphan& parent = orphans[parents];
        for (int k = 0; k < kKeys; ++k) {
          node.highest[lane / N][k][lane % N] = child.highest[k];
          parent.highest[k] = lane ? larger(parent.highest[k], child.highest[k]) : child.highest[k];
        }
        parent.depth = child.depth;
      }
      first = end, ++parents;
    } while (first < count);
    return orphans.first(std::min(parents, count));
  }

  // Writes a pair for each set bit, and may write one extra pair. It handles four bits at a time,
  // because their count is hard to predict.
  ALWAYS_INLINE static Pair* unpack(Pair* out, uint64_t bits, Pair first, Pair step = kBatch) {
    do {
      UNROLL for (int i = 0; i < 4; ++i) {
        *out = first + step * std::countr_zero(bits | uint64_t{1} << 63);
        out += bits != 0, bits &= bits - 1;
      }
    } while (bits);
    return out;
  }

  ALWAYS_INLINE static uint64_t children_reaching(const Node& node, const Keys<F>& floors) {
    uint64_t lanes = 0;
    for (int i = 0; i < node.children; i += N) {
      const Keys<Vec<F>>& highest = node.highest[i / N];
      auto reaches = highest[0] >= floors[0];
      UNROLL for (int k = 1; k < kKeys; ++k) reaches &= highest[k] >= floors[k];
      lanes |= uint64_t{lane_bits(reaches)} << i;
    }
    return lanes & ~uint64_t{0} >> (kChildren - node.children) % 64;
  }

  // For a tree of one node. Its few leaves would leave most lanes idle, so the boxes fill the
  // lanes.
  ALWAYS_INLINE static Pair* find_boxes(Pair* out, const Node& root, const Keys<Vec<F>>* floors,
                                        int count) {
    for (int leaf = 0; leaf < root.children; ++leaf) {
      const auto highest = [&](int k) ALWAYS_INLINE { return root.highest[leaf / N][k][leaf % N]; };
      uint64_t boxes = 0;
      for (int i = 0; i < count; i += N) {
        auto reaches = highest(0) >= floors[i / N][0];
        UNROLL for (int k = 1; k < kKeys; ++k) reaches &= highest(k) >= floors[i / N][k];
        boxes |= uint64_t{lane_bits(reaches)} << i;
      }
      out = unpack(out, boxes & ((uint64_t{1} << count) - 1), leaf * kBatch, 1);
    }
    return out;
  }

  __attribute__((noinline)) Pair* find_leaves(Pair* out, const Node& node, const Keys<F>& floors,
                                              int box) const {
    uint64_t lanes = children_reaching(node, floors);
    if (node.has_leaves) return unpack(out, lanes, node.first_child * kBatch + box);
    for (; lanes; lanes &= lanes - 1)
      out = find_leaves(out, nodes_[node.first_child + std::countr_zero(lanes)], floors, box);
    return out;
  }

  void visit(std::span<const Pair> visits, const Bounds<F>* kept, const Keys<F>* floors) {
    const BoxLeaf<F>* const leaves = leaves_.get();
    uint8_t* const open = open_.get();
    const F threshold = threshold_;
    typename BoxLeaf<F>::Levels levels[kAbreast];
    uint64_t found[kAbreast];
    Pair near[kAbreast * kLeafBytes + 1], *end = near;
    for (size_t i = 0; i < visits.size(); ++i)
      levels[i] = leaves[visits[i] / kBatch].levels_of(floors[visits[i] % kBatch]);
    for (size_t i = 0; i < visits.size(); ++i)
      found[i] = leaves[visits[i] / kBatch].sift(levels[i], open + visits[i] / kBatch * kLeafBytes);
    for (size_t i = 0; i < visits.size(); ++i)
      end = unpack(end, found[i], visits[i] / kBatch * kBatch * kLeafBytes + visits[i] % kBatch);
    for (const Pair pair : std::span(near, end)) {
      const uint64_t byte = pair / kBatch;
      open[byte] &=
          ~leaves[byte / kLeafBytes].overlapped(byte % kLeafBytes, kept[pair % kBatch], threshold);
    }
  }

  F threshold_;
  int64_t total_, next_ = 0;
  Scratch<uint64_t> place_of_;  // a bit of `open_`; past the leaves for a box without area
  Scratch<BoxLeaf<F>> leaves_;
  Scratch<uint8_t> open_;
  Scratch<Pair> visits_;
  std::vector<Node> nodes_;  // level by level, up to the root
};
