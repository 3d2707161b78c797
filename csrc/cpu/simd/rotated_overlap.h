// The overlap of rotated boxes, by the formula of the reference, in float64.

constexpr int kBoxLanes = kLanes<double>;
constexpr double kRadiansPerDegree = M_PI / 180;

// The reference's TIE: the relative distance within which two edges count as coinciding.
template <class F>
constexpr double kTie = sizeof(F) == 4 ? 0x1p-30 : 0x1p-40;

// A box whose angle is reduced by multiples of 90 degrees, to within 45 degrees of 0.
template <class T>
struct RotatedBox {
  T x;  // NaN for a box without area, whose other fields are finite
  T y, half_width, half_height, tangent, cosine, degrees;
  T swapped;  // not 0 if the turn exchanged width and height
};

using RotatedLanes = RotatedBox<Vec<double>>;
constexpr int kBoxFields = sizeof(RotatedBox<double>) / sizeof(double);

template <class V>
ALWAYS_INLINE inline V absolute(V value) {
  return larger(value, -value);
}

template <class V>
ALWAYS_INLINE inline V held_within(V value, V limit) {
  return smaller(larger(value, -limit), limit);
}

// The value must be under 2^51.
ALWAYS_INLINE inline Vec<double> nearest_whole(Vec<double> value) {
  return (value + 0x1.8p52) - 0x1.8p52;
}

// Returns sin(x) / x if `First` is 1, and cos(x) if it is 0, for |x| up to pi / 4. Unlike the C
// library's functions, these series give the same bits on every machine.
template <int First>
ALWAYS_INLINE inline Vec<double> taylor_series(Vec<double> x) {
  constexpr auto kTerms = [] {
    std::array<double, 9> terms{1};
    for (int i = 1; i < 9; ++i) terms[i] = -terms[i - 1] / ((2 * i + First) * (2 * i + First - 1));
    return terms;
  }();
  Vec<double> sum = splat<Vec<double>>(kTerms[8]);
  UNROLL for (int i = 7; i >= 0; --i) sum = sum * (x * x) + kTerms[i];
  return sum;
}

// Lane i is the row of (x, y, width, height, degrees) that starts at `rows[i]`.
template <class F>
RotatedLanes read_lanes(const F* const* rows, int64_t step) {
  using V = Vec<double>;
  using Narrow = Vec<F, kBoxLanes>;
  using Limits = std::numeric_limits<F>;
  Narrow fields[5];
  UNROLL for (int k = 0; k < 5; ++k) {
    fields[k] = generate<Narrow>([&](int i) ALWAYS_INLINE { return rows[i][k * step]; });
  }
  const auto wide = [&](Narrow values) ALWAYS_INLINE { return __builtin_convertvector(values, V); };
  const V x = wide(fields[0]), y = wide(fields[1]), area = wide(fields[2] * fields[3]);
  V width = wide(fields[2]), height = wide(fields[3]), degrees = wide(fields[4]);
  const V if_finite = x * 0 + y * 0 + degrees * 0, one = splat<V>(1);
  const auto has_area =
      (width > if_finite) & (area >= double{Limits::min()}) & (area <= double{Limits::max() / 16});
  width = has_area ? width : one, height = has_area ? height : one;
  degrees = has_area ? degrees : V{};
  if (any(absolute(degrees) >= 1e6)) {
    for (int i = 0; i < kBoxLanes; ++i) degrees[i] = std::fmod(degrees[i], 180.0);
  }
  degrees -= 180 * nearest_whole(degrees * (1.0 / 180));
  const V quarters = nearest_whole(degrees * (1.0 / 90));
  degrees -= 90 * quarters;
  const V radians = degrees * kRadiansPerDegree, cosine = taylor_series<0>(radians);
  return {has_area ? x : splat<V>(NAN),
          has_area ? y : V{},
          (quarters == 0 ? width : height) * 0.5,
          (quarters == 0 ? height : width) * 0.5,
          radians * taylor_series<1>(radians) / cosine,
          cosine,
          degrees,
          quarters};
}

