#include "core/ranking.h"

#include <algorithm>

namespace ascend_ops {

std::vector<int64_t> lowest_rows(std::span<uint64_t> ranks, int64_t count) {
  const int64_t total = ranks.size();
  const Scratch<uint64_t> spare(total);
  uint64_t varying = 0, highest = ~uint64_t{0};
  for (const uint64_t rank : ranks) varying |= rank ^ ranks[0];
  if (count < total / 4) {
    std::nth_element(&spare[0], &spare[count], std::copy_n(ranks.data(), total, &spare[0]));
    highest = spare[count];
  }
  std::vector<int64_t> rows(count);
  if (total < 32 || (varying | total) >> 32) {
    std::vector<Keyed> items;
    items.reserve(count);
    for (int64_t row = 0; row < total; ++row) {
      if (ranks[row] <= highest) items.push_back({ranks[row], row});
    }
    radix_sort(items);
    for (int64_t i = 0; i < count; ++i) rows[i] = items[i].index;
    return rows;
  }
  // Here a row and its rank fit one word, which halves the bytes that the passes move.
  int64_t size = 0;
  for (int64_t row = 0; row < total; ++row) {
    const uint64_t rank = ranks[row];
    ranks[size] = uint64_t(row) << 32 | uint32_t(rank), size += rank <= highest;
  }
  const uint64_t* const sorted =
      radix_sort(ranks.data(), spare.get(), size, varying, [](uint64_t item) { return item; });
  for (int64_t i = 0; i < count; ++i) rows[i] = sorted[i] >> 32;
  return rows;
}

void sort_by_key_and_index(std::vector<Keyed>& items) {
  radix_sort(items);
  for (auto run = items.begin(), end = run; run != items.end(); run = end) {
    while (end != items.end() && end->key == run->key) ++end;
    if (end - run > 1) std::sort(run, end, precedes);
  }
}

std::vector<int64_t> sort_by_part(int64_t* sorted, const int64_t* numbers, const uint8_t* part_of,
                                  int64_t count, int parts) {
  return counting_sort<int64_t>(
      sorted, count, parts, [=](int64_t i) { return part_of[i]; },
      [=](int64_t i) { return numbers[i]; });
}

RowsByCategory::RowsByCategory(std::span<const int64_t> rows, const Categories& categories)
    : given_(rows) {
  const int64_t count = rows.size();
  if (categories) {
    std::vector<Keyed> order(count);
    for (int64_t i = 0; i < count; ++i) order[i] = {uint64_t(categories(rows[i])), i};
    radix_sort(order);
    sorted_.resize(count), place_of_.resize(count);
    for (int64_t i = 0; i < count; ++i) {
      if (i > 0 && order[i].key != order[i - 1].key) starts_.push_back(i);
      sorted_[i] = rows[order[i].index], place_of_[order[i].index] = i;
    }
  }
  starts_.push_back(count);
}

int64_t RowsByCategory::pick(std::span<int64_t> kept, const char* stays) const {
  const int64_t* const place_of = place_of_.empty() ? nullptr : place_of_.data();
  const auto does_stay = [&](int64_t i) { return stays[place_of ? place_of[i] : i]; };
  int64_t filled = 0, end = given_.size();
  while (end > 0 && !does_stay(end - 1)) --end;
  // Which rows stay is hard to predict, so each is written, and the next may overwrite it.
  for (int64_t i = 0; i < end && filled < std::ssize(kept); ++i)
    kept[filled] = given_[i], filled += does_stay(i);
  return filled;
}

}  // namespace ascend_ops
