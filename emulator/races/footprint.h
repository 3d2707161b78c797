// The exact set of bytes that some work touches.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace emulator {

class Footprint {
 public:
  struct Range {
    uintptr_t start, end;
  };

  void Add(const void* start, int64_t bytes);
  // Adds a strided array whose elements have `width` bytes. The strides count elements.
  void Add(const void* first, int64_t width, std::span<const int64_t> sizes,
           std::span<const int64_t> strides);

  // Returns the ranges in ascending order, with a gap between any two.
  const std::vector<Range>& Ranges() const;
  int64_t Bytes() const;
  int64_t SharedBytes(const Footprint& other) const;

 private:
  mutable std::vector<Range> ranges_;
  mutable size_t in_order_ = 0;  // how many ranges at the front are already sorted
};

}  // namespace emulator
