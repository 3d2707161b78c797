// Loads and stores that convert between a storage type and its Compute type.
// Intrinsics are used where GCC would split a generic conversion into two halves.

template <class T>
using Raw = std::conditional_t<sizeof(T) == 2, uint16_t, T>;

template <int N>
ALWAYS_INLINE inline Vec<uint32_t, N> zero_extend(Vec<uint16_t, N> bits) {
  using Wide = Vec<uint32_t, N>;
#if VECTOR_BYTES >= 32
  if constexpr (N == 16) return (Wide)_mm512_maskz_cvtepu16_epi32(-1, (__m256i)bits);
  if constexpr (N == 8) return (Wide)_mm256_cvtepu16_epi32((__m128i)bits);
#endif
#ifdef __x86_64__
  if constexpr (N == 4) return (Wide)_mm_unpacklo_epi16(__m128i{(long long)bits}, __m128i{});
#endif
  return __builtin_convertvector(bits, Wide);
}

template <int N>
ALWAYS_INLINE inline Vec<float, N> half_to_float(Vec<uint16_t, N> half) {
  using Floats = Vec<float, N>;
  using Words = Vec<uint32_t, N>;
#if VECTOR_BYTES >= 32
  if constexpr (N == 16) return _mm512_maskz_cvtph_ps(-1, (__m256i)half);
  if constexpr (N == 8) return _mm256_cvtph_ps((__m128i)half);
  if constexpr (N == 4) return _mm_cvtph_ps(__m128i{(long long)half});
#elif defined(__aarch64__)
  if constexpr (N == 4) return vcvt_f32_f16((float16x4_t)half);
#endif
  const Words bits = zero_extend<N>(half), exponent = bits & 0x7c00;
  const Words normal = ((bits & 0x7fff) << 13) + ((127 - 15) << 23);
  const Words subnormal = (Words)((Floats)(normal + (1 << 23)) - 0x1p-14f);
  const Words magnitude = exponent == 0        ? subnormal
                          : exponent == 0x7c00 ? normal | 0x7f800000
                                               : normal;
  return (Floats)(magnitude | (bits & 0x8000) << 16);
}

// Rounds to nearest, ties to even.
template <int N>
ALWAYS_INLINE inline Vec<uint16_t, N> float_to_half(Vec<float, N> value) {
  using Halves = Vec<uint16_t, N>;
  using Words = Vec<int32_t, N>;
#if VECTOR_BYTES >= 32
  if constexpr (N == 16) return (Halves)_mm512_maskz_cvtps_ph(-1, value, _MM_FROUND_TO_NEAREST_INT);
  if constexpr (N == 8) return (Halves)_mm256_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT);
  if constexpr (N == 4) return (Halves)_mm_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT)[0];
#elif defined(__aarch64__)
  if constexpr (N == 4) return (Halves)vcvt_f16_f32(value);
#endif
  const Words bits = (Words)value & 0x7fffffff;
  const Words capped = smaller(bits, splat<Words>(0x47800000));  // 2^16, which becomes infinity
  const Words normal = (capped - ((127 - 15) << 23) + 0xfff + (capped >> 13 & 1)) >> 13;
  // Next to 0.5, a float's last place is 2^-24: the addition does the rounding.
  const Words subnormal = (Words)((Vec<float, N>)bits + 0.5f) - 0x3f000000;
  const Words finite = bits < 0x38800000 ? subnormal : normal;
  const Words magnitude = bits > 0x7f800000 ? 0x7e00 | (bits >> 13 & 0x3ff) : finite;
  return __builtin_convertvector(magnitude | ((Words)value >> 16 & 0x8000), Halves);
}

template <class T, int N>
ALWAYS_INLINE inline Vec<Compute<T>, N> widen(Vec<Raw<T>, N> raw) {
  if constexpr (std::is_same_v<T, Half>) {
    return half_to_float<N>(raw);
  } else if constexpr (std::is_same_v<T, BFloat16>) {
    return (Vec<float, N>)(zero_extend<N>(raw) << 16);
  } else {
    return raw;
  }
}

template <class T, int N>
ALWAYS_INLINE inline Vec<Raw<T>, N> narrow(Vec<Compute<T>, N> value) {
  if constexpr (std::is_same_v<T, Half>) {
    return float_to_half<N>(value);
  } else if constexpr (std::is_same_v<T, BFloat16>) {
    const auto bits = (Vec<uint32_t, N>)value;
    const auto rounded = value == value ? bits + 0x7fff + (bits >> 16 & 1) : bits | 0x400000;
    return __builtin_convertvector(rounded >> 16, Vec<uint16_t, N>);
  } else {
    return value;
  }
}

template <class V>
ALWAYS_INLINE inline Vec<double> to_doubles(V value) {
  if constexpr (std::is_same_v<Lane<V>, float>) {
#if VECTOR_BYTES == 64
    return _mm512_maskz_cvtps_pd(-1, value);
#elif VECTOR_BYTES == 32
    return _mm256_cvtps_pd(value);
#elif defined(__x86_64__)
    return _mm_cvtps_pd((__m128)__m128d{load_bits<double>(&value)});
#elif defined(__aarch64__)
    return vcvt_f64_f32(value);
#endif
  }
  return __builtin_convertvector(value, Vec<double>);
}

template <int N, class T>
ALWAYS_INLINE inline Vec<Compute<T>, N> load(const T* source) {
  return widen<T, N>(load_bits<Vec<Raw<T>, N>>(source));
}

// Lane i is `source[offset(i)]`.
template <int N, class T, class Offset>
ALWAYS_INLINE inline Vec<Compute<T>, N> gather(const T* source, Offset offset) {
  const auto lane = [&](int i) ALWAYS_INLINE { return load_bits<Raw<T>>(source + offset(i)); };
  return widen<T, N>(generate<Vec<Raw<T>, N>>(lane));
}

template <class T, class V>
ALWAYS_INLINE inline void store(T* destination, V value) {
  store_bits(destination, narrow<T, kLanesOf<V>>(value));
}

template <class T>
ALWAYS_INLINE inline Compute<T> load_one(const T* source) {
  if constexpr (sizeof(T) == 2) {
    return widen<T, 4>(Vec<uint16_t, 4>{source->bits})[0];
  } else {
    return *source;
  }
}

template <class T>
ALWAYS_INLINE inline void store_one(T* destination, Compute<T> value) {
  if constexpr (sizeof(T) == 2) {
    destination->bits = narrow<T, 4>(Vec<float, 4>{value})[0];
  } else {
    *destination = value;
  }
}

// Stores `value` with a single rounding. Going through the nearest float would round a 16-bit
// result twice, so an inexact value goes through the odd neighbouring float, which is never a tie.
template <class T>
ALWAYS_INLINE inline void store_double(T* destination, double value) {
  Compute<T> near = value;
  if constexpr (sizeof(T) == 2) {
    const uint32_t toward_zero = std::bit_cast<uint32_t>(near) - (std::abs(near) > std::abs(value));
    near = std::bit_cast<float>(toward_zero | (near != value));
  }
  store_one(destination, near);
}