// Lane i is row `row_of(first + i)` of `boxes`. Lanes from `end` on repeat the last row.
template <class F, class Function = std::identity>
ALWAYS_INLINE inline RotatedLanes read_lanes(const Array& boxes, int64_t first, int64_t end,
                                             Function row_of = {}) {
  const F* rows[kBoxLanes];
  UNROLL for (int i = 0; i < kBoxLanes; ++i) {
    rows[i] = boxes.as<F>() + row_of(std::min(first + i, end - 1)) * boxes.strides[0];
  }
  return read_lanes(rows, boxes.strides[1]);
}

// Reads the rows `row_of(i)`, for i in [begin, end), to the start of `read` and `bounds`.
template <class F, class Function = std::identity>
void read_rotated(const Array& boxes, int64_t begin, int64_t end, RotatedBox<double>* read,
                  Bounds<F>* bounds, Function row_of = {}) {
  using V = Vec<double>;
  using Limits = std::numeric_limits<F>;
  for (int64_t first = begin; first < end; first += kBoxLanes) {
    const RotatedLanes box = read_lanes<F>(boxes, first, end, row_of);

    // The bounds are a little wide, so that rounding never cuts the box or separates edges that
    // coincide.
    const V slope = absolute(box.tangent),
            margin = (box.half_width + box.half_height) * 4 * kTie<F>;
    const auto reach = [&](V centre, V along, V across) ALWAYS_INLINE {
      const V exact = (along + across * slope) * box.cosine;
      return exact + (absolute(centre) + exact) * (4.0 * Limits::epsilon()) + margin;
    };
    const V dx = reach(box.x, box.half_width, box.half_height);
    const V dy = reach(box.y, box.half_height, box.half_width);
    V corners[4] = {box.x - dx, box.y - dy, box.x + dx, box.y + dy};
    for (V& corner : corners) corner = held_within(corner, splat<V>(Limits::max()));
    const V area = 4 * box.half_width * box.half_height;
    for (int i = 0; i < std::min<int64_t>(kBoxLanes, end - first); ++i) {
      *read++ = {box.x[i],       box.y[i],      box.half_width[i], box.half_height[i],
                 box.tangent[i], box.cosine[i], box.degrees[i],    box.swapped[i]};
      const Bounds<F> around{
          {F(corners[0][i]), F(corners[1][i]), F(corners[2][i]), F(corners[3][i])}, F(area[i])};
      *bounds++ = std::isnan(box.x[i]) ? Bounds<F>{} : around;
    }
  }
}

