// sigmoid_focal_loss and its gradients, a block of logits at a time.

// Blocks have a fixed size, so the thread count cannot change a sum. Each lane of a block is one
// run (see long_sums.h).
template <class F>
constexpr int64_t kBlock = kRunLength * kLanes<F>;
constexpr double kCostOfLogit = 8;

// A block of an array as whole vectors of F. Only a conversion or the array's end needs a copy.
template <class F>
class Block {
 public:
  explicit Block(const Array& array) : array_(array) {}

  const F* read(int64_t first, int64_t count) {
    if (is_direct(count)) return array_.as<F>() + first;
    with_storage([&]<class T>() { convert(copy_, array_.as<T>() + first, count); });
    std::fill(copy_ + count, copy_ + ceil_div(count, N) * N, 0);
    return copy_;
  }

  // Returns the labels as one-hot rows. The background label gives a row of zeros.
  const F* read_labels(int64_t first, int64_t count, int64_t classes) {
    std::memset(copy_, 0, sizeof copy_);
    const int64_t* label = array_.as<int64_t>() + first / classes;
    for (int64_t start = -(first % classes); start < count; start += classes, ++label) {
      const uint64_t column = *label, place = start + column;
      if (column < uint64_t(classes) && place < uint64_t(count)) copy_[place] = 1;
    }
    return copy_;
  }

  const F* repeat_only_value() {
    std::fill_n(copy_, kBlock<F>, *read(0, 1));
    return copy_;
  }

  // `fill(values)` writes whole vectors.
  ALWAYS_INLINE void write(int64_t first, int64_t count, auto fill) {
    fill(is_direct(count) ? array_.as<F>() + first : copy_);
    if (is_direct(count)) return;
    with_storage([&]<class T>() { convert(array_.as<T>() + first, copy_, count); });
  }

 private:
  static constexpr int N = kLanes<F>;

  bool is_direct(int64_t count) const {
    return count % N == 0 && (array_.dtype == Dtype::kFloat32 || array_.dtype == Dtype::kFloat64);
  }

  void with_storage(auto body) const {
    with_float_type(array_.dtype, [&]<class T>() {
      if constexpr (std::is_same_v<Compute<T>, F>) body.template operator()<T>();
    });
  }

  template <class To, class From>
  static void convert(To* to, const From* from, int64_t count) {
    int64_t i = 0;
    for (; i + N <= count; i += N) store(to + i, load<N>(from + i));
    for (; i < count; ++i) store_one(to + i, load_one(from + i));
  }

  const Array& array_;
  alignas(64) F copy_[kBlock<F>];
};

// Computes the loss on one thread's share of the blocks. The formula uses a logit's magnitude and
// sign, so that no probability is computed as 1 - p, which would lose small probabilities.
template <class F>
class FocalBlocks {
 public:
  using V = Vec<F>;

  FocalBlocks(const FocalLoss& loss, int64_t begin, int64_t end)
      : loss_(loss),
        logits_(loss.inputs),
        targets_(loss.targets),
        next_(begin * kBlock<F>),
        end_(std::min(end * kBlock<F>, loss.inputs.numel())),
        negative_weight_(loss.negative_weight),
        positive_weight_(loss.positive_weight),
        gamma_(loss.gamma),
        power_of_minus_one_(std::pow(-1.0, loss.gamma)) {}

