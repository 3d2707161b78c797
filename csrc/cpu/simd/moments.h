// The mean and the squared deviations of some values, in float64 whatever the input.
//
// Both come from two sums: of the values' distances from a shift, and of their squares. When the
// shift is one of the values, constant data gives exactly 0 and cancellation loses at most
// log2(count) of the 53 bits. float64 input has no bits to spare, so it is summed a second time,
// shifted by the mean of the first.

template <class T>
constexpr bool kHasSpareBits = sizeof(T) < sizeof(double);

struct NoShift {
  operator double() const { return 0; }
};

struct Sums {
  Vec<double> plain{}, squared{};

  ALWAYS_INLINE void add(Vec<double> values, auto shift) {
    const Vec<double> distance = values - shift;
    plain += distance;
    squared += distance * distance;
  }

  // The square of a float32 is exact in float64, so fusing does not change the result.
  ALWAYS_INLINE void add(Vec<double> values, NoShift) {
    plain += values;
    squared = multiply_add(values, values, squared);
  }
};

// Sums with no shift take half the operations. They are used if cancellation cost at most 12 bits.
ALWAYS_INLINE inline auto needs_no_shift(auto squares_about_mean, auto squares_about_zero) {
  return squares_about_zero <= 4096 * squares_about_mean;
}

struct Moments {
  double shift, offset;  // their sum is the mean, with more digits than one double holds
  double squares;        // about the mean
  double count;

  ALWAYS_INLINE static Moments from_sums(double shift, double sum, double squares, double count) {
    const double offset = sum / count;
    return {shift, offset, squares - sum * offset, count};
  }

  double mean() const { return shift + offset; }

  // What `mean` rounds away, by Knuth's two-sum.
  double rest() const {
    const double added = mean() - shift;
    return (shift - (mean() - added)) + (offset - added);
  }

  // Merges the parts pairwise, by the formula of Chan, Golub and LeVeque.
  static Moments merged(const Moments* parts, int64_t count) {
    if (count == 1) return *parts;
    const Moments a = merged(parts, count / 2), b = merged(parts + count / 2, count - count / 2);
    const double gap = (b.shift - a.shift) + (b.offset - a.offset);
    const double share = b.count / (a.count + b.count);
    return {a.shift, a.offset + gap * share, a.squares + b.squares + gap * gap * share * a.count,
            a.count + b.count};
  }
};
