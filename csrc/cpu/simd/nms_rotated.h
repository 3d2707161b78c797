// Non-maximum suppression of rotated boxes. Each IoU is the one that box_iou_rotated gives.

// Whether their upright bounds would, on average, be many times as large as the boxes.
bool are_thin(std::span<const RotatedBox<double>> boxes) {
  constexpr double kThin = 16;
  double aspects = 0;
  for (const auto& box : boxes) {
    const auto [thickness, length] = std::minmax(box.half_width, box.half_height);
    if (!std::isnan(box.x)) aspects += length / thickness;
  }
  return aspects > kThin * boxes.size();
}

OrientedBox oriented(const RotatedBox<double>& box) {
  constexpr double kScale = 1.0 / 16;  // so that no sum of coordinates overflows
  const double x = box.x * kScale, y = box.y * kScale, sine = box.tangent * box.cosine;
  const double half_width = box.half_width * kScale, half_height = box.half_height * kScale;
  if (half_width >= half_height) return {x, y, box.cosine, -sine, half_width, half_height};
  return {x, y, sine, box.cosine, half_height, half_width};
}

template <class F>
int64_t suppress_rotated(const Array& kept, const Array& boxes, const Array& scores,
                         const Array* categories, F threshold) {
  std::vector<RotatedBox<double>> arranged;
  const auto arrange = [&](std::span<const int64_t> rows, Bounds<F>* bounds) {
    arranged.resize(rows.size());
    parallel_ranges(rows.size(), 128, [&](int64_t begin, int64_t end) {
      read_rotated(boxes, begin, end, arranged.data() + begin, bounds + begin,
                   [&](int64_t i) { return rows[i]; });
    });
  };
  const auto overlaps = [&](std::span<const int64_t> others, int64_t box) {
    F ious[kTile]{};
    auto pairs = iou_queue<F>(false);
    for (size_t i = 0; i < others.size(); ++i)
      pairs.push(arranged[others[i]], arranged[box], ious + i);
    pairs.flush();
    return *std::max_element(ious, ious + others.size()) > threshold;
  };
  const auto index = [&](int64_t begin, int64_t end) -> std::unique_ptr<BoxIndex> {
    const auto some = std::span(arranged).subspan(begin, end - begin);
    if (!(threshold >= 0 && are_thin(some))) return nullptr;
    std::vector<OrientedBox> thin(some.size());
    for (size_t i = 0; i < some.size(); ++i) thin[i] = oriented(some[i]);
    return oriented_tree(std::move(thin), begin, threshold);
  };
  return suppress<F>(kept, scores, categories, threshold, {arrange, overlaps, index});
}

int64_t nms_rotated(const Array& kept, const Array& boxes, const Array& scores,
                    const Array* categories, double threshold) {
  if (boxes.dtype == Dtype::kFloat64)
    return suppress_rotated(kept, boxes, scores, categories, threshold);
  return suppress_rotated(kept, boxes, scores, categories, rounded_down<float>(threshold));
}
