// A stable sort in linear time.
#pragma once

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <vector>

namespace ascend_ops {

struct Keyed {
  uint64_t key;
  int64_t index;
};

// By key and then by index. It does not branch, since sorting would mispredict.
inline constexpr auto precedes = [](const Keyed& a, const Keyed& b) -> bool {
  return (a.key < b.key) | ((a.key == b.key) & (a.index < b.index));
};

// By key. If the indices rise to begin with, they then do so among equal keys.
inline void radix_sort(std::vector<Keyed>& items) {
  if (items.size() < 64) return std::sort(items.begin(), items.end(), precedes);
  uint64_t varying = 0;
  for (const Keyed& item : items) varying |= item.key ^ items[0].key;
  std::vector<Keyed> sorted(items.size());
  for (int shift = 0; shift < 64; shift += 8) {
    if ((varying >> shift & 255) == 0) continue;
    size_t places[256] = {};
    for (const Keyed& item : items) ++places[item.key >> shift & 255];
    std::exclusive_scan(places, places + 256, places, size_t{0});
    for (const Keyed& item : items) sorted[places[item.key >> shift & 255]++] = item;
    items.swap(sorted);
  }
}

}  // namespace ascend_ops
