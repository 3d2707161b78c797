// The sorts that non-maximum suppression needs. They use no vectors, so all widths share them.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "core/radix_sort.h"

namespace ascend_ops {

// Returns the rows of the `count` lowest ranks, lowest first. Equal ranks are ordered by row. It
// overwrites `ranks`.
std::vector<int64_t> lowest_rows(std::span<uint64_t> ranks, int64_t count);

// Sorts the items by `precedes`, whatever their initial order.
void sort_by_key_and_index(std::vector<Keyed>& items);

// Groups `numbers` by `part_of` into `sorted`, and returns where each part ends.
std::vector<int64_t> sort_by_part(int64_t* sorted, const int64_t* numbers, const uint8_t* part_of,
                                  int64_t count, int parts);

// Returns the category of an input row. The function is empty if there are no categories.
using Categories = std::function<int64_t(int64_t row)>;

// Groups rows by category, and keeps their given order within each category.
class RowsByCategory {
 public:
  RowsByCategory(std::span<const int64_t> rows, const Categories& categories);

  std::span<const int64_t> rows() const { return sorted_.empty() ? given_ : sorted_; }
  // Category i lies from `starts()[i]` to `starts()[i + 1]`.
  std::span<const int64_t> starts() const { return starts_; }

  // Copies the rows that stay to `kept`, in their given order, until it is full. Returns the count.
  // `stays` is in the order of `rows()`.
  int64_t pick(std::span<int64_t> kept, const char* stays) const;

 private:
  std::span<const int64_t> given_;
  std::vector<int64_t> sorted_, place_of_, starts_{0};
};

}  // namespace ascend_ops
