// A few hundred upright boxes, with a table that picks those whose IoU with a given box may be
// above a threshold. The table has one bit for each box, so a few loads test them all.

constexpr int kAxes = 4, kKeys = 2 * kAxes;

// The keys of one box or, as vectors, of several boxes.
template <class V>
using Keys = std::array<V, kKeys>;

// If IoU > t, then along x and along y, two boxes overlap by more than t / (1 + t) of the sum of
// their sides, and neither side is less than t times the other. So four intervals of one box meet
// those of the other box. Two are its extents, each shortened by that share at both ends. The other
// two run from log(t * side) to log(side). The keys are the intervals' upper ends, followed by
// their negated lower ends.
template <class F>
class KeyMaker {
 public:
  // `threshold` is 0 or more.
  explicit KeyMaker(F threshold)
      : ratio_(larger(smaller(threshold, F{1}) - kSlack, F{0})), share_(ratio_ / (1 + ratio_)) {}

  ALWAYS_INLINE Keys<Vec<F>> keys(const BoxLanes<F>& boxes) const {
    const auto& [x1, y1, x2, y2] = boxes.corners;
    const V width = x2 - x1, height = y2 - y1;
    const auto is_tiny = smaller(smaller(width, height), boxes.area) < kTiny;
    const V ratio = is_tiny ? V{} : splat<V>(ratio_), share = is_tiny ? V{} : splat<V>(share_);
    return {x2 - share * width,
            y2 - share * height,
            rough_logarithm(width),
            rough_logarithm(height),
            -x1 - share * width,
            -y1 - share * height,
            -rough_logarithm(ratio * width),
            -rough_logarithm(ratio * height)};
  }

  // Returns, for each lane, lower bounds on the keys of any box that overlaps that lane's box too
  // much.
  ALWAYS_INLINE Keys<Vec<F>> floors(const BoxLanes<F>& boxes) const {
    const Keys<V> own = keys(boxes);
    Keys<V> least;
    UNROLL for (int k = 0; k < kKeys; ++k) least[k] = -own[(k + kAxes) % kKeys];
    return least;
  }

 private:
  using V = Vec<F>;
  // The slack covers the rounding of an IoU, unless its terms are subnormal. So a tiny box gets
  // the keys of a threshold of 0.
  static constexpr F kSlack = 1e-4, kTiny = std::numeric_limits<F>::min() * 0x1p20;

  // A float's bits approximate its logarithm, scaled and shifted. Correctness needs only that they
  // increase with the value.
  ALWAYS_INLINE static V rough_logarithm(V values) {
    return __builtin_convertvector((decltype(values < values))values, V);
  }

  F ratio_, share_;
};

// Bit i says whether byte i is not 0.
ALWAYS_INLINE inline uint64_t filled_bytes(Vec<uint8_t> bytes) {
  const auto is_filled = bytes != 0;
#if VECTOR_BYTES == 64
  return _mm512_movepi8_mask((__m512i)is_filled);
#elif VECTOR_BYTES == 32
  return static_cast<uint32_t>(_mm256_movemask_epi8((__m256i)is_filled));
#elif defined(__x86_64__)
  return _mm_movemask_epi8((__m128i)is_filled);
#else
  const Vec<uint64_t> bits = ((Vec<uint64_t>)is_filled & 0x8040201008040201) * 0x0101010101010101;
  return bits[0] >> 56 | bits[1] >> 56 << 8;
#endif
}

// A bit for each box of a leaf fills one cache line.
constexpr int kLeafBytes = 64, kLeafSize = 8 * kLeafBytes;

// Each key's range is cut into levels, and each level has a row with a bit for every box that
// reaches it. Rounding cannot lose a box, since a higher key never has a lower level.
template <class F>
class alignas(kLeafBytes) BoxLeaf {
 public:
  using Levels = std::array<int32_t, kKeys>;

