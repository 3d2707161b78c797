// points_in_boxes. The ground plane is cut into strips along x and along y. Each strip has a bit
// for every box that reaches it. A point is tested only against the vectors of boxes that reach
// both of its strips.

constexpr int kBoxesInWord = 64;

template <class V>
ALWAYS_INLINE inline V magnitude(V value) {
  using Bits = decltype(value == value);
  return (V)((Bits)value & std::numeric_limits<Lane<Bits>>::max());
}

// Records which boxes reach each strip of one axis.
template <class F>
class Strips {
 public:
  // Cuts the axis into `count` strips. A span is the range of one box along the axis. It is
  // reversed or NaN for a box that holds nothing.
  void cut(const std::vector<std::array<F, 2>>& spans, int count) {
    F low = std::numeric_limits<F>::max(), high = -low;
    for (const auto [from, to] : spans) {
      if (from <= to) low = std::min(low, from), high = std::max(high, to);
    }
    // The first strip and the last lie beyond all boxes.
    scale_ = (count - 3) / (high - low), origin_ = low - F(1.5) / scale_, last_ = count - 1;
    if (!(scale_ > 0 && std::isfinite(scale_) && std::isfinite(origin_))) scale_ = origin_ = 0;
    words_ = ceil_div(spans.size(), kBoxesInWord);
    bits_.assign((count + 1) * words_, 0);
    for (size_t box = 0; box < spans.size(); ++box) {
      const auto [from, to] = spans[box];
      if (!(from <= to)) continue;
      for (int64_t edge : {strip_of(from), strip_of(to) + 1})
        bits_[edge * words_ + box / kBoxesInWord] ^= uint64_t{1} << box % kBoxesInWord;
    }
    for (size_t word = words_; word < bits_.size(); ++word) bits_[word] ^= bits_[word - words_];
  }

  // Returns the strip of `position`. The mapping is monotonic, so rounding loses no box. NaN maps
  // to the first strip.
  template <class V>
  ALWAYS_INLINE V place_of(V position) const {
    return smaller(larger((position - origin_) * scale_, V{}), V{} + last_);
  }

  ALWAYS_INLINE const uint64_t* boxes_in(int64_t strip) const {
    return bits_.data() + strip * words_;
  }

 private:
  int64_t strip_of(F position) const { return place_of(position); }

  F origin_, scale_, last_;
  int64_t words_;
  std::vector<uint64_t> bits_;
};

// Finds the boxes that hold each point, for one point cloud.
template <class F>
class BoxFinder {
  using V = Vec<F>;
  static constexpr int L = kLanes<F>;

 public:
  void read(const Array& boxes, int64_t cloud, int64_t points) {
    count_ = boxes.sizes[1];
    frames_.assign(ceil_div(count_, L), {});
    std::vector<std::array<F, 2>> spans[2];
    for (int64_t box = 0; box < count_; ++box) {
      const F* const row = boxes.as<F>() + cloud * boxes.strides[0] + box * boxes.strides[1];
      F values[7], nan_or_zero = 0;
      for (int i = 0; i < 7; ++i) values[i] = row[i * boxes.strides[2]];
      values[6] *= F(180 / std::numbers::pi);
      for (F value : values) nan_or_zero += value - value;
      const auto turn = cosine_and_sine(nan_or_zero == 0 ? values[6] : 0);
      Frames& frames = frames_[box / L];
      F halves[3];
      for (int axis = 0; axis < 3; ++axis) {
        frames.centre[axis][box % L] = values[axis];
        frames.half[axis][box % L] = halves[axis] = values[3 + axis] * F(0.5) + nan_or_zero;
      }
      frames.cosine[box % L] = turn[0], frames.sine[box % L] = turn[1];
      // The slack is far larger than the rounding error of the exact test, so no point is missed.
      const F slack = (halves[0] + halves[1]) * F(1e-4) + std::numeric_limits<F>::min();
      for (int axis : {0, 1}) {
        F reach = std::abs(turn[axis]) * halves[0] + std::abs(turn[1 - axis]) * halves[1] + slack;
        if (!(halves[0] > 0 && halves[1] > 0)) reach = std::numeric_limits<F>::quiet_NaN();
        spans[axis].push_back({values[axis] - reach, values[axis] + reach});
      }
    }
    // Clearing a strip costs about as much as looking up a point.
    const int strips = std::clamp<int64_t>(points / 4, 4, 512);
    for (int axis : {0, 1}) strips_[axis].cut(spans[axis], strips);
  }

