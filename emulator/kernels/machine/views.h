// Moves elements between strided memory and dense lanes.
#pragma once

#include <array>
#include <utility>

#include "kernels/machine/program.h"

namespace emulator::kernels {

struct Shape {
  int rank = 0;
  std::array<int64_t, kMostDims> sizes;

  int64_t Count(int first, int end) const;
  int64_t Count() const { return Count(0, rank); }
};

// Offsets and strides count elements. No dimension is empty.
struct View {
  Type type;
  char* start;  // null if each element is its own offset
  int64_t offset;
  Shape shape = {};
  std::array<int64_t, kMostDims> strides;

  // Adds an innermost dimension, merged with the one before it if that gives the same elements.
  void Append(int64_t size, int64_t stride);
  // Returns the view's first byte and the byte after its last, as offsets from `start`.
  std::pair<int64_t, int64_t> Reach() const;
  // Returns the number of runs of adjacent elements.
  int64_t Runs() const;
};

int Width(Type type);
inline bool IsReal(Type type) { return type >= Type::kF16; }

void Read(const View& view, Lane* lanes);
void Write(const View& view, const Lane* lanes);
// Rounds or wraps each lane, as storing it would.
void Narrow(Type type, Lane* lanes, int64_t count);

// Calls `visit(start, end)` with the addresses of each run of adjacent elements.
template <typename Visit>
void ForEachRun(const View& view, const Visit& visit) {
  const int rank = view.shape.rank, outer = rank - (rank > 0 && view.strides[rank - 1] == 1);
  const int64_t length = outer < rank ? view.shape.sizes[outer] : 1;
  const int64_t bits = view.type == Type::kBit ? 1 : 8 * Width(view.type);
  const auto start = reinterpret_cast<uintptr_t>(view.start);
  const auto walk = [&](const auto& walk, int dim, int64_t at) -> void {
    if (dim == outer)
      return visit(start + (at * bits >> 3), start + (((at + length) * bits + 7) >> 3));
    const int64_t size = view.strides[dim] == 0 ? 1 : view.shape.sizes[dim];
    for (int64_t i = 0; i < size; ++i) walk(walk, dim + 1, at + i * view.strides[dim]);
  };
  walk(walk, 0, view.offset);
}

}  // namespace emulator::kernels