  // Stores the boxes that have these numbers, and returns the maximum of each key.
  Keys<F> fill(const Bounds<F>* boxes, std::span<const int64_t> numbers, const KeyMaker<F>& maker) {
    const int vectors = ceil_div(ceil_div(numbers.size(), 8) * 8, N);
    gather_boxes(boxes_, vectors, boxes, numbers);
    Keys<V> keys[kLeafSize / N];
    for (int v = 0; v < vectors; ++v) keys[v] = maker.keys(boxes_[v]);

    Keys<F> highest;
    for (int k = 0; k < kKeys; ++k) {
      V low = keys[0][k], high = low;
      for (int v = 1; v < vectors; ++v)
        low = smaller(low, keys[v][k]), high = larger(high, keys[v][k]);
      F least = low[0], most = high[0];
      for (int i = 1; i < N; ++i) least = smaller(least, low[i]), most = larger(most, high[i]);
      const F scale = kLevels / (most - least);
      lowest_[k] = least, highest[k] = most, scale_[k] = scale;

      int32_t levels[kLeafSize];
      for (int v = 0; v < vectors; ++v)
        store_bits(levels + v * N, level_of(keys[v][k], splat<V>(least), splat<V>(scale)));
      fill_rows(rows_[k], levels, vectors * N / 8);
    }
    return highest;
  }

  ALWAYS_INLINE Levels levels_of(const Keys<F>& floors) const {
    constexpr int M = std::min(N, kKeys);
    Levels levels;
    UNROLL for (int k = 0; k < kKeys; k += M) {
      store_bits(&levels[k],
                 level_of(load<M>(&floors[k]), load<M>(&lowest_[k]), load<M>(&scale_[k])));
    }
    return levels;
  }

  // Returns a bit for each byte of `among`, set if one of its boxes reaches all of the levels.
  ALWAYS_INLINE uint64_t sift(const Levels& levels, const uint8_t* among) const {
    uint64_t found = 0;
    UNROLL for (int b = 0; b < kLeafBytes; b += VECTOR_BYTES) {
      Bytes bits = load_bits<Bytes>(among + b);
      UNROLL for (int k = 0; k < kKeys; ++k) bits &= load_bits<Bytes>(rows_[k] + levels[k] + b);
      found |= filled_bytes(bits) << b;
    }
    return found;
  }

  // Returns a bit for each of the 8 boxes of `byte`, set if `box` overlaps it too much.
  ALWAYS_INLINE uint8_t overlapped(unsigned byte, const Bounds<F>& box, F threshold) const {
    const BoxLanes<F> copies = in_every_lane(box);
    unsigned lanes = 0;
    UNROLL for (int i = 0; i < 8; i += N) {
      lanes |= lane_bits(upright_iou(copies, boxes_[(8 * byte + i) / N]) > threshold) << i;
    }
    return lanes >> 8 * byte % N;
  }

 private:
  using V = Vec<F>;
  using Bytes = Vec<uint8_t>;
  static constexpr int N = kLanes<F>, kLevels = 24, kRowsBytes = kLevels * kLeafBytes;

  // Returns a key's level as the offset of its row. An empty or infinite range gives NaN, which
  // becomes level 0.
  template <class W>
  ALWAYS_INLINE static auto level_of(W keys, W lowest, W scale) {
    const W level = smaller(larger((keys - lowest) * scale, W{}), splat<W>(kLevels - 1));
    return __builtin_convertvector(level, Vec<int32_t, kLanesOf<W>>) * kLeafBytes;
  }

  static void fill_rows(uint8_t* rows, const int32_t* levels, int bytes) {
    std::memset(rows, 0, kRowsBytes);
    for (int byte = 0; byte < bytes; ++byte) {
      // Loaded first, since a load may have to wait until earlier stores know their addresses.
      int32_t some[8];
      UNROLL for (int bit = 0; bit < 8; ++bit) some[bit] = levels[8 * byte + bit];
      UNROLL for (int bit = 0; bit < 8; ++bit) rows[some[bit] + byte] |= 1 << bit;
    }
    for (int b = 0; b < kLeafBytes; b += VECTOR_BYTES) {
      Bytes above{};
      for (int at = kRowsBytes - kLeafBytes + b; at >= 0; at -= kLeafBytes)
        store_bits(rows + at, above |= load_bits<Bytes>(rows + at));
    }
  }

  Keys<F> lowest_, scale_;
  uint8_t rows_[kKeys][kRowsBytes];
  BoxLanes<F> boxes_[kLeafSize / N];
};