// With `is_iof`, the intersection is divided by the area of `a` instead of the union.
Vec<double> rotated_iou(const RotatedLanes& a, const RotatedLanes& b, bool is_iof) {
  using V = Vec<double>;

  // (u, v) is b's centre relative to a's, along b's axes. Then comes the rotation to a's axes.
  const V dx = b.x - a.x, dy = b.y - a.y;
  const V u = (dx - dy * b.tangent) * b.cosine, v = (dy + dx * b.tangent) * b.cosine;
  V cosine = 1 + a.tangent * b.tangent, sine = a.tangent - b.tangent;
  const V length = square_root(cosine * cosine + sine * sine);
  cosine /= length, sine /= length;
  const V over_cosine = cosine / (cosine * cosine + 1e-300),
          over_sine = sine / (sine * sine + 1e-300);

  // The integral of x dy along the line nx * x + ny * y = distance, with x held within a.
  const auto edge = [&](V distance, V nx, V ny, V over_nx, V over_ny, V y0, V y1) ALWAYS_INLINE {
    const V x0 = held_within((distance - ny * y0) * over_nx, a.half_width);
    const V x1 = held_within((distance - ny * y1) * over_nx, a.half_width);
    const V enters = held_within((distance - nx * x0) * over_ny, a.half_height);
    const V leaves = held_within((distance - nx * x1) * over_ny, a.half_height);
    return x1 * y1 - x0 * y0 - (x1 - x0) * (enters + leaves) * 0.5;
  };
  const auto corner = [&](V along, V across) ALWAYS_INLINE {
    return held_within(along * sine + across * cosine, a.half_height);
  };
  const V left = u - b.half_width, right = u + b.half_width;
  const V top = v - b.half_height, bottom = v + b.half_height;
  const V y0 = corner(right, top), y1 = corner(right, bottom);
  const V y2 = corner(left, bottom), y3 = corner(left, top);
  V shared = (edge(right, cosine, sine, over_cosine, over_sine, y0, y1) +
              edge(left, cosine, sine, over_cosine, over_sine, y2, y3)) +
             (edge(bottom, -sine, cosine, -over_sine, over_cosine, y1, y2) +
              edge(top, -sine, cosine, -over_sine, over_cosine, y3, y0));

  // Two boxes that are separated along an axis of either box get exactly 0.
  const V c = absolute(cosine), s = absolute(sine);
  const auto meet =
      (absolute(u) < b.half_width + a.half_width * c + a.half_height * s) &
      (absolute(v) < b.half_height + a.half_width * s + a.half_height * c) &
      (absolute(u * cosine - v * sine) < a.half_width + b.half_width * c + b.half_height * s) &
      (absolute(u * sine + v * cosine) < a.half_height + b.half_width * s + b.half_height * c);
  const V area_a = 4 * a.half_width * a.half_height, area_b = 4 * b.half_width * b.half_height;
  shared = smaller(larger(shared, V{}), smaller(area_a, area_b));
  return meet ? shared / (is_iof ? area_a : area_a + area_b - shared) : V{};
}

// The box whose lane i is `boxes[i]`.
ALWAYS_INLINE inline RotatedLanes as_lanes(const RotatedBox<double>* const* boxes) {
  Vec<double> f[kBoxFields];
  UNROLL for (int first = 0; first < kBoxFields; first += kBoxLanes) {
    UNROLL for (int i = 0; i < kBoxLanes; ++i) {
      const auto* bytes = reinterpret_cast<const char*>(boxes[i]);
      f[first + i] = load_bits<Vec<double>>(bytes + first * sizeof(double));
    }
    transpose(f + first);
  }
  return {f[0], f[1], f[2], f[3], f[4], f[5], f[6], f[7]};
}

// Collects pairs until they fill a vector, and then calls `serve(a, b, notes, count)`. Lanes from
// `count` on repeat the first.
template <class Note, class Serve>
class PairQueue {
 public:
  explicit PairQueue(Serve serve) : serve_(serve) {}

  ALWAYS_INLINE void push(const RotatedBox<double>& a, const RotatedBox<double>& b, Note note) {
    firsts_[size_] = &a, seconds_[size_] = &b, notes_[size_] = note;
    if (++size_ == kBoxLanes) flush();
  }

  void flush() {
    if (size_ == 0) return;
    for (int i = size_; i < kBoxLanes; ++i)
      firsts_[i] = firsts_[0], seconds_[i] = seconds_[0], notes_[i] = notes_[0];
    serve_(as_lanes(firsts_), as_lanes(seconds_), notes_, size_);
    size_ = 0;
  }

 private:
  Serve serve_;
  const RotatedBox<double>*firsts_[kBoxLanes], *seconds_[kBoxLanes];
  Note notes_[kBoxLanes];
  int size_ = 0;
};

// Each pair's note is the place for its IoU.
template <class F>
auto iou_queue(bool is_iof) {
  const auto serve = [=](const RotatedLanes& a, const RotatedLanes& b, F* const* places, int) {
    const auto ious = rotated_iou(a, b, is_iof);
    UNROLL for (int i = 0; i < kBoxLanes; ++i) * places[i] = ious[i];
  };
  return PairQueue<F*, decltype(serve)>(serve);
}
