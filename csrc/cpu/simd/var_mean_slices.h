// The slices that var_mean reduces: where each lies, and how its moments become its results.
// A slice is cut into parts of a fixed length, so the thread count cannot change a result.

struct Slice {
  int64_t input, output;  // offsets
};

// Where the moments go: to var_mean's results, or to the arrays that its backward reads.
template <class T>
struct Destination {
  T *variance = nullptr, *mean = nullptr;
  Compute<T>* center = nullptr;  // the rounded mean
  Compute<T>* rest = nullptr;    // what the rounding took from it
};

template <class T>
class Slices {
 public:
  const T* const input;
  LoopNest<2> kept;  // over the input and the outputs
  LoopNest<1> reduced;
  double divisor;
  int64_t parts = 1;  // in each slice

  Slices(Destination<T> to, const Array& array, std::span<const int64_t> dims, double correction)
      : input(array.as<T>()), to_(to) {
    int64_t out_stride = 1;
    for (int64_t dim = std::ssize(array.sizes) - 1; dim >= 0; --dim) {
      if (std::find(dims.begin(), dims.end(), dim) != dims.end()) {
        reduced.add(array.sizes[dim], {array.strides[dim]});
      } else {
        kept.add(array.sizes[dim], {array.strides[dim], out_stride});
        out_stride *= array.sizes[dim];
      }
    }
    kept.simplify();
    reduced.simplify();
    divisor = std::max(reduced.count() - correction, 0.0);
  }

  // `sum_parts()` must deliver every part of every slice.
  void reduce_in_parts(int64_t part_length, auto sum_parts) {
    parts = ceil_div(reduced.count(), part_length);
    if (parts == 1) return sum_parts();
    partial_.emplace(kept.count() * parts);
    sum_parts();
    parallel_ranges(kept.count(), 16.0 * parts, [&](int64_t begin, int64_t end) {
      for (LoopNest<2>::Cursor at(kept, begin); begin < end; ++begin, at.advance(1)) {
        const Slice slice{at.offset(0), at.offset(1)};
        finish(slice, Moments::merged(parts_of(slice), parts));
      }
    });
  }

  ALWAYS_INLINE void deliver(Slice slice, int64_t part, const Moments& moments) {
    if (parts == 1) return finish(slice, moments);
    (*partial_)[slice.output * parts + part] = moments;
  }

  ALWAYS_INLINE void write(Slice slice, double variance, double mean, double rest = 0) {
    if (to_.center) {
      const double center = to_.center[slice.output] = mean;
      to_.rest[slice.output] = (mean - center) + rest;  // NaN if the mean is not finite
      return;
    }
    store_double(to_.variance + slice.output, variance);
    store_double(to_.mean + slice.output, mean);
  }

 private:
  const Moments* parts_of(Slice slice) const { return &(*partial_)[slice.output * parts]; }

  ALWAYS_INLINE void finish(Slice slice, const Moments& moments) {
    if (!std::isfinite(moments.squares)) return finish_extreme(slice, moments);
    write(slice, std::max(moments.squares, 0.0) / divisor, moments.mean(), moments.rest());
  }

  // Handles a slice with NaN, an infinity, or float64 values so far apart that a square overflowed.
  __attribute__((noinline)) void finish_extreme(Slice slice, Moments whole) {
    if constexpr (kHasSpareBits<T>) {
      // Nothing overflowed. So the parts' means add up to the right infinity or NaN, unless a shift
      // was itself infinite.
      double mean = 0;
      bool is_known = true;
      for (const Moments& part : std::span(parts == 1 ? &whole : parts_of(slice), parts))
        mean += part.mean(), is_known &= !std::isinf(part.shift);
      if (is_known) return write(slice, NAN, mean);
    }
    constexpr double kShrink = 0x1p-600;
    const auto total = [&](auto term) {
      double sum = 0, lost = 0;  // Knuth's two-sum keeps what each addition rounds away
      LoopNest<1>::Cursor at(reduced, 0);
      for (int64_t i = 0; i < reduced.count() && !std::isnan(sum); ++i, at.advance(1)) {
        const double value = term(load_one(input + slice.input + at.offset(0)) * kShrink);
        const double next = sum + value, added = next - sum;
        lost += (sum - (next - added)) + (value - added);
        sum = next;
      }
      return std::isfinite(sum) ? sum + lost : sum;
    };
    const double count = reduced.count(), shift = total([](double x) { return x; }) / count;
    if (!std::isfinite(shift)) return write(slice, NAN, shift);
    const auto moments =
        Moments::from_sums(shift, total([&](double x) { return x - shift; }),
                           total([&](double x) { return (x - shift) * (x - shift); }), count);
    write(slice, std::max(moments.squares, 0.0) / divisor / kShrink / kShrink,
          moments.mean() / kShrink, moments.rest() / kShrink);
  }

  const Destination<T> to_;
  std::optional<Scratch<Moments>> partial_;
};
