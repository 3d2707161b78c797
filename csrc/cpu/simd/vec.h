// The compiler's vector types, and the few operations for which it has no operator.

#define ALWAYS_INLINE __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 16")

template <class T>
constexpr int kLanes = VECTOR_BYTES / sizeof(T);

template <class T, int N>
struct VecOf {
  typedef T type __attribute__((vector_size(N * sizeof(T))));
};

template <class T, int N = kLanes<T>>
using Vec = typename VecOf<T, N>::type;

template <class V>
using Lane = std::remove_cvref_t<decltype(V{}[0])>;

template <class V>
constexpr int kLanesOf = sizeof(V) / sizeof(Lane<V>);

template <class V>
ALWAYS_INLINE inline V load_bits(const void* source) {
  V vector;
  std::memcpy(&vector, source, sizeof vector);
  return vector;
}

template <class V>
ALWAYS_INLINE inline void store_bits(void* destination, V vector) {
  std::memcpy(destination, &vector, sizeof vector);
}

// Prefetches for a loop that reads `count` elements at a time and has reached `source[index]`. A
// loop with much arithmetic per load does not run far enough ahead by itself to keep memory busy.
template <class T>
ALWAYS_INLINE inline void prefetch_ahead(const T* source, int count, int64_t index = 0) {
  constexpr uintptr_t kDistance = 8192;
  // The address is an integer, since it may lie past the array.
  const uintptr_t ahead = reinterpret_cast<uintptr_t>(source) + index * sizeof(T) + kDistance;
  UNROLL for (size_t byte = 0; byte < count * sizeof(T); byte += 64) {
    __builtin_prefetch(reinterpret_cast<void*>(ahead + byte));
  }
}

// A result of this size bypasses the caches, where it would only evict the inputs.
constexpr int64_t kStreamedBytes = 16 << 20;

// Streaming writes whole cache lines without reading them first. Arm cores do so automatically.
inline bool can_stream([[maybe_unused]] const void* destination, [[maybe_unused]] size_t bytes) {
#ifdef __x86_64__
  return (reinterpret_cast<uintptr_t>(destination) | bytes) % 64 == 0;
#else
  return false;
#endif
}

inline void stream(void* destination, const void* source, size_t bytes) {
  using V = Vec<long long>;
  for (size_t i = 0; i < bytes; i += sizeof(V)) {
    const V values = load_bits<V>(static_cast<const char*>(source) + i);
    void* const to = static_cast<char*>(destination) + i;
#if VECTOR_BYTES == 64
    _mm512_stream_si512(static_cast<__m512i*>(to), values);
#elif VECTOR_BYTES == 32
    _mm256_stream_si256(static_cast<__m256i*>(to), values);
#elif defined(__x86_64__)
    _mm_stream_si128(static_cast<__m128i*>(to), values);
#else
    store_bits(to, values);
#endif
  }
}

// Must be called before another thread reads what this thread has streamed.
inline void finish_streams() {
#ifdef __x86_64__
  _mm_sfence();
#endif
}

// The vector whose lane i is `lane(i)`.
template <class V, class Function>
ALWAYS_INLINE inline V generate(Function lane) {
  return [&]<int... I>(std::integer_sequence<int, I...>) ALWAYS_INLINE {
    return V{static_cast<Lane<V>>(lane(I))...};
  }(std::make_integer_sequence<int, kLanesOf<V>>{});
}

template <class V>
ALWAYS_INLINE inline V splat(Lane<V> value) {
  return generate<V>([=](int) ALWAYS_INLINE { return value; });
}

// Lane i of the result is lane `Pick::lane(i)` of `a` followed by `b`.
template <class Pick, class V>
ALWAYS_INLINE inline V shuffle(V a, V b) {
  return [&]<int... I>(std::integer_sequence<int, I...>) ALWAYS_INLINE {
#ifdef __clang__
    return __builtin_shufflevector(a, b, Pick::lane(I)...);
#else
    return __builtin_shuffle(a, b, decltype(a == b){Pick::lane(I)...});
#endif
  }(std::make_integer_sequence<int, kLanesOf<V>>{});
}

// Within each `Group` of lanes, alternates a's and b's first (Half 0) or second (Half 1) half.
template <int N, int Half, int Group = N>
struct Interleave {
  static constexpr int lane(int i) {
    return i - i % Group + i % Group / 2 + i % 2 * N + Half * Group / 2;
  }
};

// Of each two blocks of `Size` lanes, takes a's and b's first (Half 0) or second (Half 1).
template <int N, int Size, int Half>
struct PairBlocks {
  static constexpr int lane(int i) { return (i & Size ? i - Size + N : i) + Half * Size; }
};

