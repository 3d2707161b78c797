// The gradient of var_mean: 2 * grad_variance * (x - mean) / divisor + grad_mean / count.
//
// The forward's mean is rounded, and x - mean would magnify that error. So a first pass finds each
// mean again, as the sum of two numbers.

template <class T>
class MomentGradient {
 public:
  MomentGradient(const Array& grad_variance, const Array* grad_mean)
      : grad_variance_(grad_variance.as<T>()),
        grad_mean_(grad_mean ? grad_mean->as<T>() : nullptr),
        center_(grad_variance.numel()),
        rest_(grad_variance.numel()) {}

  void run(const Array& out, const Array& input, std::span<const int64_t> dims, double correction) {
    Slices<T> slices({.center = center_.get(), .rest = rest_.get()}, input, dims, correction);
    reduce(slices);
    per_degree_ = slices.divisor > 0 ? 2 / slices.divisor : INFINITY;
    per_element_ = 1.0 / slices.reduced.count();

    Nest nest;
    int64_t slice_stride = 1;
    for (int64_t dim = std::ssize(input.sizes) - 1; dim >= 0; --dim) {
      const bool is_kept = std::ranges::find(dims, dim) == dims.end();
      nest.add(input.sizes[dim], {out.strides[dim], input.strides[dim], is_kept * slice_stride});
      if (is_kept) slice_stride *= input.sizes[dim];
    }
    nest.simplify();
    // Rows shorter than a vector are walked by columns, a few rows at a time.
    const Nest::Loop row = nest.inner().size < N ? nest.take_inner() : Nest::Loop{1, {}};
    const int64_t longest = row.size > 1 ? 256 : nest.count();
    parallel_ranges(nest.count(), row.size, [&](int64_t begin, int64_t end) {
      for (Nest::Cursor at(nest, begin); begin < end;) {
        const int64_t count = std::min({longest, end - begin, at.left_in_run()});
        for (int64_t column = 0; column < row.size; ++column) {
          const auto start = [&](int n) { return at.offset(n) + column * row.strides[n]; };
          fill_run(out.as<T>() + start(0), input.as<T>() + start(1), start(2), count,
                   nest.inner().strides);
        }
        at.advance(count);
        begin += count;
      }
    });
  }

 private:
  using Nest = LoopNest<3>;  // over out, the input and the slices
  using Real = Compute<T>;
  static constexpr int N = kLanes<Real>;

  // Returns the gradient as a function of x. `read(array)` gives one slice's entry, or N slices'.
  ALWAYS_INLINE auto gradient_in(auto read) const {
    const auto center = read(center_.get()), rest = read(rest_.get());
    const auto slope = read(grad_variance_) * per_degree_;
    const auto offset = grad_mean_ ? read(grad_mean_) * per_element_ : decltype(slope){};
    return [=](auto x) ALWAYS_INLINE { return (x - center - rest) * slope + offset; };
  }

  ALWAYS_INLINE void fill_run(T* out, const T* input, int64_t slice, int64_t count,
                              Nest::Offsets strides) const {
    const auto fill = [&](auto gradient_of_vector, auto gradient_of_one) ALWAYS_INLINE {
      int64_t i = 0;
      for (; strides[0] == 1 && strides[1] == 1 && i + N <= count; i += N) {
        store(out + i, gradient_of_vector(i)(load<N>(input + i)));
      }
      for (; i < count; ++i) {
        store_one(out + i * strides[0], gradient_of_one(i)(load_one(input + i * strides[1])));
      }
    };
    const auto of_one = [&](int64_t i) ALWAYS_INLINE {
      const int64_t at = slice + i * strides[2];
      return gradient_in([=](auto* array) ALWAYS_INLINE { return load_one(array + at); });
    };
    if (strides[2] == 0) {
      const auto same = [gradient = of_one(0)](int64_t) ALWAYS_INLINE { return gradient; };
      return fill(same, same);
    }
    const auto of_vector = [&](int64_t i) ALWAYS_INLINE {
      const auto offset = [&](int lane) ALWAYS_INLINE { return (i + lane) * strides[2]; };
      return gradient_in([&](auto* array) ALWAYS_INLINE {
        return strides[2] == 1 ? load<N>(array + slice + i) : gather<N>(array + slice, offset);
      });
    };
    fill(of_vector, of_one);
  }

  const T* const grad_variance_;
  const T* const grad_mean_;
  const Scratch<Real> center_, rest_;
  Real per_degree_, per_element_;
};

void var_mean_backward(const Array& out, const Array& input, const Array& grad_variance,
                       const Array* grad_mean, std::span<const int64_t> dims, double correction) {
  if (input.numel() == 0) return;
  with_float_type(input.dtype, [&]<class T>() {
    MomentGradient<T>(grad_variance, grad_mean).run(out, input, dims, correction);
  });
}
