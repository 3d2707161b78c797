// Exponentials and logarithms of whole vectors, to a few units in the last place.

template <class F>
using BitsOf = Vec<std::conditional_t<sizeof(F) == 4, uint32_t, uint64_t>>;

template <class F>
constexpr int kFractionBits = std::numeric_limits<F>::digits - 1;

// Adding this constant rounds a small number to an integer, which lands in the sum's lowest bits.
template <class F>
constexpr F kRounder = F(3ull << (kFractionBits<F> - 1));

// ln 2 in two parts. The first has so few bits that its integer multiples are exact.
constexpr double kLn2 = 0.6931471805599453, kLn2High = 355.0 / 512;
constexpr double kLn2Low = -2.1219444005469058e-4;

template <class V>
ALWAYS_INLINE inline V magnitude(V x) {
  using Bits = BitsOf<Lane<V>>;
  return (V)((Bits)x & ~(Bits)splat<V>(-0.0));
}

// The sum of `coefficient(k) * x^k` for k below `Terms`.
template <int Terms, auto coefficient, int K = 0, class V>
ALWAYS_INLINE inline V polynomial(V x) {
  constexpr Lane<V> kCoefficient = coefficient(K);
  if constexpr (K + 1 == Terms) {
    return splat<V>(kCoefficient);
  } else {
    return multiply_add(polynomial<Terms, coefficient, K + 1>(x), x, splat<V>(kCoefficient));
  }
}

constexpr double exp_coefficient(int k) { return k ? exp_coefficient(k - 1) / k : 1; }
constexpr double log_coefficient(int k) { return 2.0 / (2 * k + 1); }

// `exponential` takes x up to this limit. It returns 0 near or below the least normal number.
template <class F>
constexpr F kLargestExponent = (std::numeric_limits<F>::max_exponent - 1) * kLn2;

template <class V>
ALWAYS_INLINE inline V exponential(V x) {
  using F = Lane<V>;
  // At this lower limit, `power` below is exactly 0.
  x = larger(splat<V>(-kLargestExponent<F>), x);
  const V shifted = multiply_add(x, splat<V>(1 / kLn2), splat<V>(kRounder<F>));
  const V doublings = shifted - kRounder<F>;
  V rest = multiply_add(doublings, splat<V>(-kLn2High), x);
  rest = multiply_add(doublings, splat<V>(-kLn2Low), rest);
  const V power = (V)(((BitsOf<F>)shifted << kFractionBits<F>)+(BitsOf<F>)splat<V>(1));
  return polynomial<sizeof(F) == 4 ? 7 : 14, exp_coefficient>(rest) * power;
}

// log((1 + z) / (1 - z)), for z within 1/3 of 0.
template <class V>
ALWAYS_INLINE inline V log_of_ratio(V z) {
  return polynomial<sizeof(Lane<V>) == 4 ? 7 : 16, log_coefficient>(z * z) * z;
}

// x must be positive, normal and finite.
template <class V>
ALWAYS_INLINE inline V logarithm(V x) {
  using F = Lane<V>;
  using Bits = BitsOf<F>;
  // x = fraction * 2^doublings, with a fraction from 0.75 to 1.5.
  const Bits one = (Bits)splat<V>(1);
  const Bits biased = ((Bits)x + (one - (Bits)splat<V>(0.75))) >> kFractionBits<F>;
  const V fraction = (V)((Bits)x - (biased << kFractionBits<F>)+one);
  const V doublings =
      (V)(biased - (one >> kFractionBits<F>)+(Bits)splat<V>(kRounder<F>)) - kRounder<F>;
  return multiply_add(doublings, splat<V>(kLn2), log_of_ratio((fraction - 1) / (fraction + 1)));
}
