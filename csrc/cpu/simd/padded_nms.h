// Non-maximum suppression for a batch, with padded results. It sorts, and reads the boxes of, only
// as many of an image's best candidates as the result needs.

template <class F>
class ImageDetector {
 public:
  ImageDetector(const Candidates& batch, int64_t image)
      : batch_(batch),
        image_(image),
        scores_{element(batch.scores, image * batch.scores.strides[0]),
                batch.scores.dtype,
                batch.scores.sizes[1],
                batch.scores.sizes[2],
                batch.scores.strides[1],
                batch.scores.strides[2]} {}

  void fill(const PaddedResults& results, const Check& check) const {
    const int64_t limit = results.indices.sizes[1];
    const std::span<int64_t> indices(results.indices.as<int64_t>() + image_ * limit, limit);
    const int64_t count = keep(indices, check);
    results.counts.as<int64_t>()[image_] = count;
    std::fill(indices.begin() + count, indices.end(), -1);
    if (results.details) describe(indices.first(count), limit, *results.details);
  }

 private:
  static constexpr int64_t kShortList = 32 * kLanes<F>;

  static int64_t item_size(Dtype dtype) {
    return dtype == Dtype::kFloat64 ? 8 : dtype == Dtype::kFloat32 ? 4 : 2;
  }

  static char* element(const Array& floats, int64_t offset) {
    return floats.data ? floats.as<char>() + offset * item_size(floats.dtype) : nullptr;
  }

  const F* box(int64_t pair) const {
    const auto strides = batch_.boxes.strides;
    return batch_.boxes.as<F>() + image_ * strides[0] + pair / scores_.classes * strides[1] +
           pair % scores_.classes * strides[2];
  }

  int64_t category(int64_t pair) const {
    const Array* given = batch_.categories;
    if (!given) return pair % scores_.classes;
    return given->as<int64_t>()[image_ * given->strides[0] + pair * given->strides[1]];
  }

  // Starts with only as many candidates as are likely to fill `kept`, and takes more until it is
  // full. Later candidates cannot change the outcome for earlier ones.
  int64_t keep(std::span<int64_t> kept, const Check& check) const {
    const int64_t most = std::min(batch_.max_candidates, scores_.size()), limit = kept.size();
    if (most <= 0 || limit == 0) return 0;
    const F threshold = rounded_down<F>(batch_.iou_threshold);
    BestScores scores(scores_, batch_.score_threshold, batch_.max_class_candidates);
    std::vector<Keyed> best;

    KeptLists<F> lists(threshold);
    std::vector<typename KeptLists<F>::List> of_class(scores_.classes);
    std::unordered_map<int64_t, typename KeptLists<F>::List> of_category;
    bool are_lists_short = threshold >= 0;
    int64_t next = 0, filled = 0;
    for (int64_t wanted = 2 * limit + 64;; wanted = 4 * std::ssize(best) + wanted / 2) {
      scores.append_to(best, std::min(wanted, 2 * most + 64));
      best.resize(std::min(std::ssize(best), most));
      for (; are_lists_short && next < std::ssize(best) && filled < limit; ++next) {
        const int64_t pair = best[next].index;
        if (next + 8 < std::ssize(best)) __builtin_prefetch(box(best[next + 8].index));
        auto& list = batch_.categories ? of_category[category(pair)] : of_class[category(pair)];
        if (lists.offer(upright_bounds(box(pair), batch_.boxes.strides[3]), list))
          kept[filled++] = pair;
        // If the limit is near kShortList, finishing with lists is cheaper than restarting with
        // trees.
        are_lists_short = list.size < (limit <= 2 * kShortList ? limit + 1 : kShortList);
        if (next % 4096 == 4095) check();
      }
      if (!are_lists_short) filled = keep_by_trees(best, kept, threshold, check);
      if (filled == limit || std::ssize(best) == most || scores.is_exhausted()) return filled;
    }
  }

  int64_t keep_by_trees(std::span<const Keyed> best, std::span<int64_t> kept, F threshold,
                        const Check& check) const {
    const UprightShapes<F> shapes([&](int64_t pair) { return box(pair); }, batch_.boxes.strides[3],
                                  threshold);
    std::vector<int64_t> pairs(best.size());
    for (size_t i = 0; i < best.size(); ++i) pairs[i] = best[i].index;
    return suppress_ranked<F>(
        pairs, kept, [&](int64_t pair) { return category(pair); }, threshold, shapes, check);
  }

  // Splits each pair in `indices` into its row and its label, copies its box and score, and pads
  // the details to `limit`.
  void describe(std::span<int64_t> indices, int64_t limit,
                const PaddedResults::Details& details) const {
    const int64_t size = item_size(scores_.dtype), padding = limit - indices.size();
    F* corners = details.boxes.as<F>() + 4 * image_ * limit;
    char* score = element(details.scores, image_ * limit);
    int64_t* label = details.labels.as<int64_t>() + image_ * limit;
    for (int64_t& index : indices) {
      const int64_t pair = index;
      const F* source = box(pair);
      const char* value = static_cast<const char*>(scores_.data) + scores_.offset(pair) * size;
      const int64_t row = pair / scores_.classes, column = pair % scores_.classes;
      *label++ = column, index = row;
      for (int i = 0; i < 4; ++i) *corners++ = source[i * batch_.boxes.strides[3]];
      score = std::copy_n(value, size, score);
    }
    std::fill_n(corners, 4 * padding, F{0});
    std::fill_n(score, size * padding, 0);
    std::fill_n(label, padding, -1);
  }

  const Candidates& batch_;
  int64_t image_;
  ScoreTable scores_;
};

void padded_nms(const PaddedResults& results, const Candidates& batch) {
  const auto fill = [&](int64_t image, const Check& check) {
    if (batch.boxes.dtype == Dtype::kFloat64)
      return ImageDetector<double>(batch, image).fill(results, check);
    ImageDetector<float>(batch, image).fill(results, check);
  };
  const int64_t images = batch.scores.sizes[0];
  const double rows = batch.scores.sizes[1], pairs = rows * batch.scores.sizes[2];
  const double limit = std::min<double>(results.indices.sizes[1], pairs);
  // Only this thread can notice Ctrl-C. So threads take whole images in waves, each short even in
  // the worst case. An image that is too large for a wave gets all threads to itself.
  constexpr double kWorkOfAWave = 0x1p29;
  const double most_work = pairs * (32 + std::min(limit, rows)) + 1;
  const int64_t wave = kWorkOfAWave / most_work * thread_count();
  Interruptions interruptions;
  for (int64_t first = 0; first < images; interruptions.check()) {
    const int64_t count = std::min(wave, images - first);
    if (count < 2) {
      fill(first++, [&] { interruptions.check(); });
      continue;
    }
    parallel_workers(count, threads_for(count * (pairs / 4 + 256 * limit)), [&](TaskQueue& queue) {
      for (int64_t i; queue.take(i);) fill(first + i, [] {});
    });
    first += count;
  }
}
