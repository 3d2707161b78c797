// The gradient of box_iou_rotated with respect to one argument. ops/shared/rotated_slopes.py
// explains the steps.

// Derivatives with respect to x, y, width, height and degrees.
template <class T>
struct BoxSlopes {
  T by[5];
};

// Returns `grad` times the derivatives of `iou` with respect to box `a`.
BoxSlopes<Vec<double>> rotated_slopes(const RotatedLanes& a, const RotatedLanes& b, Vec<double> iou,
                                      Vec<double> grad, Divisor divisor, double tie) {
  using V = Vec<double>;
  const V dx = b.x - a.x, dy = b.y - a.y, one = splat<V>(1);
  const V u = (dx - dy * a.tangent) * a.cosine, v = (dy + dx * a.tangent) * a.cosine;

  const V shift = 45 * nearest_whole((a.degrees - b.degrees) * (1.0 / 90));
  const V half_turn = ((a.degrees - shift) - (b.degrees + shift)) * (kRadiansPerDegree / 2);
  const V half_sine = half_turn * taylor_series<1>(half_turn);
  const V sine = 2 * half_sine * taylor_series<0>(half_turn), versine = 2 * half_sine * half_sine;
  const V own[2] = {a.half_width, a.half_height};
  const V other[2] = {shift == 0 ? b.half_width : b.half_height,
                      shift == 0 ? b.half_height : b.half_width};
  const auto is_parallel = absolute(half_turn) <= tie / 2;
  const V over_sine = 1 / (is_parallel ? one : sine), over_cosine = 1 / (1 - versine);
  const bool any_parallel = any(is_parallel);

  // The right, bottom, left and top edge.
  const V offsets[5] = {u, v, -u, -v, u};
  V lengths[4], moment{};
  UNROLL for (int edge = 0; edge < 4; ++edge) {
    const int axis = edge % 2;
    const V offset = offsets[edge], depth = own[axis] - offset, more = other[axis] + own[axis];
    const V like = (other[axis] - own[axis]) + offset + depth * versine;
    const V opposite = more - offset - depth * versine;
    V first_cut = smaller(like * over_sine, -opposite * over_sine);
    V last_cut = larger(like * over_sine, -opposite * over_sine), share = one;
    if (any_parallel) {
      const V band = (absolute(dx) + absolute(dy) + more) * tie, half = one / 2;
      const auto side = [&](V gap) ALWAYS_INLINE {
        return gap > band ? half : gap < -band ? -half : V{};
      };
      share = is_parallel ? side(like) + side(opposite) : one;
      first_cut = is_parallel ? splat<V>(-INFINITY) : first_cut;
      last_cut = is_parallel ? splat<V>(INFINITY) : last_cut;
    }
    V start = larger((depth * sine - other[1 - axis]) * over_cosine, first_cut);
    V end = smaller((depth * sine + other[1 - axis]) * over_cosine, last_cut);
    start = held_within(start + offsets[edge + 1], own[1 - axis]);
    end = held_within(end + offsets[edge + 1], own[1 - axis]);
    lengths[edge] = larger(end - start, V{}) * share;
    moment += lengths[edge] * (start + end);
  }
  const V widths = lengths[0] + lengths[2], heights = lengths[1] + lengths[3];
  const V sizes = (a.half_width + a.half_height) + (b.half_width + b.half_height);
  const auto meet = (absolute(dx) < 2 * sizes) & (absolute(dy) < 2 * sizes) &
                    ((iou > 0) | (widths + heights > 0));

  const V area_a = 4 * a.half_width * a.half_height, area_b = 4 * b.half_width * b.half_height;
  const V gain = divisor == Divisor::kUnion ? 1 + iou : one;
  const V loss = divisor == Divisor::kOthers ? V{} : iou;
  const V over_whole = gain / (divisor == Divisor::kUnion   ? area_a + area_b
                               : divisor == Divisor::kBoxes ? area_a
                                                            : area_b);
  const V along = (lengths[0] - lengths[2]) * gain, across = (lengths[1] - lengths[3]) * gain;
  const V width = widths * gain * 0.5 - loss * 2 * a.half_height;
  const V height = heights * gain * 0.5 - loss * 2 * a.half_width;
  BoxSlopes<V> slopes{{(along + across * a.tangent) * a.cosine,
                       (across - along * a.tangent) * a.cosine, a.swapped == 0 ? width : height,
                       a.swapped == 0 ? height : width, moment * gain * (kRadiansPerDegree / 2)}};
  grad += 0 * grad;
  UNROLL for (V& slope : slopes.by) slope = meet ? slope * over_whole * grad : V{};
  return slopes;
}

