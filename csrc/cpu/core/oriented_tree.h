// Finds, among many long and thin rotated boxes, the few whose IoU with a given one may be above a
// threshold. The upright bounds of such boxes are mostly empty, and overlap when the boxes do not.
#pragma once

#include <cmath>
#include <memory>
#include <vector>

#include "core/box_index.h"

namespace ascend_ops {

// A rectangle by its centre, the direction of its longer sides and half of each side.
struct OrientedBox {
  double x, y, cosine, sine, half_length, half_thickness;

  bool has_area() const { return !std::isnan(x); }
  double area() const { return 4 * half_length * half_thickness; }
};

// `boxes` are numbered from `first`, and no coordinate or side is over 2^1021. `threshold` is 0 or
// more.
std::unique_ptr<BoxIndex> oriented_tree(std::vector<OrientedBox> boxes, int64_t first,
                                        double threshold);

}  // namespace ascend_ops
