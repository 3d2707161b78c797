// Greedy non-maximum suppression: by falling score, a box stays unless a kept box overlaps it.

template <class F>
struct Rectangle {
  F x1, y1, x2, y2, area;
};

// The boxes kept so far, one to a lane.
template <class F>
class KeptBoxes {
 public:
  KeptBoxes(int64_t capacity, double threshold)
      : vectors_(ceil_div(capacity, N)), threshold_(threshold) {
    // Rounded down, so that comparing in F equals comparing with the double itself.
    if (threshold_ > threshold)
      threshold_ = std::nextafter(threshold_, -std::numeric_limits<F>::infinity());
  }

  int64_t size() const { return size_; }

  void add(const Rectangle<F>& box) {
    Rectangle<V>& slot = vectors_[size_ / N];
    const int lane = size_++ % N;
    if (lane == 0) slot = {V{}, V{}, V{}, V{}, splat<V>(NAN)};  // a NaN area overlaps nothing
    slot.x1[lane] = box.x1, slot.y1[lane] = box.y1, slot.x2[lane] = box.x2, slot.y2[lane] = box.y2;
    slot.area[lane] = box.area;
  }

  // Whether any box from the `first` kept on overlaps this one too much.
  bool suppress(const Rectangle<F>& box, int64_t first) const {
    const V x1 = splat<V>(box.x1), y1 = splat<V>(box.y1), x2 = splat<V>(box.x2),
            y2 = splat<V>(box.y2);
    // IoU > t needs shared > (a + b) * t / (1 + t), which clears most pairs without a division.
    const F least_share = F(0.99) * threshold_ / (1 + threshold_);
    for (int64_t v = first / N; v * N < size_; ++v) {
      const Rectangle<V>& kept = vectors_[v];
      const V width = larger(smaller(x2, kept.x2) - larger(x1, kept.x1), V{});
      const V height = larger(smaller(y2, kept.y2) - larger(y1, kept.y1), V{});
      const V shared = width * height, areas = kept.area + box.area;
      if (threshold_ >= 0 && !any(shared >= areas * least_share)) continue;
      if (any(shared / (areas - shared) > threshold_)) return true;
    }
    return false;
  }

 private:
  using V = Vec<F>;
  static constexpr int N = kLanes<F>;

  Scratch<Rectangle<V>> vectors_;
  F threshold_;
  int64_t size_ = 0;
};

struct Candidate {
  uint64_t rank;  // rises as the score falls
  int64_t index, category;
  bool kept;

  bool operator<(const Candidate& other) const {
    return rank != other.rank ? rank < other.rank : index < other.index;
  }
};

// NaN comes first, as in torch.sort, and the two zeros are equal.
inline uint64_t rank_of(double score) {
  if (std::isnan(score)) return 0;
  const auto bits = std::bit_cast<uint64_t>(score + 0.0);
  return score < 0 ? bits : ~bits ^ 1ull << 63;
}

// Marks the boxes to keep among candidates of one category, until there are `limit` of them.
template <class F>
void suppress_overlaps(std::span<Candidate> candidates, const Array& boxes, double threshold,
                       int64_t limit, bool threaded) {
  const auto rectangle = [&](const Candidate& candidate) {
    const auto at = [&](int column) {
      return boxes.as<F>()[candidate.index * boxes.strides[0] + column * boxes.strides[1]];
    };
    return Rectangle<F>{at(0), at(1), at(2), at(3), (at(2) - at(0)) * (at(3) - at(1))};
  };

  // A batch meets the boxes kept before it in parallel; only the order within it is serial.
  constexpr size_t kBatch = 256;
  KeptBoxes<F> kept(std::min<size_t>(candidates.size(), limit + kBatch), threshold);
  size_t sorted = 0;
  for (size_t first = 0; first < candidates.size() && kept.size() < limit; first += kBatch) {
    if (first == sorted) {  // only as far as the limit is likely to reach
      sorted = std::min<size_t>(candidates.size(), ceil_div(4 * first + 2 * limit, kBatch) * kBatch);
      std::nth_element(candidates.begin() + first, candidates.begin() + sorted, candidates.end());
      std::sort(candidates.begin() + first, candidates.begin() + sorted);
    }
    const auto batch = candidates.subspan(first, std::min(kBatch, candidates.size() - first));
    const int64_t earlier = kept.size();
    parallel_ranges(batch.size(), threaded ? earlier / 4.0 : 0, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) batch[i].kept = !kept.suppress(rectangle(batch[i]), 0);
    });
    for (Candidate& candidate : batch) {
      candidate.kept = candidate.kept && !kept.suppress(rectangle(candidate), earlier);
      if (candidate.kept) kept.add(rectangle(candidate));
    }
  }
}

int64_t nms(const Array& kept, const Array& boxes, const Array& scores, const Array* categories,
            double threshold) {
  std::vector<Candidate> candidates(boxes.sizes[0]);
  with_float_type(scores.dtype, [&]<class T>() {
    for (int64_t i = 0; i < boxes.sizes[0]; ++i) {
      const int64_t category =
          categories ? categories->as<int64_t>()[i * categories->strides[0]] : 0;
      candidates[i] = {rank_of(load_one(scores.as<T>() + i * scores.strides[0])), i, category,
                       false};
    }
  });

  const auto by_category = [](const Candidate& a, const Candidate& b) {
    return a.category < b.category;
  };
  if (categories) std::sort(candidates.begin(), candidates.end(), by_category);
  std::vector<std::span<Candidate>> groups;
  double pairs = 0, most_pairs = 0;
  for (auto begin = candidates.begin(); begin != candidates.end(); begin += groups.back().size()) {
    groups.emplace_back(begin, std::upper_bound(begin, candidates.end(), *begin, by_category));
    const double size = groups.back().size();
    pairs += size * size;
    most_pairs = std::max(most_pairs, size * size);
  }

  // Threads take a category each, unless one category is most of the work.
  const bool within_groups = 2 * most_pairs > pairs;
  const int64_t threads = within_groups ? 1 : threads_for(pairs / 8 + 32.0 * candidates.size());
  const auto suppress =
      boxes.dtype == Dtype::kFloat64 ? suppress_overlaps<double> : suppress_overlaps<float>;
  parallel_workers(groups.size(), threads, [&](TaskQueue& queue) {
    for (int64_t group; queue.take(group);)
      suppress(groups[group], boxes, threshold, kept.sizes[0], within_groups);
  });

  std::erase_if(candidates, [](const Candidate& candidate) { return !candidate.kept; });
  if (groups.size() > 1) std::sort(candidates.begin(), candidates.end());
  const int64_t count = std::min<int64_t>(candidates.size(), kept.sizes[0]);
  for (int64_t i = 0; i < count; ++i) kept.as<int64_t>()[i] = candidates[i].index;
  return count;
}
