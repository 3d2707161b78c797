// Shadow memory: a cell for each byte. The 32 bytes of a sector share one cell until an access
// covers only some of them.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <memory>
#include <unordered_map>

namespace emulator::kernels {

template <typename Cell>
class Shadow {
 public:
  // Calls `visit(cell, address)` for each cell of the range. `equalizes` promises that the visit
  // leaves all cells equal, so that the bytes of a whole sector can share one cell again.
  template <typename Visit>
  void ForEach(uintptr_t start, uintptr_t end, bool equalizes, Visit visit) {
    for (uintptr_t first = start - start % kSectorBytes; first < end; first += kSectorBytes) {
      Sector& sector = SectorAt(first);
      const uintptr_t from = std::max(first, start), to = std::min(first + kSectorBytes, end);
      const bool is_whole = to - from == kSectorBytes;
      if (is_whole && !sector.is_divided) {
        visit(sector.shared, first);
        continue;
      }
      if (!sector.is_divided) {
        if (!sector.bytes) sector.bytes = std::make_unique<std::array<Cell, kSectorBytes>>();
        sector.bytes->fill(sector.shared);
      }
      for (uintptr_t byte = from; byte < to; ++byte) visit((*sector.bytes)[byte - first], byte);
      sector.is_divided = !(is_whole && equalizes);
      if (!sector.is_divided) sector.shared = sector.bytes->front();
    }
  }

 private:
  static constexpr uintptr_t kSectorBytes = 32, kPageBytes = 8192;

  struct Sector {
    Cell shared;
    bool is_divided = false;
    std::unique_ptr<std::array<Cell, kSectorBytes>> bytes;
  };
  using Page = std::array<Sector, kPageBytes / kSectorBytes>;

  Sector& SectorAt(uintptr_t address) {
    const uintptr_t wanted = address / kPageBytes;
    auto& [number, page] = recent_[wanted % recent_.size()];
    if (!page || number != wanted) page = &pages_[number = wanted];
    return (*page)[address % kPageBytes / kSectorBytes];
  }

  std::unordered_map<uintptr_t, Page> pages_;
  std::array<std::pair<uintptr_t, Page*>, 256> recent_ = {};
};

}  // namespace emulator::kernels
