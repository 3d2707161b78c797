// Sorts boxes into small buckets of like size and place.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>
#include <span>
#include <vector>

#include "core/runtime.h"

namespace ascend_ops {

// An upright rectangle around a shape, and the area of the shape.
template <class F>
struct Bounds {
  std::array<F, 4> corners;  // x1, y1, x2, y2
  F area;

  // If not, its IoU with anything is 0 or NaN.
  bool has_area() const {
    return corners[2] > corners[0] && area > 0 && area < std::numeric_limits<F>::infinity();
  }
};

// Boxes are first parted by the magnitude of their size, so that a few huge ones cannot stretch the
// buckets of the others. Each part is then halved again and again, at the median of one of the four
// coordinates, and buckets are numbered along that tree. Only speed depends on the outcome.
template <class F>
class BoxBuckets {
 public:
  // With `is_parted` false there is one bucket.
  BoxBuckets(std::span<const Bounds<F>> boxes, bool is_parted) : bucket_of_(boxes.size()) {
    if (!is_parted) return;
    std::array<std::vector<int64_t>, kMagnitudes> parts;
    for (size_t i = 0; i < boxes.size(); ++i) {
      if (boxes[i].has_area()) parts[magnitude(boxes[i])].push_back(i);
    }
    // The largest first, so that each part starts at a multiple of its count of buckets.
    std::sort(parts.begin(), parts.end(), [](auto& a, auto& b) { return a.size() > b.size(); });
    count_ = 0;
    for (const auto& part : parts) {
      if (count_ == 0 || !part.empty()) add_buckets(boxes, part);
    }
  }

  int64_t count() const { return count_; }
  int64_t operator[](int64_t box) const { return bucket_of_[box]; }

 private:
  static constexpr int kBoxesPerBucket = 96, kSamplesPerBucket = 2, kMagnitudes = 32;
  using Point = std::array<F, 4>;

  struct Cut {
    int axis;
    F median;
  };

  // Steps of 8 in the longer side. Those that are 2^96 apart share a number.
  static int magnitude(const Bounds<F>& box) {
    const auto [x1, y1, x2, y2] = box.corners;
    return (std::bit_cast<uint64_t>(double{std::max(x2 - x1, y2 - y1)}) >> 52) / 3 % kMagnitudes;
  }

  void add_buckets(std::span<const Bounds<F>> boxes, std::span<const int64_t> part) {
    const int depth = std::bit_width(part.size() / kBoxesPerBucket);
    const int64_t buckets = int64_t{1} << depth;
    std::vector<Point> sample(depth ? kSamplesPerBucket * buckets : 0);
    for (size_t i = 0; i < sample.size(); ++i) {  // by the golden ratio, which fits no pattern
      const double place = (i * 0x9e3779b97f4a7c15 >> 12) * 0x1p-52;
      sample[i] = boxes[part[static_cast<size_t>(place * part.size())]].corners;
    }
    std::vector<Cut> cuts(buckets);  // node n has the children 2n and 2n + 1
    halve(sample, cuts, 1);

    parallel_ranges(part.size(), depth, [&](int64_t begin, int64_t end) {
      constexpr int64_t kAbreast = 64;  // so that no step waits for the one before
      for (; begin < end; begin += kAbreast) {
        const auto some = part.subspan(begin, std::min(kAbreast, end - begin));
        for (int64_t box : some) bucket_of_[box] = 1;
        for (int level = 0; level < depth; ++level) {
          for (int64_t box : some) {
            const Cut cut = cuts[bucket_of_[box]];
            bucket_of_[box] = 2 * bucket_of_[box] + (boxes[box].corners[cut.axis] >= cut.median);
          }
        }
        for (int64_t box : some) bucket_of_[box] += count_ - buckets;
      }
    });
    count_ += buckets;
  }

  static void halve(std::span<Point> points, std::span<Cut> cuts, size_t node) {
    if (node >= cuts.size()) return;
    Point steps{};
    for (size_t i = 1; i < points.size(); ++i) {
      for (int axis = 0; axis < 4; ++axis)
        steps[axis] += std::abs(points[i][axis] - points[i / 2][axis]);
    }
    const int axis = std::max_element(steps.begin(), steps.end()) - steps.begin();
    const size_t half = points.size() / 2;
    std::nth_element(points.begin(), points.begin() + half, points.end(),
                     [=](const Point& a, const Point& b) { return a[axis] < b[axis]; });
    cuts[node] = {axis, points[half][axis]};
    halve(points.first(half), cuts, 2 * node);
    halve(points.subspan(half), cuts, 2 * node + 1);
  }

  std::vector<int64_t> bucket_of_;
  int64_t count_ = 1;
};

}  // namespace ascend_ops