  // Computes the costly terms of the next block, or returns false at the end. Each term has its own
  // loop: one chain of dependent operations would be too long for a core to overlap several
  // vectors.
  bool advance() {
    first = next_, count = std::min(kBlock<F>, end_ - first), next_ += kBlock<F>;
    if (count <= 0) return false;
    logit_ = logits_.read(first, count);
    target_ = loss_.targets.dtype == Dtype::kInt64
                  ? targets_.read_labels(first, count, loss_.inputs.sizes.back())
                  : targets_.read(first, count);
    for_each_vector([&](int64_t v) ALWAYS_INLINE {
      prefetch_ahead(logit_, N, v * N);
      odds_[v] = exponential(-magnitude(logit(v)));
    });
    for_each_vector([&](int64_t v) ALWAYS_INLINE {
      prefetch_ahead(target_, N, v * N);
      // One division serves both 1 / (1 + odds) and odds / (2 + odds).
      const V one_more = odds_[v] + 1, two_more = odds_[v] + 2, inverse = 1 / (one_more * two_more);
      likely_[v] = inverse * two_more;
      log1p_[v] = odds_[v] * one_more * inverse;
    });
    for_each_vector([&](int64_t v) ALWAYS_INLINE { log1p_[v] = log_of_ratio(log1p_[v]); });
    if (gamma_ == 2) return true;
    for_each_vector([&](int64_t v)
                        ALWAYS_INLINE { focus_[v] = magnitude(nonzero(terms(v).miss)); });
    for_each_vector([&](int64_t v) ALWAYS_INLINE { focus_[v] = gamma_ * logarithm(focus_[v]); });
    for_each_vector([&](int64_t v) ALWAYS_INLINE {
      focus_[v] = focus_[v] > kLargestExponent<F> ? splat<V>(INFINITY) : exponential(focus_[v]);
    });
    return true;
  }

  ALWAYS_INLINE void for_each_vector(auto body) const {
    for (int64_t v = 0, end = ceil_div(count, N); v < end; ++v) body(v);
  }

  ALWAYS_INLINE V loss(int64_t v) const {
    const Terms t = terms(v);
    const V scale = t.weight * focus(v, t.miss), slope = scale * t.wrong;
    return multiply_add(slope, slope == 0 ? V{} : magnitude(logit(v)), scale * log1p_[v]);
  }

  ALWAYS_INLINE V by_logit(int64_t v) const {
    const Terms t = terms(v);
    const V by_entropy = focus(v, t.miss) * (t.wrong * t.likely - t.right * t.unlikely);
    const V by_miss = focus_slope(v, t.miss) * (t.likely * t.unlikely) * (t.wrong - t.right);
    const V by_size = t.weight * multiply_add(by_miss, t.entropy, by_entropy);
    return logit(v) > 0 ? by_size : -by_size;
  }

  ALWAYS_INLINE V by_target(int64_t v) const {
    const Terms t = terms(v);
    const V turned_weight = logit(v) > 0 ? -t.weight : t.weight;
    const V by_entropy = (positive_weight_ - negative_weight_) * focus(v, t.miss) +
                         turned_weight * focus_slope(v, t.miss) * (t.likely - t.unlikely);
    // Multiply by `size` only once: two such products could overflow where their sum does not.
    return (by_entropy * t.wrong + turned_weight * focus(v, t.miss)) * t.size +
           by_entropy * log1p_[v];
  }

  int64_t first = 0, count = 0;

 private:
  static constexpr int N = kLanes<F>;

  struct Terms {
    V size;              // |logit|, but finite
    V likely, unlikely;  // the probabilities of the predicted class and of the other
    V right, wrong;      // the target's shares of those two classes
    V weight, miss;      // alpha_t, and 1 - p_t
    V entropy;           // the cross-entropy
  };

  ALWAYS_INLINE V logit(int64_t v) const { return load_bits<V>(logit_ + v * N); }

  ALWAYS_INLINE Terms terms(int64_t v) const {
    const V positive = load_bits<V>(target_ + v * N), negative = 1 - positive;
    Terms t;
    t.size = smaller(splat<V>(std::numeric_limits<F>::max()), magnitude(logit(v)));
    t.likely = likely_[v];
    t.unlikely = odds_[v] * t.likely;
    t.right = logit(v) > 0 ? positive : negative;
    t.wrong = logit(v) > 0 ? negative : positive;
    t.weight = multiply_add(positive, splat<V>(positive_weight_), negative * negative_weight_);
    t.miss = multiply_add(t.wrong, t.likely, t.right * t.unlikely);
    t.entropy = multiply_add(t.wrong, t.size, log1p_[v]);
    return t;
  }

  ALWAYS_INLINE static V nonzero(V miss) {
    constexpr F kLeast = sizeof(F) == 4 ? 0x1p-63 : 0x1p-511;
    return magnitude(miss) < kLeast ? splat<V>(kLeast) : miss;
  }

  // Returns miss^gamma. Only a target outside [0, 1] makes `miss` negative.
  ALWAYS_INLINE V focus(int64_t v, V miss) const {
    if (gamma_ == 2) return miss * miss;
    return nonzero(miss) < 0 ? focus_[v] * power_of_minus_one_ : focus_[v];
  }

