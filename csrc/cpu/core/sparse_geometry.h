// Sites, grids and windows of sparse convolutions.
#pragma once

#include <array>

#include "core/array.h"

namespace ascend_ops {

// A site's (batch, z, y, x), or a grid's sizes along those axes.
using Site = std::array<int64_t, 4>;

inline bool is_inside(const Site& site, const Site& grid) {
  const auto holds = [&](int axis) { return uint64_t(site[axis]) < uint64_t(grid[axis]); };
  return holds(0) && holds(1) && holds(2) && holds(3);
}

inline int64_t key_of(const Site& site, const Site& grid) {
  return ((site[0] * grid[1] + site[1]) * grid[2] + site[2]) * grid[3] + site[3];
}

// A contiguous [count, 4] of int32 or int64.
struct SiteRows {
  SiteRows(const Array& sites)
      : data(sites.data), count(sites.sizes[0]), is_wide(sites.dtype == Dtype::kInt64) {}

  const void* address(int64_t row) const {
    return static_cast<const char*>(data) + row * (is_wide ? 32 : 16);
  }

  Site operator[](int64_t row) const {
    const auto read = [](auto* at) { return Site{at[0], at[1], at[2], at[3]}; };
    return is_wide ? read(static_cast<const int64_t*>(data) + 4 * row)
                   : read(static_cast<const int32_t*>(data) + 4 * row);
  }

  const void* data;
  int64_t count;
  bool is_wide;
};

// Along one axis, tap t of a target at p lies at p * stride - padding + t * dilation.
struct Steps {
  int64_t taps, stride, padding, dilation;
};

// The steps along z, y and x.
using Window = std::array<Steps, 3>;

}  // namespace ascend_ops
