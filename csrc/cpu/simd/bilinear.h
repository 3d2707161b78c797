// Bilinear samples of a feature map that is 0 beyond its edges, a vector of samples at a time.
// Pixel i lies at position i. At an integer position, the derivative is taken towards pixel i + 1.

// The two pixels around each position along an axis of `size` pixels, which is under 2^31 - 1.
template <class F>
struct AxisTaps {
  using Cells = Vec<int32_t, kLanes<F>>;

  Cells cell[2], on_map[2];
  Vec<F> weight[2];  // NaN if the position is not finite; its pixels are then out of range

  ALWAYS_INLINE AxisTaps(Vec<F> position, int32_t size) {
    using V = Vec<F>;
    constexpr F kFar = 0x7fffff80;  // the last float under 2^31
    const V near = smaller(larger(position, splat<V>(-2)), splat<V>(kFar));
    const V whole = __builtin_convertvector(__builtin_convertvector(near, Cells), V);
    const V below = whole > near ? whole - 1 : whole;
    weight[1] = (near - below) + (position - position);
    weight[0] = 1 - weight[1];
    cell[0] = __builtin_convertvector(position < kFar ? below : splat<V>(-2), Cells);
    cell[1] = cell[0] + 1;
    UNROLL for (int i = 0; i < 2; ++i) on_map[i] = (cell[i] >= 0) & (cell[i] < size);
  }
};

// The four pixels (taps) of each sample: top left, top right, bottom left and bottom right. A tap
// outside the feature map keeps its weight, so its value must be taken as 0.
template <class F>
struct BilinearTaps {
  using Cells = AxisTaps<F>::Cells;

  AxisTaps<F> rows, columns;
  int32_t width;

  // The feature map has under 2^31 - 1 pixels.
  ALWAYS_INLINE BilinearTaps(Vec<F> y, Vec<F> x, int32_t height, int32_t width)
      : rows(y, height), columns(x, width), width(width) {}

  // Returns row * width + column, or `off_map` for a tap outside the feature map.
  ALWAYS_INLINE Cells cell(int tap, int32_t off_map) const {
    const Cells on_map = rows.on_map[tap / 2] & columns.on_map[tap % 2];
    const Cells row = rows.cell[tap / 2] & on_map, column = columns.cell[tap % 2] & on_map;
    return (row * width + column) | (~on_map & off_map);
  }

  ALWAYS_INLINE Vec<F> weight(int tap) const {
    return rows.weight[tap / 2] * columns.weight[tap % 2];
  }

  // The next three take the four taps' values, and return the sample and its y and x derivatives.
  ALWAYS_INLINE Vec<F> blend(const Vec<F>* values) const {
    return (values[0] * weight(0) + values[1] * weight(1)) +
           (values[2] * weight(2) + values[3] * weight(3));
  }
  ALWAYS_INLINE Vec<F> slope_y(const Vec<F>* values) const {
    return (values[2] - values[0]) * columns.weight[0] +
           (values[3] - values[1]) * columns.weight[1];
  }
  ALWAYS_INLINE Vec<F> slope_x(const Vec<F>* values) const {
    return (values[1] - values[0]) * rows.weight[0] + (values[3] - values[2]) * rows.weight[1];
  }
};