template <class F>
void fill_paired_gradient(const Array& out, const Array& grad, const Array& ious,
                          const Array& boxes, const Array& others, Divisor divisor) {
  for_each_paired<F>(boxes, others, [&](auto&& a, auto&& b, int64_t first, int count) {
    const auto lanes = [&](const Array& values) ALWAYS_INLINE {
      return generate<Vec<double>>([&](int i) ALWAYS_INLINE {
        return values.as<F>()[(first + std::min(i, count - 1)) * values.strides[0]];
      });
    };
    const auto slopes = rotated_slopes(a, b, lanes(ious), lanes(grad), divisor, kTie<F>);
    F* row = out.as<F>() + first * 5;
    for (int i = 0; i < count; ++i) {
      UNROLL for (const auto& slope : slopes.by)* row++ = slope[i];
    }
  });
}

// Each block sums its part of a row from left to right. The parts are then added in that order too.
template <class F>
void fill_pairwise_gradient(const Array& out, const Array& grad, const Array& ious,
                            const Array& boxes, const Array& others, Divisor divisor) {
  struct Note {
    F iou, grad;
    BoxSlopes<double>* total;
  };
  const auto serve = [&](const RotatedLanes& a, const RotatedLanes& b, Note* notes, int count) {
    const auto lanes = [&](F Note::* field) ALWAYS_INLINE {
      return generate<Vec<double>>([&](int i) ALWAYS_INLINE { return notes[i].*field; });
    };
    const auto slopes =
        rotated_slopes(a, b, lanes(&Note::iou), lanes(&Note::grad), divisor, kTie<F>);
    for (int i = 0; i < count; ++i) {
      UNROLL for (int k = 0; k < 5; ++k) notes[i].total->by[k] += slopes.by[k][i];
    }
  };

  const NearPairs<F> near(boxes, others);
  const int64_t rows = boxes.sizes[0], across = near.blocks_across();
  const Scratch<BoxSlopes<double>> parts(across * rows);
  near.for_each_block([&](const auto& block) {
    PairQueue<Note, decltype(serve)> pairs(serve);
    for (int64_t row = block.top; row < block.bottom; ++row) {
      auto& total = parts[block.left / near.kColumns * rows + row] = {};
      near.for_each_in_row(block, row, [&](auto& a, auto& b, int64_t column) ALWAYS_INLINE {
        const auto at = [&](const Array& values) ALWAYS_INLINE {
          return values.as<F>()[row * values.strides[0] + column * values.strides[1]];
        };
        if (at(grad) != 0) pairs.push(a, b, {at(ious), at(grad), &total});
      });
    }
    pairs.flush();
  });
  parallel_ranges(rows, 5.0 * across, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      for (int k = 0; k < 5; ++k) {
        double sum = 0;
        for (int64_t part = 0; part < across; ++part) sum += parts[part * rows + row].by[k];
        out.as<F>()[row * 5 + k] = sum;
      }
    }
  });
}

void box_iou_rotated_backward(const Array& out, const Array& grad, const Array& ious,
                              const Array& boxes, const Array& others, Divisor divisor) {
  const auto fill = [&]<class F>(F) {
    (ious.sizes.size() == 1 ? fill_paired_gradient<F>
                            : fill_pairwise_gradient<F>)(out, grad, ious, boxes, others, divisor);
  };
  out.dtype == Dtype::kFloat64 ? fill(0.0) : fill(0.0f);
}
