// Non-maximum suppression of upright boxes, which are their own bounds.

template <class F>
ALWAYS_INLINE inline Bounds<F> upright_bounds(const F* row, int64_t step) {
  const F x1 = row[0], y1 = row[step], x2 = row[2 * step], y2 = row[3 * step];
  return {{x1, y1, x2, y2}, (x2 - x1) * (y2 - y1)};
}

template <class F>
class UprightShapes : public Shapes<F> {
 public:
  // `locate(row)` gives a box's first coordinate, and the others lie `step` apart.
  template <class Locate>
  UprightShapes(Locate locate, int64_t step, F threshold) {
    this->arrange = [=, this](std::span<const int64_t> rows, Bounds<F>* bounds) {
      arranged_ = bounds;
      parallel_ranges(rows.size(), 4, [&](int64_t begin, int64_t end) {
        for (int64_t i = begin; i < end; ++i) bounds[i] = upright_bounds(locate(rows[i]), step);
      });
    };
    this->are_upright = true;
    this->overlaps = [=, this](std::span<const int64_t> others, int64_t box) {
      for (int64_t other : others) {
        if (upright_iou(arranged_[other], arranged_[box]) > threshold) return true;
      }
      return false;
    };
  }
  UprightShapes(const UprightShapes&) = delete;

 private:
  mutable const Bounds<F>* arranged_ = nullptr;
};

template <class F>
int64_t suppress_upright(const Array& kept, const Array& boxes, const Array& scores,
                         const Array* categories, F threshold) {
  const auto locate = [&](int64_t row) { return boxes.as<F>() + row * boxes.strides[0]; };
  return suppress<F>(kept, scores, categories, threshold,
                     UprightShapes<F>(locate, boxes.strides[1], threshold));
}

int64_t nms(const Array& kept, const Array& boxes, const Array& scores, const Array* categories,
            double threshold) {
  if (boxes.dtype == Dtype::kFloat64)
    return suppress_upright(kept, boxes, scores, categories, threshold);
  return suppress_upright(kept, boxes, scores, categories, rounded_down<float>(threshold));
}
