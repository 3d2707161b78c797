#include "core/box_buckets.h"

#include "core/runtime.h"

namespace ascend_ops {
namespace {

constexpr int kBoxesPerBucket = 96, kSamplesPerBucket = 2;

template <class F>
using Point = std::array<F, 4>;

template <class F>
struct Cut {
  int axis;
  F median;
};

template <class F>
void halve(std::span<Point<F>> points, std::span<Cut<F>> cuts, size_t node) {
  if (node >= cuts.size()) return;
  Point<F> steps{};
  for (size_t i = 1; i < points.size(); ++i) {
    for (int axis = 0; axis < 4; ++axis)
      steps[axis] += std::abs(points[i][axis] - points[i / 2][axis]);
  }
  const int axis = std::max_element(steps.begin(), steps.end()) - steps.begin();
  const size_t half = points.size() / 2;
  std::nth_element(points.begin(), points.begin() + half, points.end(),
                   [=](const Point<F>& a, const Point<F>& b) { return a[axis] < b[axis]; });
  cuts[node] = {axis, points[half][axis]};
  halve(points.first(half), cuts, 2 * node);
  halve(points.subspan(half), cuts, 2 * node + 1);
}

}  // namespace

template <class F>
BoxBuckets<F>::BoxBuckets(std::span<const Bounds<F>> boxes, bool is_parted)
    : bucket_of_(boxes.size()) {
  if (!is_parted) return;
  std::array<std::vector<int64_t>, kMagnitudes> parts;
  for (size_t i = 0; i < boxes.size(); ++i) {
    if (boxes[i].has_area()) parts[magnitude_of(boxes[i])].push_back(i);
  }
  // The largest part comes first, so that each part starts at a multiple of its bucket count.
  std::sort(parts.begin(), parts.end(), [](auto& a, auto& b) { return a.size() > b.size(); });
  count_ = 0;
  for (const auto& part : parts) {
    if (count_ == 0 || !part.empty()) add_buckets(boxes, part);
  }
}

template <class F>
void BoxBuckets<F>::add_buckets(std::span<const Bounds<F>> boxes, std::span<const int64_t> part) {
  const int depth = std::bit_width(part.size() / kBoxesPerBucket);
  const int64_t buckets = int64_t{1} << depth;
  std::vector<Point<F>> sample(depth ? kSamplesPerBucket * buckets : 0);
  for (size_t i = 0; i < sample.size(); ++i)
    sample[i] = boxes[part[golden_place(i, part.size())]].corners;
  std::vector<Cut<F>> cuts(buckets);  // node n has the children 2n and 2n + 1
  halve<F>(sample, cuts, 1);

  parallel_ranges(part.size(), depth, [&](int64_t begin, int64_t end) {
    constexpr int64_t kAbreast = 64;  // boxes that descend together, so their steps overlap
    for (; begin < end; begin += kAbreast) {
      const auto some = part.subspan(begin, std::min(kAbreast, end - begin));
      for (int64_t box : some) bucket_of_[box] = 1;
      for (int level = 0; level < depth; ++level) {
        for (int64_t box : some) {
          const Cut<F> cut = cuts[bucket_of_[box]];
          bucket_of_[box] = 2 * bucket_of_[box] + (boxes[box].corners[cut.axis] >= cut.median);
        }
      }
      for (int64_t box : some) bucket_of_[box] += count_ - buckets;
    }
  });
  count_ += buckets;
}

template class BoxBuckets<float>;
template class BoxBuckets<double>;

}  // namespace ascend_ops
