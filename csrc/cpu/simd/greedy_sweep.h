// Greedy non-maximum suppression: in descending order of score, a box stays unless a kept box
// overlaps it. This file handles scores, categories and bounds, and the caller handles shapes.

// The caller's view of the boxes, which are numbered in the order of the sweep.
template <class F>
struct Shapes {
  // Takes the input rows in sweep order, and writes their bounds. It may be called more than once.
  std::function<void(std::span<const int64_t> rows, Bounds<F>* bounds)> arrange;
  OverlapsAny overlaps;
  // May return an index of the boxes in [begin, end) that is faster than searching their bounds.
  std::function<std::unique_ptr<BoxIndex>(int64_t begin, int64_t end)> index = nullptr;
  bool are_upright = false;  // upright boxes are their own bounds
};

// Returns the largest F that is not above `threshold`. An F exceeds both or neither.
template <class F>
F rounded_down(double threshold) {
  const F near = threshold;
  return near > threshold ? std::nextafter(near, -std::numeric_limits<F>::infinity()) : near;
}

// Returns a rank that rises as the score falls. NaN is first, as in torch.sort, and -0 equals 0.
template <class F>
uint64_t rank_of(F score) {
  using Bits = std::conditional_t<sizeof(F) == 4, uint32_t, uint64_t>;
  const auto bits = std::bit_cast<Bits>(score + 0);
  return std::isnan(score) ? 0 : score < 0 ? bits : bits ^ (~Bits{0} >> 1);
}

// Returns the `count` best rows, best first.
std::vector<int64_t> best_rows(const Array& scores, int64_t count) {
  const Scratch<uint64_t> memory(scores.sizes[0]);
  const std::span ranks(memory.get(), scores.sizes[0]);
  with_float_type(scores.dtype, [&]<class T>() {
    const T* const values = scores.as<T>();
    const int64_t step = scores.strides[0];
    for (int64_t i = 0; i < std::ssize(ranks); ++i)
      ranks[i] = rank_of<Compute<T>>(load_one(values + i * step));
  });
  return lowest_rows(ranks, count);
}

// The boxes kept in one category. Buckets are built only when there are enough boxes to repay it.
template <class F>
class KeptBoxes {
 public:
  KeptBoxes(const Shapes<F>& shapes, std::span<const Bounds<F>> boxes, int64_t begin, int64_t end,
            F threshold)
      : shapes_(shapes),
        boxes_(boxes.subspan(begin, end - begin)),
        begin_(begin),
        threshold_(threshold) {
    tree_ = std::make_unique<BoxTree<F>>(boxes_, begin_, threshold_, false);
  }

  int64_t size() const { return size_; }

  bool has_overlap(int64_t box) const { return tree_->has_overlap(box, shapes_.overlaps); }

  void add(int64_t box) {
    if (size_ < kFew) few_[size_] = box;
    if (size_++ == kFew) {
      tree_ = shapes_.index ? shapes_.index(begin_, begin_ + boxes_.size()) : nullptr;
      if (!tree_) tree_ = std::make_unique<BoxTree<F>>(boxes_, begin_, threshold_, true);
      for (int64_t earlier : few_) tree_->add(earlier);
    }
    tree_->add(box);
  }

 private:
  static constexpr int64_t kFew = 192;

  const Shapes<F>& shapes_;
  std::span<const Bounds<F>> boxes_;
  int64_t begin_, size_ = 0, few_[kFew];
  F threshold_;
  std::unique_ptr<BoxIndex> tree_;
};

// Decides which boxes stay. The boxes are sorted by category, and then by descending score.
template <class F>
class GreedySweep {
 public:
  GreedySweep(std::span<const Bounds<F>> boxes, const Shapes<F>& shapes, F threshold, int64_t limit)
      : boxes_(boxes),
        shapes_(shapes),
        threshold_(threshold),
        limit_(limit),
        is_upright_(shapes.are_upright && threshold >= 0) {}

  // Category i lies from `starts[i]` to `starts[i + 1]`. Each keeps at most about `limit`.
  std::vector<char> run(std::span<const int64_t> starts, const Check& check) {
    stays_.resize(boxes_.size());
    const int64_t cores = thread_count(), large = is_upright_ ? 16384 : 4096;
    // All threads share a large category. Small categories go to one thread each, in waves.
    for (size_t next = 0; next + 1 < starts.size(); check()) {
      const size_t first = next;
      while (next + 1 < starts.size() && starts[next + 1] - starts[next] < large &&
             starts[next] - starts[first] < large * cores)
        ++next;
      if (next == first) {
        ++next;
        is_upright_ ? sweep_upright(starts[first], starts[next], check)
                    : sweep_together(starts[first], starts[next], check);
        continue;
      }
      const int64_t threads = threads_for(kSearchCost * (starts[next] - starts[first]));
      parallel_workers(next - first, threads, [&](TaskQueue& queue) {
        for (int64_t i; queue.take(i);) {
          const int64_t begin = starts[first + i], end = starts[first + i + 1];
          std::fill(&stays_[0] + begin, &stays_[0] + end, true);
          if (end - begin < 2) continue;
          is_upright_ ? sweep_upright(begin, end, [] {}) : sweep_alone(begin, end);
        }
      });
    }
    return std::move(stays_);
  }