template <class V, int Size = kLanesOf<V> / 2>
ALWAYS_INLINE inline void transpose(V* rows) {
  // Within 16 bytes, interleaving is one instruction on every CPU, and pairing lanes is not.
  constexpr int N = kLanesOf<V>, kGroup = std::min<int>(N, 16 / sizeof(Lane<V>));
  using Low = std::conditional_t<(Size < kGroup), Interleave<N, 0, kGroup>, PairBlocks<N, Size, 0>>;
  using High =
      std::conditional_t<(Size < kGroup), Interleave<N, 1, kGroup>, PairBlocks<N, Size, 1>>;
  UNROLL for (int i = 0; i < N; ++i) {
    if (i & Size) continue;
    const V a = rows[i], b = rows[i + Size];
    rows[i] = shuffle<Low>(a, b);
    rows[i + Size] = shuffle<High>(a, b);
  }
  if constexpr (Size > 1) transpose<V, Size / 2>(rows);
}

// Lane i of the result is the sum of all the lanes of `vector(i)`, added in one order for every i.
template <class V, int Size = kLanesOf<V> / 2, class Function>
ALWAYS_INLINE inline V sum_each(Function vector, int first = 0) {
  if constexpr (Size == 0) {
    return vector(first);
  } else {
    constexpr int N = kLanesOf<V>;
    const V a = sum_each<V, Size / 2>(vector, first),
            b = sum_each<V, Size / 2>(vector, first + Size);
    return shuffle<PairBlocks<N, Size, 0>>(a, b) + shuffle<PairBlocks<N, Size, 1>>(a, b);
  }
}

// a * b + c, fused where the target can.
ALWAYS_INLINE inline Vec<double> multiply_add(Vec<double> a, Vec<double> b, Vec<double> c) {
#if VECTOR_BYTES == 64
  return _mm512_fmadd_pd(a, b, c);
#elif VECTOR_BYTES == 32
  return _mm256_fmadd_pd(a, b, c);
#elif defined(__aarch64__)
  return vfmaq_f64(c, a, b);
#else
  return a * b + c;
#endif
}

ALWAYS_INLINE inline Vec<float> multiply_add(Vec<float> a, Vec<float> b, Vec<float> c) {
#if VECTOR_BYTES == 64
  return _mm512_fmadd_ps(a, b, c);
#elif VECTOR_BYTES == 32
  return _mm256_fmadd_ps(a, b, c);
#elif defined(__aarch64__)
  return vfmaq_f32(c, a, b);
#else
  return a * b + c;
#endif
}

ALWAYS_INLINE inline Vec<double> square_root(Vec<double> a) {
#if VECTOR_BYTES == 64
  return _mm512_maskz_sqrt_pd(0xff, a);  // GCC 12 warns about its own header for the plain form
#elif VECTOR_BYTES == 32
  return _mm256_sqrt_pd(a);
#elif defined(__aarch64__)
  return vsqrtq_f64(a);
#else
  return Vec<double>{std::sqrt(a[0]), std::sqrt(a[1])};
#endif
}

// `larger` and `smaller` return `b` when the two are equal or either is NaN.
template <class V>
ALWAYS_INLINE inline V larger(V a, V b) {
  return a > b ? a : b;
}

template <class V>
ALWAYS_INLINE inline V smaller(V a, V b) {
  return a < b ? a : b;
}

// Whether a full-width comparison holds in any lane.
template <class Mask>
ALWAYS_INLINE inline bool any(Mask mask) {
#if VECTOR_BYTES == 64
  return _mm512_movepi8_mask((__m512i)mask);
#elif VECTOR_BYTES == 32
  return _mm256_movemask_epi8((__m256i)mask);
#else
  const auto halves = (Vec<uint64_t>)mask;
  return halves[0] | halves[1];
#endif
}

// Bit i says whether a full-width comparison of 4-byte or 8-byte lanes holds in lane i.
template <class Mask>
ALWAYS_INLINE inline unsigned lane_bits(Mask mask) {
  [[maybe_unused]] constexpr bool kIsWide = sizeof(Lane<Mask>) == 8;
#if VECTOR_BYTES == 64
  return kIsWide ? _mm512_movepi64_mask((__m512i)mask) : _mm512_movepi32_mask((__m512i)mask);
#elif VECTOR_BYTES == 32
  return kIsWide ? _mm256_movemask_pd((__m256d)mask) : _mm256_movemask_ps((__m256)mask);
#elif defined(__x86_64__)
  return kIsWide ? _mm_movemask_pd((__m128d)mask) : _mm_movemask_ps((__m128)mask);
#else
  const auto bits = (Vec<uint32_t>)(mask & generate<Mask>([](int i) { return 1 << i; }));
#ifdef __aarch64__
  return vaddvq_u32(bits);
#else
  return bits[0] | bits[1] | bits[2] | bits[3];
#endif
#endif
}
