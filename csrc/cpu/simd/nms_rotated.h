// Non-maximum suppression of rotated boxes. Each IoU is the one that box_iou_rotated gives.

template <class F>
int64_t suppress_rotated(const Array& kept, const Array& boxes, const Array& scores,
                         const Array* categories, F threshold) {
  std::vector<RotatedBox<double>> arranged;
  const auto arrange = [&](std::span<const int64_t> rows, Bounds<F>* bounds) {
    arranged.resize(rows.size());
    parallel_ranges(rows.size(), 128, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) arranged[i] = read_rotated(boxes, rows[i], bounds[i]);
    });
  };
  const auto overlaps = [&](std::span<const int64_t> others, int64_t box) {
    F ious[kTile]{};
    PairQueue<F> pairs;
    for (size_t i = 0; i < others.size(); ++i)
      pairs.push(arranged[others[i]], arranged[box], ious + i);
    pairs.flush();
    return *std::max_element(ious, ious + others.size()) > threshold;
  };
  return suppress<F>(kept, scores, categories, threshold, {arrange, overlaps});
}

int64_t nms_rotated(const Array& kept, const Array& boxes, const Array& scores,
                    const Array* categories, double threshold) {
  if (boxes.dtype == Dtype::kFloat64)
    return suppress_rotated(kept, boxes, scores, categories, threshold);
  return suppress_rotated(kept, boxes, scores, categories, rounded_down<float>(threshold));
}
