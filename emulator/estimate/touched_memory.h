// The set of memory that a launch has touched. Repeated accesses count once.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <unordered_map>

namespace emulator::estimate {

class TouchedMemory {
 public:
  // Returns whether any of the range is new.
  bool Add(uint64_t start, uint64_t bytes) {
    const int64_t before = sectors_;
    const uint64_t end = bytes ? (start + bytes - 1) / kSectorBytes + 1 : 0;
    for (uint64_t sector = start / kSectorBytes; sector < end;) {
      const uint64_t count = std::min(end - sector, 64 - sector % 64);
      const uint64_t bits = ~uint64_t{0} >> (64 - count) << sector % 64;
      uint64_t& word = Word(sector / 64);
      if (bits & ~word) sectors_ += std::popcount(bits & ~word);
      word |= bits;
      sector += count;
    }
    return sectors_ > before;
  }

  int64_t Bytes() const { return sectors_ * kSectorBytes; }

 private:
  static constexpr uint64_t kSectorBytes = 32, kPageWords = 512;
  using Page = std::array<uint64_t, kPageWords>;

  uint64_t& Word(uint64_t index) {
    if (!page_ || page_number_ != index / kPageWords) {
      page_ = &pages_[page_number_ = index / kPageWords];
    }
    return (*page_)[index % kPageWords];
  }

  std::unordered_map<uint64_t, Page> pages_;
  Page* page_ = nullptr;
  uint64_t page_number_ = 0;
  int64_t sectors_ = 0;
};

}  // namespace emulator::estimate
