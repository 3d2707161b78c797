// Greedy non-maximum suppression of one category of upright boxes, a batch at a time, at a
// threshold of 0 or more.
template <class F>
class UprightSweep {
 public:
  // `boxes` are in descending order of score, and `stays` has an element for each.
  UprightSweep(std::span<const Bounds<F>> boxes, char* stays, F threshold)
      : boxes_(boxes), stays_(stays), threshold_(threshold) {}

  // The sweep may stop once `limit` boxes are kept.
  void run(int64_t limit, const Check& check) {
    for (size_t box = 0; box < boxes_.size(); ++box) stays_[box] = !boxes_[box].has_area();
    // At first each batch is tested against all the boxes kept before it. Often there are too few
    // of those to repay building a tree.
    int64_t numbers[kBatch], kept = 0;
    while (kept < kFew || kept + std::ssize(boxes_) <= kMostWithoutTree) {
      if (boxes_.empty() || kept >= limit) return;
      const size_t count = std::min<size_t>(kBatch, boxes_.size());
      for (size_t i = 0; i < count; ++i) numbers[i] = i;
      kept = decide({numbers, count}, kept);
      boxes_ = boxes_.subspan(count), stays_ += count;
    }
    if (boxes_.empty() || kept >= limit) return;

    OpenBoxes<F> open(boxes_, threshold_);
    for (int64_t i = 0; i < kept; i += kBatch)
      suppress_by({kept_ + i, std::min<size_t>(kBatch, kept - i)}, open);
    for (size_t round = 1, count; kept < limit && (count = open.take(numbers)); ++round) {
      const size_t added = decide({numbers, count}, 0);
      suppress_by({kept_, added}, open);
      kept += added;
      if (round % 16 == 0) check();
    }
  }

 private:
  static constexpr int N = kLanes<F>, kFew = 12 * N, kMostWithoutTree = 32 * N;

  // Tests the batch against the first `kept` boxes of `kept_`, and then against itself. Appends the
  // boxes that stay to `kept_`, and returns the new count.
  __attribute__((noinline)) int64_t decide(std::span<const int64_t> numbers, int64_t kept) {
    BoxLanes<F> batch[kBatch / N];
    const int vectors = ceil_div(numbers.size(), N);
    gather_boxes(batch, vectors, boxes_.data(), numbers);
    const F threshold = threshold_;
    const auto overlapped_by = [&](const Bounds<F>& box, int first_vector) ALWAYS_INLINE {
      const BoxLanes<F> copies = in_every_lane(box);
      uint64_t lanes = 0;
      for (int v = first_vector; v < vectors; ++v)
        lanes |= uint64_t{lane_bits(upright_iou(copies, batch[v]) > threshold)} << v * N;
      return lanes;
    };
    uint64_t open = (uint64_t{1} << numbers.size()) - 1;
    for (int64_t i = 0; i < kept && open; ++i) open &= ~overlapped_by(kept_[i], 0);

    // All overlaps are computed in advance, so that no test waits for the previous one.
    uint64_t victims[kBatch], with_victims = 0;
    for (uint64_t left = open; left; left &= left - 1) {
      const int i = std::countr_zero(left);
      victims[i] = overlapped_by(boxes_[numbers[i]], (i + 1) / N) & (left & (left - 1));
      with_victims |= uint64_t{victims[i] != 0} << i;
    }
    for (; (with_victims &= open); with_victims &= with_victims - 1)
      open &= ~victims[std::countr_zero(with_victims)];
    for (; open; open &= open - 1) {
      const int i = std::countr_zero(open);
      const Bounds<F>& box = boxes_[numbers[i]];
      stays_[numbers[i]] = true;
      if (box.has_area()) kept_[kept++] = box;
    }
    return kept;
  }

  void suppress_by(std::span<const Bounds<F>> kept, OpenBoxes<F>& open) const {
    int64_t numbers[kBatch];
    for (int i = 0; i < kBatch; ++i) numbers[i] = i;
    BoxLanes<F> lanes[kBatch / N];
    const int vectors = ceil_div(kept.size(), N);
    gather_boxes(lanes, vectors, kept.data(), {numbers, kept.size()});
    Keys<Vec<F>> floors[kBatch / N];
    for (int v = 0; v < vectors; ++v) floors[v] = KeyMaker<F>(threshold_).floors(lanes[v]);
    open.suppress_by(kept, floors);
  }

  std::span<const Bounds<F>> boxes_;
  char* stays_;
  F threshold_;
  Bounds<F> kept_[kMostWithoutTree + kBatch];
};