  // `out` starts at the result of `points[0]`. A point's result is a byte for each box, or the
  // index of its first box.
  template <class Result>
  void find(Result* out, const F* points, int64_t count, int64_t stride, int64_t gap) const {
    constexpr bool kIsFirst = sizeof(Result) > 1;
    const int64_t boxes = count_, width = kIsFirst ? 1 : boxes;
    const int64_t words = ceil_div(boxes, kBoxesInWord);
    std::memset(out, kIsFirst ? -1 : 0, count * width * sizeof(Result));
    for (int64_t start = 0; start < count; start += L) {
      const int used = std::min<int64_t>(count - start, L);
      const F* const group = points + start * stride;
      int32_t strips[2][L];
      for (int axis : {0, 1}) {
        const V at = generate<V>([&](int i) ALWAYS_INLINE {
          return group[std::min(i, used - 1) * stride + axis * gap];
        });
        store_bits(strips[axis],
                   __builtin_convertvector(strips_[axis].place_of(at), Vec<int32_t, L>));
      }
      // Most points are near no box. Listing the other points first avoids a branch per point.
      unsigned near = 0;
      for (int i = 0; i < used; ++i) {
        const uint64_t *xs = strips_[0].boxes_in(strips[0][i]),
                       *ys = strips_[1].boxes_in(strips[1][i]);
        uint64_t shared = 0;
        for (int64_t word = 0; word < words; ++word) shared |= xs[word] & ys[word];
        near |= unsigned{shared != 0} << i;
      }
      for (; near; near &= near - 1) {
        const int i = std::countr_zero(near);
        const F* const point = group + i * stride;
        test(out + (start + i) * width, {point[0], point[gap], point[2 * gap]},
             strips_[0].boxes_in(strips[0][i]), strips_[1].boxes_in(strips[1][i]));
      }
    }
  }

 private:
  // The geometry of L boxes. Lanes after the last box have size 0.
  struct alignas(VECTOR_BYTES) Frames {
    F centre[3][L], half[3][L], cosine[L], sine[L];

    ALWAYS_INLINE auto hold(const std::array<F, 3>& point) const {
      const V dx = point[0] - load_bits<V>(centre[0]), dy = point[1] - load_bits<V>(centre[1]);
      const V c = load_bits<V>(cosine), s = load_bits<V>(sine);
      return (magnitude(dx * c + dy * s) < load_bits<V>(half[0])) &
             (magnitude(dy * c - dx * s) < load_bits<V>(half[1])) &
             (magnitude(point[2] - load_bits<V>(centre[2])) <= load_bits<V>(half[2]));
    }
  };

  template <class Result>
  ALWAYS_INLINE void test(Result* out, std::array<F, 3> point, const uint64_t* xs,
                          const uint64_t* ys) const {
    const Frames* const frames = frames_.data();
    for (int64_t word = 0, boxes = count_; word * kBoxesInWord < boxes; ++word) {
      for (uint64_t near = xs[word] & ys[word]; near;) {
        const unsigned bit = std::countr_zero(near) & -L;
        near &= ~(((uint64_t{1} << L) - 1) << bit);
        const uint64_t box = word * kBoxesInWord + bit;
        const auto holds = frames[box / L].hold(point);
        if constexpr (sizeof(Result) > 1) {
          if (const unsigned hits = lane_bits(holds)) {
            *out = box + std::countr_zero(hits);
            return;
          }
        } else if (static_cast<int64_t>(box) + L <= boxes) {
          store_bits(out + box, __builtin_convertvector(holds & 1, Vec<uint8_t, L>));
        } else {
          for (unsigned hits = lane_bits(holds); hits; hits &= hits - 1)
            out[box + std::countr_zero(hits)] = 1;
        }
      }
    }
  }

  int64_t count_;
  std::vector<Frames> frames_;
  Strips<F> strips_[2];
};

template <class F, class Result>
void find_boxes(Result* out, const Array& points, const Array& boxes) {
  const int64_t clouds = points.sizes[0], count = points.sizes[1];
  const int64_t width = sizeof(Result) > 1 ? 1 : boxes.sizes[1];
  if (clouds * count * width == 0) return;
  // A block's results are small enough to stay in the cache while they are cleared and filled.
  const int64_t block = std::clamp<int64_t>((128 << 10) / width, 16, 2048);
  const int64_t blocks = ceil_div(count, block);
  const double work = static_cast<double>(clouds) * count * (8 + boxes.sizes[1] / 16);
  parallel_workers(clouds * blocks, threads_for(work), [&](TaskQueue& queue) {
    BoxFinder<F> finder;
    for (int64_t task, known = -1; queue.take(task);) {
      const int64_t cloud = task / blocks, start = task % blocks * block;
      if (std::exchange(known, cloud) != cloud) finder.read(boxes, cloud, count);
      finder.find(out + (cloud * count + start) * width,
                  points.as<F>() + cloud * points.strides[0] + start * points.strides[1],
                  std::min(block, count - start), points.strides[1], points.strides[2]);
    }
  });
}

template <class Result>
void points_in_boxes(Result* out, const Array& points, const Array& boxes) {
  if (points.dtype == Dtype::kFloat64) return find_boxes<double>(out, points, boxes);
  find_boxes<float>(out, points, boxes);
}
