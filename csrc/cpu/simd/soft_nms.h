// soft_nms. Every rounding here is part of the operator's definition, because the last bit of a
// score can reorder boxes. So the code uses no fused multiply-add and no library exponential.

// A factor replaces each IoU, in place, with the multiplier for that box's score.
template <class F>
struct LinearFactor {
  F threshold;

  template <int Count>
  ALWAYS_INLINE void operator()(Vec<F> (&values)[Count]) const {
    UNROLL for (Vec<F>& iou : values) iou = 1 - (iou >= threshold ? iou : Vec<F>{});
  }
};

template <class F>
struct GaussianFactor {
  using V = Vec<F>;
  using Bits = decltype(V{} == V{});
  static constexpr int kDegree = sizeof(F) == 8 ? 13 : 7;
  static constexpr int kBias = std::numeric_limits<F>::max_exponent - 1;
  static constexpr int kFractionBits = std::numeric_limits<F>::digits - 1;

  // The Taylor coefficients of 2^x. This degree is accurate to the last bit for |x| up to 0.5.
  static constexpr auto kTaylor = [] {
    std::array<double, kDegree + 1> terms{1};
    for (int i = 1; i <= kDegree; ++i) terms[i] = terms[i - 1] * std::numbers::ln2 / i;
    return terms;
  }();

  F rate;  // the factor is 2^(rate * IoU^2)

  template <int Count>
  ALWAYS_INLINE void operator()(V (&values)[Count]) const {
    // Adding this constant rounds to an integer, which lands in the lowest bits.
    constexpr F kRounder = int64_t{3} << (kFractionBits - 1);
    V rest[Count], series[Count];
    UNROLL for (int i = 0; i < Count; ++i) {
      const V exponent = larger(values[i] * values[i] * rate, splat<V>(-kBias));  // 2^-kBias is 0
      const V rounded = exponent + kRounder;
      rest[i] = exponent - (rounded - kRounder);
      values[i] =
          (V)(((Bits)rounded - std::bit_cast<Lane<Bits>>(kRounder) + kBias) << kFractionBits);
      series[i] = splat<V>(kTaylor[kDegree]);
    }
    UNROLL for (int power = kDegree - 1; power >= 0; --power) {
      UNROLL for (int i = 0; i < Count; ++i) series[i] = series[i] * rest[i] + F(kTaylor[power]);
    }
    UNROLL for (int i = 0; i < Count; ++i) values[i] *= series[i];
  }
};

// A call's boxes, divided by their initial scores.
template <class F>
struct Candidates {
  std::vector<Bounds<F>> boxes;
  std::vector<F> scores;
  std::vector<int64_t> leaders;  // taken first, unchanged: NaN then infinity, or else the best
  std::vector<int64_t> others;   // the rest that reach min_score, with neighbours together

  Candidates(const Array& rows, const Array& values, F min_score)
      : boxes(rows.sizes[0]), scores(rows.sizes[0]) {
    const int64_t count = rows.sizes[0], step = rows.strides[1];
    for (int64_t i = 0; i < count; ++i) {
      const F* row = rows.as<F>() + i * rows.strides[0];
      const F x1 = row[0], y1 = row[step], x2 = row[2 * step], y2 = row[3 * step];
      const Bounds<F> box{{x1, y1, x2, y2}, (x2 - x1) * (y2 - y1)};
      boxes[i] = box.has_area() ? box : ScoreTree<F>::kNowhere;
      scores[i] = values.as<F>()[i * values.strides[0]];
      if (!(scores[i] < ScoreTree<F>::kInfinity)) leaders.push_back(i);
    }
    std::ranges::stable_partition(leaders, [&](int64_t i) { return std::isnan(scores[i]); });
    if (leaders.empty()) leaders.push_back(std::ranges::max_element(scores) - scores.begin());

    const auto takes_part = [&](int64_t i) {
      return scores[i] >= min_score && scores[i] < ScoreTree<F>::kInfinity && i != leaders[0];
    };
    const BoxBuckets<F> buckets(boxes, /*is_parted=*/count > 256);
    std::vector<int64_t> places(buckets.count() + 1);
    for (int64_t i = 0; i < count; ++i) places[buckets[i] + 1] += takes_part(i);
    std::partial_sum(places.begin(), places.end(), places.begin());
    others.resize(places.back());
    for (int64_t i = 0; i < count; ++i) {
      if (takes_part(i)) others[places[buckets[i]]++] = i;
    }
  }
};

template <class F, class Factor>
int64_t take_all(int64_t* taken, F* final_scores, const Candidates<F>& all, F min_score,
                 Factor factor) {
  ScoreTree<F> left(all.others, all.boxes, all.scores, min_score);
  Interruptions interruptions;
  int64_t count = 0;
  const auto record = [&](int64_t index, F score) {
    taken[count] = index, final_scores[count] = score;
    if (++count % 32 == 0) interruptions.check();
  };
  for (int64_t leader : all.leaders) {
    left.lower(all.boxes[leader], factor);
    record(leader, all.scores[leader]);
  }
  while (!left.empty()) {
    const auto best = left.take_best(factor);
    record(best.index, best.score);
  }
  return count;
}

template <class F>
int64_t soft_nms_in(int64_t* taken, F* final_scores, const Array& boxes, const Array& scores,
                    const Decay& decay) {
  const F min_score = decay.min_score;
  const Candidates<F> all(boxes, scores, min_score);
  const auto run = [&](auto factor) {
    return take_all(taken, final_scores, all, min_score, factor);
  };
  return decay.is_gaussian ? run(GaussianFactor<F>{F(-1 / std::numbers::ln2 / decay.sigma)})
                           : run(LinearFactor<F>{F(decay.iou_threshold)});
}

int64_t soft_nms(const Array& taken, const Array& final_scores, const Array& boxes,
                 const Array& scores, const Decay& decay) {
  if (boxes.sizes[0] == 0) return 0;
  if (boxes.dtype == Dtype::kFloat64)
    return soft_nms_in(taken.as<int64_t>(), final_scores.as<double>(), boxes, scores, decay);
  return soft_nms_in(taken.as<int64_t>(), final_scores.as<float>(), boxes, scores, decay);
}
