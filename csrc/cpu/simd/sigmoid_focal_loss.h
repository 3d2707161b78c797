// sigmoid_focal_loss and its gradients, a block of logits at a time.

// Blocks are fixed, so no thread count changes a sum, and each lane of one is a short run.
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

  // Labels as one-hot rows. One that is no class marks nothing.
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

// The formula, in terms of the logit's size and of the side that it takes. No probability is then
// a difference from 1, which would lose the small ones.
template <class F>
class FocalFormula {
 public:
  using V = Vec<F>;

  explicit FocalFormula(const FocalLoss& loss)
      : negative_weight_(loss.negative_weight),
        positive_weight_(loss.positive_weight),
        gamma_(loss.gamma),
        power_of_minus_one_(std::pow(-1.0, loss.gamma)) {}

  ALWAYS_INLINE V loss(V logit, V target) const {
    const Terms t = terms(logit, target);
    const V scale = t.weight * t.focus, slope = scale * t.wrong;
    return multiply_add(slope, slope == 0 ? V{} : t.size, scale * t.log1p);  // size may be inf
  }

  ALWAYS_INLINE V by_logit(V logit, V target) const {
    const Terms t = terms(logit, target);
    const V by_entropy = t.focus * (t.wrong * t.likely - t.right * t.unlikely);
    const V by_miss = t.focus_slope * (t.likely * t.unlikely) * (t.wrong - t.right);
    const V by_size = t.weight * multiply_add(by_miss, entropy(t), by_entropy);
    return logit > 0 ? by_size : -by_size;
  }

  ALWAYS_INLINE V by_target(V logit, V target) const {
    const Terms t = terms(logit, target);
    const V by_wrong = t.weight * (t.focus_slope * (t.likely - t.unlikely) * entropy(t) +
                                   t.focus * finite_size(t));
    return (positive_weight_ - negative_weight_) * t.focus * entropy(t) +
           (logit > 0 ? -by_wrong : by_wrong);
  }

 private:
  struct Terms {
    V size, log1p;         // |logit|, and softplus(-size)
    V likely, unlikely;    // the probabilities of the logit's side and of the other
    V right, wrong;        // the target's shares on those sides
    V weight;              // alpha_t
    V focus, focus_slope;  // (1 - p_t)^gamma, and its slope by 1 - p_t
  };

  ALWAYS_INLINE static V finite_size(const Terms& t) {
    return smaller(splat<V>(std::numeric_limits<F>::max()), t.size);
  }

  ALWAYS_INLINE static V entropy(const Terms& t) {
    return multiply_add(t.wrong, finite_size(t), t.log1p);
  }

  ALWAYS_INLINE Terms terms(V logit, V target) const {
    Terms t;
    t.size = magnitude(logit);
    // One division serves both 1 / (1 + odds) and odds / (2 + odds).
    const V odds = exponential(-t.size), one_more = odds + 1, two_more = odds + 2;
    const V inverse = 1 / (one_more * two_more);
    t.likely = inverse * two_more;
    t.unlikely = odds * t.likely;
    t.log1p = log_of_ratio(odds * one_more * inverse);
    const V negative = 1 - target;
    t.right = logit > 0 ? target : negative;
    t.wrong = logit > 0 ? negative : target;
    t.weight = multiply_add(target, splat<V>(positive_weight_), negative * negative_weight_);
    V miss = multiply_add(t.wrong, t.likely, t.right * t.unlikely);
    if (gamma_ == 2) {
      t.focus = miss * miss;
      t.focus_slope = miss + miss;
      return t;
    }
    constexpr F kLeastMiss = sizeof(F) == 4 ? 0x1p-63 : 0x1p-511;
    miss = magnitude(miss) < kLeastMiss ? splat<V>(kLeastMiss) : miss;
    const V exponent = gamma_ * logarithm(magnitude(miss));
    const V power = exponent > kLargestExponent<F> ? splat<V>(INFINITY) : exponential(exponent);
    t.focus = miss < 0 ? power * power_of_minus_one_ : power;  // for targets past 0 and 1
    t.focus_slope = gamma_ * t.focus / miss;
    return t;
  }

  F negative_weight_, positive_weight_, gamma_, power_of_minus_one_;
};

// One thread's share of the blocks.
template <class F>
class FocalBlocks {
 public:
  FocalBlocks(const FocalLoss& loss, int64_t begin, int64_t end)
      : loss_(loss),
        logits_(loss.inputs),
        targets_(loss.targets),
        next_(begin * kBlock<F>),
        end_(std::min(end * kBlock<F>, loss.inputs.numel())) {}

  bool advance() {
    first = next_, count = std::min(kBlock<F>, end_ - first), next_ += kBlock<F>;
    if (count <= 0) return false;
    logit_ = logits_.read(first, count);
    target_ = loss_.targets.dtype == Dtype::kInt64
                  ? targets_.read_labels(first, count, loss_.inputs.sizes.back())
                  : targets_.read(first, count);
    return true;
  }

  // Calls `body(i, logits, targets)` for each vector of the block.
  ALWAYS_INLINE void for_each_vector(auto body) const {
    const F *const logit = logit_, *const target = target_;
    for (int64_t i = 0, end = count; i < end; i += kLanes<F>) {
      prefetch_ahead(logit, kLanes<F>, i);
      prefetch_ahead(target, kLanes<F>, i);
      body(i, load_bits<Vec<F>>(logit + i), load_bits<Vec<F>>(target + i));
    }
  }

  int64_t first = 0, count = 0;

 private:
  const FocalLoss& loss_;
  Block<F> logits_, targets_;
  const F *logit_ = nullptr, *target_ = nullptr;
  int64_t next_, end_;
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
    const FocalFormula<F> formula(loss);
    Block<F> result(out);
    for (FocalBlocks<F> block(loss, begin, end); block.advance();) {
      const auto fill = [&](F* losses) ALWAYS_INLINE {
        block.for_each_vector([&](int64_t i, Vec<F> logit, Vec<F> target) ALWAYS_INLINE {
          store_bits(losses + i, formula.loss(logit, target));
        });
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
    const FocalFormula<F> formula(loss);
    Block<F> result(out), grads(grad);
    const F* const shared = grad.sizes.empty() ? grads.repeat_only_value() : nullptr;
    for (FocalBlocks<F> block(loss, begin, end); block.advance();) {
      const F* const scale = shared ? shared : grads.read(block.first, block.count);
      result.write(block.first, block.count, [&](F* slopes) ALWAYS_INLINE {
        block.for_each_vector([&](int64_t i, Vec<F> logit, Vec<F> target) ALWAYS_INLINE {
          prefetch_ahead(slopes, kLanes<F>, i);
          const Vec<F> slope =
              of_targets ? formula.by_target(logit, target) : formula.by_logit(logit, target);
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
