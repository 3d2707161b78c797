// The IoU of rotated boxes, by the formula of the reference, in float64.

// Turned back by whole quarters, so that its angle is within 45 degrees.
template <class T>
struct RotatedBox {
  T x, y, half_width, half_height, tangent, cosine;
};

// Reads a row of (x, y, width, height, degrees). A box without area gets NaN for x.
template <class F>
RotatedBox<double> read_rotated(const Array& boxes, int64_t index, Bounds<F>& bounds) {
  using Limits = std::numeric_limits<F>;
  const F* row = boxes.as<F>() + index * boxes.strides[0];
  const int64_t step = boxes.strides[1];
  F x = row[0], y = row[step], width = row[2 * step], height = row[3 * step];
  const F degrees = row[4 * step], area = width * height;
  if (!(width > 0 && area >= Limits::min() && area <= Limits::max() / 16) ||
      !(std::isfinite(x) && std::isfinite(y) && std::isfinite(degrees))) {
    bounds = {};
    return {NAN, 0, 0, 0, 0, 1};
  }
  const double angle = std::abs(degrees) < 1e6 ? degrees : std::fmod(degrees, 180.0);
  const int quarters = static_cast<int>(angle / 90 + std::copysign(0.5, angle));
  if (quarters % 2) std::swap(width, height);
  const double tangent = std::tan((angle - 90 * quarters) * (M_PI / 180));
  const double cosine = 1 / std::sqrt(1 + tangent * tangent), slope = std::abs(tangent);

  // A little wide, so that rounding never cuts the box.
  const auto reach = [&](double centre, double along, double across) {
    const double exact = (along + across * slope) * cosine / 2;
    return exact + (std::abs(centre) + exact) * 4 * Limits::epsilon();
  };
  const auto finite = [](double value) {
    return static_cast<F>(std::clamp<double>(value, Limits::lowest(), Limits::max()));
  };
  const double dx = reach(x, width, height), dy = reach(y, height, width);
  bounds = {{finite(x - dx), finite(y - dy), finite(x + dx), finite(y + dy)}, area};
  return {x, y, width / 2.0, height / 2.0, tangent, cosine};
}

template <class V>
ALWAYS_INLINE inline V absolute(V value) {
  return larger(value, -value);
}

template <class V>
ALWAYS_INLINE inline V held_within(V value, V limit) {
  return smaller(larger(value, -limit), limit);
}

Vec<double> rotated_iou(const RotatedBox<Vec<double>>& a, const RotatedBox<Vec<double>>& b) {
  using V = Vec<double>;

  // b's centre from a's, along b's axes; and the turn from those axes to a's.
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

  // Boxes that an axis of either separates get exactly 0.
  const V c = absolute(cosine), s = absolute(sine);
  const auto meet =
      (absolute(u) < b.half_width + a.half_width * c + a.half_height * s) &
      (absolute(v) < b.half_height + a.half_width * s + a.half_height * c) &
      (absolute(u * cosine - v * sine) < a.half_width + b.half_width * c + b.half_height * s) &
      (absolute(u * sine + v * cosine) < a.half_height + b.half_width * s + b.half_height * c);
  const V area_a = 4 * a.half_width * a.half_height, area_b = 4 * b.half_width * b.half_height;
  shared = smaller(larger(shared, V{}), smaller(area_a, area_b));
  return meet ? shared / (area_a + area_b - shared) : V{};
}

// The box whose lane i is `box(i)`.
template <class Function>
ALWAYS_INLINE inline RotatedBox<Vec<double>> rotated_lanes(Function box) {
  using Box = RotatedBox<double>;
  const auto field = [&](double Box::* member) ALWAYS_INLINE {
    return generate<Vec<double>>([&](int i) ALWAYS_INLINE { return box(i).*member; });
  };
  return {field(&Box::x),           field(&Box::y),       field(&Box::half_width),
          field(&Box::half_height), field(&Box::tangent), field(&Box::cosine)};
}

// Collects pairs until they fill a vector, and then writes their IoUs.
template <class F>
class PairQueue {
 public:
  ALWAYS_INLINE void push(const RotatedBox<double>& a, const RotatedBox<double>& b, F* out) {
    pairs_[size_++] = {&a, &b, out};
    if (size_ == N) flush();
  }

  void flush() {
    if (size_ == 0) return;
    for (int i = size_; i < N; ++i) pairs_[i] = pairs_[0];
    const auto ious = rotated_iou(rotated_lanes([&](int i) -> auto& { return *pairs_[i].a; }),
                                  rotated_lanes([&](int i) -> auto& { return *pairs_[i].b; }));
    UNROLL for (int i = 0; i < N; ++i) * pairs_[i].out = ious[i];
    size_ = 0;
  }

 private:
  static constexpr int N = kLanes<double>;

  struct Pair {
    const RotatedBox<double>*a, *b;
    F* out;
  } pairs_[N];
  int size_ = 0;
};

// Only pairs whose bounds meet reach the formula.
template <class F>
void fill_rotated_ious(const Array& out, const Array& boxes1, const Array& boxes2) {
  constexpr int64_t kReadCost = 128, kRows = 64, kTilesInCache = 256;
  const int64_t rows = boxes1.sizes[0], columns = boxes2.sizes[0], tiles = ceil_div(columns, kTile);
  Scratch<RotatedBox<double>> others(columns);
  Scratch<BoundsTile<F>> other_bounds(tiles);
  parallel_ranges(tiles, kTile * kReadCost, [&](int64_t begin, int64_t end) {
    for (int64_t column = begin * kTile; column < std::min(end * kTile, columns); ++column) {
      Bounds<F> bounds;
      others[column] = read_rotated(boxes2, column, bounds);
      if (column % kTile == 0) other_bounds[column / kTile].clear();
      other_bounds[column / kTile].include(column % kTile, bounds);
    }
  });

  prefer_huge_pages(out.data, out.numel() * sizeof(F));
  const int64_t across = ceil_div(tiles, kTilesInCache);
  const int64_t threads = threads_for(rows * (kReadCost + 4.0 * columns));
  parallel_workers(ceil_div(rows, kRows) * across, threads, [&](TaskQueue& queue) {
    RotatedBox<double> boxes[kRows];
    PairQueue<F> pairs;
    for (int64_t task; queue.take(task); pairs.flush()) {
      const int64_t top = task / across * kRows, left = task % across * kTilesInCache;
      const int64_t right = std::min(left + kTilesInCache, tiles);
      for (int64_t row = top; row < std::min(top + kRows, rows); ++row) {
        F* ious = out.as<F>() + row * columns;
        std::fill(ious + left * kTile, ious + std::min(right * kTile, columns), F{0});
        Bounds<F> bounds;
        const RotatedBox<double>& box = boxes[row - top] = read_rotated(boxes1, row, bounds);
        const OverlapTest<F> test(bounds, 0);
        for (int64_t tile = left; tile < right; ++tile) {
          for (unsigned lanes = test.passes(other_bounds[tile]); lanes; lanes &= lanes - 1) {
            const int64_t column = tile * kTile + std::countr_zero(lanes);
            pairs.push(box, others[column], ious + column);
          }
        }
      }
    }
  });
}

void box_iou_rotated(const Array& out, const Array& boxes1, const Array& boxes2) {
  if (out.numel() == 0) return;
  if (out.dtype == Dtype::kFloat64) return fill_rotated_ious<double>(out, boxes1, boxes2);
  fill_rotated_ious<float>(out, boxes1, boxes2);
}