  ALWAYS_INLINE V focus_slope(int64_t v, V miss) const {
    return gamma_ == 2 ? miss + miss : gamma_ * focus(v, miss) / nonzero(miss);
  }

  const FocalLoss& loss_;
  Block<F> logits_, targets_;
  const F *logit_ = nullptr, *target_ = nullptr;
  int64_t next_, end_;
  const F negative_weight_, positive_weight_, gamma_, power_of_minus_one_;
  V odds_[kRunLength], likely_[kRunLength], log1p_[kRunLength], focus_[kRunLength];
};

template <class F>
double sum_of_block(F* values, int64_t count) {
  constexpr int N = kLanes<F>;
  std::fill(values + count, values + ceil_div(count, 2 * N) * 2 * N, 0);
  Vec<F> even{}, odd{};
  for (int64_t i = 0; i < count; i += 2 * N) {
    even += load_bits<Vec<F>>(values + i), odd += load_bits<Vec<F>>(values + i + N);
  }
  const Vec<F> lanes = even + odd;
  double sum = 0;
  UNROLL for (int lane = 0; lane < N; ++lane) sum += lanes[lane];
  return sum;
}

template <class F>
void focal_loss_in(const Array& out, const FocalLoss& loss, double divisor) {
  const int64_t blocks = ceil_div(loss.inputs.numel(), kBlock<F>);
  const bool is_summed = out.sizes.empty();
  std::vector<double> sums(is_summed ? blocks : 0);
  parallel_ranges(blocks, kBlock<F> * kCostOfLogit, [&](int64_t begin, int64_t end) {
    Block<F> result(out);
    for (FocalBlocks<F> block(loss, begin, end); block.advance();) {
      const auto fill = [&](F* losses) ALWAYS_INLINE {
        block.for_each_vector(
            [&](int64_t v) ALWAYS_INLINE { store_bits(losses + v * kLanes<F>, block.loss(v)); });
      };
      if (is_summed) {
        alignas(64) F losses[kBlock<F>];
        fill(losses);
        sums[block.first / kBlock<F>] = sum_of_block(losses, block.count);
      } else {
        result.write(block.first, block.count, fill);
      }
    }
  });
  if (!is_summed) return;
  double total = 0, run = 0;
  for (const double sum : sums) carry(total, run += sum);
  with_float_type(out.dtype,
                  [&]<class T>() { store_double(out.as<T>(), (total + run) / divisor); });
}

template <class F>
void focal_gradient_in(const Array& out, const Array& grad, const FocalLoss& loss,
                       bool of_targets) {
  const int64_t blocks = ceil_div(loss.inputs.numel(), kBlock<F>);
  parallel_ranges(blocks, kBlock<F> * kCostOfLogit, [&](int64_t begin, int64_t end) {
    Block<F> result(out), grads(grad);
    const F* const shared = grad.sizes.empty() ? grads.repeat_only_value() : nullptr;
    for (FocalBlocks<F> block(loss, begin, end); block.advance();) {
      const F* const scale = shared ? shared : grads.read(block.first, block.count);
      result.write(block.first, block.count, [&](F* slopes) ALWAYS_INLINE {
        block.for_each_vector([&](int64_t v) ALWAYS_INLINE {
          const int64_t i = v * kLanes<F>;
          prefetch_ahead(slopes, kLanes<F>, i);
          const Vec<F> slope = of_targets ? block.by_target(v) : block.by_logit(v);
          store_bits(slopes + i, slope * load_bits<Vec<F>>(scale + i));
        });
      });
    }
  });
}

void sigmoid_focal_loss(const Array& out, const FocalLoss& loss, double divisor) {
  (out.dtype == Dtype::kFloat64 ? focal_loss_in<double> : focal_loss_in<float>)(out, loss, divisor);
}

void sigmoid_focal_loss_backward(const Array& out, const Array& grad, const FocalLoss& loss,
                                 bool of_targets) {
  if (out.dtype == Dtype::kFloat64) return focal_gradient_in<double>(out, grad, loss, of_targets);
  focal_gradient_in<float>(out, grad, loss, of_targets);
}
