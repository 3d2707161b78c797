// The IoU of upright boxes, one pair at a time or one box against a vector of others.

// Returns 0 or NaN for a box without area.
template <class V>
ALWAYS_INLINE inline V upright_iou(const Bounds<V>& a, const Bounds<V>& b) {
  const auto side = [&](int axis) ALWAYS_INLINE {
    const V low = larger(a.corners[axis], b.corners[axis]);
    return larger(smaller(a.corners[axis + 2], b.corners[axis + 2]) - low, V{});
  };
  const V shared = side(0) * side(1);
  return shared / (a.area + b.area - shared);
}

template <class F>
using BoxLanes = Bounds<Vec<F>>;

template <class F>
ALWAYS_INLINE inline BoxLanes<F> in_every_lane(const Bounds<F>& box) {
  using V = Vec<F>;
  const auto [x1, y1, x2, y2] = box.corners;
  return {{splat<V>(x1), splat<V>(y1), splat<V>(x2), splat<V>(y2)}, splat<V>(box.area)};
}

// Fills `vectors` vectors with the boxes that have these numbers. The last box fills spare lanes.
template <class F>
void gather_boxes(BoxLanes<F>* lanes, int vectors, const Bounds<F>* boxes,
                  std::span<const int64_t> numbers) {
  constexpr int N = kLanes<F>;
  for (int v = 0, last = numbers.size() - 1; v < vectors; ++v) {
    const Bounds<F>* some[N];
    UNROLL for (int i = 0; i < N; ++i) some[i] = boxes + numbers[smaller(v * N + i, last)];
    UNROLL for (int c = 0; c < 4; ++c) {
      lanes[v].corners[c] =
          generate<Vec<F>>([&](int i) ALWAYS_INLINE { return some[i]->corners[c]; });
    }
    const auto& corners = lanes[v].corners;
    lanes[v].area = (corners[2] - corners[0]) * (corners[3] - corners[1]);
  }
}