 private:
  static constexpr int64_t kSharedBatch = 128, kSearchCost = 512;

  void sweep_upright(int64_t begin, int64_t end, const Check& check) {
    UprightSweep<F>(boxes_.subspan(begin, end - begin), &stays_[begin], threshold_)
        .run(limit_, check);
  }

  // Sweeps, on one thread, the boxes in the range that have stayed so far.
  void sweep_alone(int64_t begin, int64_t end) {
    KeptBoxes<F> kept(shapes_, boxes_, begin, end, threshold_);
    for (int64_t box = begin; box < end; ++box) {
      stays_[box] = stays_[box] && !kept.has_overlap(box);
      if (stays_[box]) kept.add(box);
    }
  }

  // Threads test a batch against the boxes kept before it. Only the tests within a batch are
  // serial.
  void sweep_together(int64_t begin, int64_t end, const Check& check) {
    KeptBoxes<F> kept(shapes_, boxes_, begin, end, threshold_);
    // On a busy machine, each batch would wait milliseconds for a thread that has no core. So
    // threads help only while such waits are a small part of the time, and not at all in a short
    // call.
    using Clock = std::chrono::steady_clock;
    const Clock::time_point started = Clock::now();
    Clock::duration waited = std::chrono::milliseconds(2);
    for (; begin < end && kept.size() < limit_; begin += kSharedBatch, check()) {
      const int64_t size = std::min(kSharedBatch, end - begin);
      const int64_t cost = std::min(kept.size(), 4 * kSearchCost);
      const bool is_shared = threads_for(size * cost) > 1 && 3 * waited < Clock::now() - started;
      if (is_shared) {
        const Clock::time_point forked = Clock::now();
        parallel_ranges(size, cost, [&](int64_t from, int64_t to) {
          const Clock::time_point woke = Clock::now();
          for (int64_t box = begin + from; box < begin + to; ++box)
            stays_[box] = !kept.has_overlap(box);
          if (from == 0) waited -= Clock::now() - woke;  // the caller's own share
        });
        waited += Clock::now() - forked;
        sweep_alone(begin, begin + size);
      }
      for (int64_t box = begin; box < begin + size; ++box) {
        if (!is_shared) stays_[box] = !kept.has_overlap(box);
        if (stays_[box]) kept.add(box);
      }
    }
  }

  std::span<const Bounds<F>> boxes_;
  const Shapes<F>& shapes_;
  F threshold_;
  int64_t limit_;
  bool is_upright_;
  std::vector<char> stays_;
};

// Fills `kept` from the rows `best`, which are in descending order of score. Returns the count.
template <class F>
int64_t suppress_ranked(std::span<const int64_t> best, std::span<int64_t> kept,
                        const Categories& categories, F threshold, const Shapes<F>& shapes,
                        const Check& check) {
  const RowsByCategory order(best, categories);
  check();
  const Scratch<Bounds<F>> bounds(best.size());
  shapes.arrange(order.rows(), bounds.get());
  GreedySweep<F> sweep({bounds.get(), best.size()}, shapes, threshold, kept.size());
  return order.pick(kept, sweep.run(order.starts(), check).data());
}

// Starts with only as many boxes as are likely to fill `kept`, and takes more until it is full.
template <class F>
int64_t suppress(const Array& kept, const Array& scores, const Array* categories, F threshold,
                 const Shapes<F>& shapes) {
  const int64_t total = scores.sizes[0], limit = kept.sizes[0];
  if (total == 0 || limit == 0) return 0;
  Interruptions interruptions;
  Categories category_of;
  if (categories)
    category_of = [&](int64_t row) {
      return categories->as<int64_t>()[row * categories->strides[0]];
    };
  for (int64_t count = 2 * std::min(limit, total) + 64;; count *= 8) {
    if (2 * count > total) count = total;
    const int64_t filled =
        suppress_ranked(best_rows(scores, count), {kept.as<int64_t>(), size_t(limit)}, category_of,
                        threshold, shapes, [&] { interruptions.check(); });
    if (filled == limit || count == total) return filled;
  }
}
