// Sorts boxes into small buckets of similar size and position.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>
#include <span>
#include <vector>

namespace ascend_ops {

// An upright rectangle around a shape, and the area of the shape.
template <class F>
struct Bounds {
  std::array<F, 4> corners;  // x1, y1, x2, y2
  F area;

  // A box without area has an IoU of 0 or NaN with every box.
  bool has_area() const {
    return corners[2] > corners[0] && area > 0 && area < std::numeric_limits<F>::infinity();
  }
};

constexpr int kMagnitudes = 32;

// Returns a size class, one for each factor of 8 in the longer side. Classes repeat every 2^96.
template <class F>
int magnitude_of(const Bounds<F>& box) {
  const auto [x1, y1, x2, y2] = box.corners;
  return (std::bit_cast<uint64_t>(double{std::max(x2 - x1, y2 - y1)}) >> 52) / 3 % kMagnitudes;
}

// Returns the index of sample `i` among `count` items. Golden-ratio steps avoid regular patterns.
inline int64_t golden_place(uint64_t i, int64_t count) {
  return static_cast<int64_t>(i * 0x9e3779b97f4a7c15 >> 12) * 0x1p-52 * count;
}

// Boxes are first partitioned by size class, so that a few huge boxes cannot stretch the buckets of
// the others. Each part is then halved repeatedly at the median of one of the four coordinates, and
// buckets are numbered along that tree. Only speed depends on the outcome.
template <class F>
class BoxBuckets {
 public:
  // With `is_parted` false there is one bucket.
  BoxBuckets(std::span<const Bounds<F>> boxes, bool is_parted);

  int64_t count() const { return count_; }
  int64_t operator[](int64_t box) const { return bucket_of_[box]; }

 private:
  void add_buckets(std::span<const Bounds<F>> boxes, std::span<const int64_t> part);

  std::vector<int64_t> bucket_of_;
  int64_t count_ = 1;
};

}  // namespace ascend_ops
