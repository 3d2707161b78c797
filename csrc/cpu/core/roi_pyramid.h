// The feature maps of a call to RoI align, and which boxes each of them serves.
#pragma once

#include <algorithm>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include "core/roi_geometry.h"

namespace ascend_ops {

struct Level {
  Array map;
  Grid grid;
};

// The levels have the same dtype, and differ only in height, width and scale.
struct Pyramid {
  std::span<const Level> levels;
  Array boxes;
  const Array* level_of_box = nullptr;  // int64; may be null for one level

  // Returns the boxes' footprints from locate_images, grouped by level.
  std::vector<std::vector<Footprint>> locate_boxes() const {
    std::vector<std::vector<Footprint>> located(levels.size());
    std::vector<Footprint> all = locate_images(boxes, levels[0].grid);
    if (level_of_box) {
      for (const Footprint& footprint : all) located[level_of(footprint.row)].push_back(footprint);
    } else {
      located[0] = std::move(all);
    }
    return located;
  }

 private:
  int64_t level_of(int64_t box) const {
    const int64_t level = level_of_box->as<int64_t>()[box * level_of_box->strides[0]];
    if (level >= 0 && level < std::ssize(levels)) return level;
    throw std::out_of_range(std::string(levels[0].grid.op) + ": levels[" + std::to_string(box) +
                            "] must be the index of a feature map, in [0, " +
                            std::to_string(levels.size()) + "), got " + std::to_string(level));
  }
};

// A box's level is the number of `least_areas` that its area reaches, compared in the boxes' dtype.
template <class F>
void choose_levels(const Array& levels, const Array& boxes, std::span<const double> least_areas) {
  for (int64_t box = 0; box < boxes.sizes[0]; ++box) {
    const auto side = [&](int column) {
      const F last = box_entry(boxes, box, column + 2);
      return are_rotated(boxes) ? last : last - static_cast<F>(box_entry(boxes, box, column));
    };
    const F area = side(1) * side(2);
    levels.as<int64_t>()[box * levels.strides[0]] =
        std::ranges::count_if(least_areas, [&](F least) { return area >= least; });
  }
}

}  // namespace ascend_ops
