// Stable sorts in linear time. Being stable, they give one order on any number of threads.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "core/runtime.h"

namespace ascend_ops {

struct Keyed {
  uint64_t key;
  int64_t index;
};

// By key and then by index. It does not branch, since sorting would mispredict.
inline constexpr auto precedes = [](const Keyed& a, const Keyed& b) -> bool {
  return (a.key < b.key) | ((a.key == b.key) & (a.index < b.index));
};

// Puts `item_of(i)` for each i below `count` into `sorted`, by `bucket_of(i)`. Those whose bucket
// is not below `buckets` are left out. Gives where each bucket ends. Place must hold `count`.
template <class Place, class Item, class BucketOf, class ItemOf>
std::vector<Place> counting_sort(Item* sorted, int64_t count, uint64_t buckets, BucketOf bucket_of,
                                 ItemOf item_of) {
  // Each thread counts for itself, so their number is bounded to keep memory linear.
  const int64_t parts = std::clamp<int64_t>(4 * count / (buckets + 1), 1, threads_for(4.0 * count));
  const int64_t step = ceil_div(count, parts);
  std::vector<std::vector<Place>> places(parts);
  const auto in_parts = [&](const std::function<void(int64_t)>& part) {
    parts == 1 ? part(0) : run_workers(parts, part);
  };

  // The parts copy what they use, which could otherwise change with any store.
  in_parts([=, &places](int64_t part) {
    places[part].resize(buckets);
    Place* const counts = places[part].data();
    const auto bucket_at = bucket_of;
    const uint64_t limit = buckets;
    for (int64_t i = part * step, end = std::min(count, i + step); i < end; ++i) {
      if (const uint64_t bucket = bucket_at(i); bucket < limit) ++counts[bucket];
    }
  });
  Place total = 0;
  for (uint64_t bucket = 0; bucket < buckets; ++bucket) {
    for (std::vector<Place>& of_part : places) total += std::exchange(of_part[bucket], total);
  }
  in_parts([=, &places](int64_t part) {
    Place* const next = places[part].data();
    Item* const out = sorted;
    const auto bucket_at = bucket_of;
    const auto item_at = item_of;
    const uint64_t limit = buckets;
    const auto place_of = [=](uint64_t bucket) {
      return bucket < limit ? out + next[bucket]++ : nullptr;
    };
    const int64_t end = std::min(count, (part + 1) * step);
    int64_t i = part * step;
    // In stages, since a load may have to wait until the stores before it know their addresses.
    for (; i + 8 <= end; i += 8) {
      uint64_t some[8];
      Item* places[8];
      _Pragma("GCC unroll 8") for (int j = 0; j < 8; ++j) some[j] = bucket_at(i + j);
      _Pragma("GCC unroll 8") for (int j = 0; j < 8; ++j) places[j] = place_of(some[j]);
      _Pragma("GCC unroll 8") for (int j = 0; j < 8; ++j) {
        if (!places[j]) continue;
        *places[j] = item_at(i + j);
        // Many buckets are more streams than the CPU follows. The address may lie past the array.
        __builtin_prefetch(reinterpret_cast<void*>(reinterpret_cast<uintptr_t>(places[j]) + 64));
      }
    }
    for (; i < end; ++i) {
      if (Item* const place = place_of(bucket_at(i))) *place = item_at(i);
    }
  });
  return std::move(places.back());
}

// Sorts by the bits of `key_of(item)` that are set in `varying`. Gives `items` or `spare`,
// whichever holds the result.
template <class Item, class KeyOf>
Item* radix_sort(Item* items, Item* spare, int64_t count, uint64_t varying, KeyOf key_of) {
  const int widest = std::clamp<int>(std::bit_width<uint64_t>(count) - 1, 6, 11);
  while (varying) {
    const int shift = std::countr_zero(varying), left = std::bit_width(varying) - shift;
    const uint64_t mask = (uint64_t{1} << ceil_div(left, ceil_div(left, widest))) - 1;
    counting_sort<size_t>(
        spare, count, mask + 1, [=](int64_t i) { return key_of(items[i]) >> shift & mask; },
        [=](int64_t i) { return items[i]; });
    std::swap(items, spare);
    varying &= ~(mask << shift);
  }
  return items;
}

// By key. If the indices rise to begin with, they then do so among equal keys.
inline void radix_sort(std::vector<Keyed>& items) {
  if (items.size() < 64) return std::sort(items.begin(), items.end(), precedes);
  uint64_t varying = 0;
  for (const Keyed& item : items) varying |= item.key ^ items[0].key;
  std::vector<Keyed> spare(items.size());
  const auto key_of = [](const Keyed& item) { return item.key; };
  if (radix_sort(items.data(), spare.data(), items.size(), varying, key_of) != items.data())
    items.swap(spare);
}

}  // namespace ascend_ops
