#include "kernels/machine/views.h"

#include <torch/headeronly/util/BFloat16.h>
#include <torch/headeronly/util/Float8_e4m3fn.h>
#include <torch/headeronly/util/Float8_e5m2.h>
#include <torch/headeronly/util/Half.h>

#include <algorithm>
#include <cstring>
#include <span>
#include <type_traits>

namespace emulator::kernels {
namespace {

// Calls `visit` with a value of the C++ type. Both kinds of boolean are a bool.
template <typename Visit>
auto WithType(Type type, Visit visit) {
  switch (type) {
    case Type::kBit:
    case Type::kI1:
      return visit(bool{});
    case Type::kI8:
      return visit(int8_t{});
    case Type::kI16:
      return visit(int16_t{});
    case Type::kI32:
      return visit(int32_t{});
    case Type::kI64:
      return visit(int64_t{});
    case Type::kU8:
      return visit(uint8_t{});
    case Type::kU16:
      return visit(uint16_t{});
    case Type::kU32:
      return visit(uint32_t{});
    case Type::kF16:
      return visit(c10::Half{});
    case Type::kBf16:
      return visit(c10::BFloat16{});
    case Type::kF32:
      return visit(float{});
    case Type::kE4m3:
      return visit(c10::Float8_e4m3fn{});
    case Type::kE5m2:
      return visit(c10::Float8_e5m2{});
    default:
      return visit(double{});
  }
}

template <typename Element>
void Widen(Element element, Lane& lane) {
  if constexpr (std::is_integral_v<Element>) {
    lane.integer = element;
  } else {
    lane.real = element;
  }
}

template <typename Element>
Element Narrowed(const Lane& lane) {
  if constexpr (std::is_same_v<Element, bool>) return lane.integer & 1;
  if constexpr (std::is_integral_v<Element>) return static_cast<Element>(lane.integer);
  return static_cast<Element>(lane.real);
}

// Calls `visit(number, offset)` for each element, in row-major order.
template <typename Visit>
void ForEach(const View& view, Visit visit) {
  const int inner = view.shape.rank - 1;
  if (inner < 0) return visit(0, view.offset);
  const int64_t size = view.shape.sizes[inner], stride = view.strides[inner];
  std::array<int64_t, kMostDims> index;
  std::fill_n(index.begin(), inner, 0);
  for (int64_t number = 0, row = view.offset;; number += size) {
    if (stride == 1) {  // a separate loop, so that the compiler vectorizes it
      for (int64_t i = 0; i < size; ++i) visit(number + i, row + i);
    } else {
      for (int64_t i = 0; i < size; ++i) visit(number + i, row + i * stride);
    }
    int dim = inner - 1;
    for (; dim >= 0 && ++index[dim] == view.shape.sizes[dim]; --dim) {
      row -= (std::exchange(index[dim], 0) - 1) * view.strides[dim];
    }
    if (dim < 0) return;
    row += view.strides[dim];
  }
}

// Takes the whole bytes from the front of a dense run of bits, which are much faster to move.
std::span<char> TakeWholeBytes(View& bits) {
  if (bits.shape.rank != 1 || bits.strides[0] != 1 || bits.offset % 8 != 0) return {};
  const std::span<char> bytes(bits.start + bits.offset / 8, bits.shape.sizes[0] / 8);
  bits.offset += 8 * bytes.size();
  bits.shape.sizes[0] %= 8;
  return bytes;
}

void ReadBits(View view, Lane* lanes) {
  for (const char byte : TakeWholeBytes(view)) {
    for (int bit = 0; bit < 8; ++bit) lanes++->integer = byte >> bit & 1;
  }
  ForEach(view,
          [&](int64_t i, int64_t at) { lanes[i].integer = view.start[at >> 3] >> (at & 7) & 1; });
}

void WriteBits(View view, const Lane* lanes) {
  for (char& byte : TakeWholeBytes(view)) {
    int packed = 0;
    for (int bit = 0; bit < 8; ++bit) packed |= (lanes++->integer & 1) << bit;
    byte = static_cast<char>(packed);
  }
  ForEach(view, [&](int64_t i, int64_t at) {
    char& byte = view.start[at >> 3];
    byte = (byte & ~(1 << (at & 7))) | (lanes[i].integer & 1) << (at & 7);
  });
}

}  // namespace

int64_t Shape::Count(int first, int end) const {
  int64_t count = 1;
  for (int dim = first; dim < end; ++dim) count *= sizes[dim];
  return count;
}

void View::Append(int64_t size, int64_t stride) {
  if (size == 1) return;
  if (shape.rank > 0 && strides[shape.rank - 1] == size * stride) size *= shape.sizes[--shape.rank];
  shape.sizes[shape.rank] = size;
  strides[shape.rank++] = stride;
}

std::pair<int64_t, int64_t> View::Reach() const {
  // 128 bits, so that a huge offset cannot wrap around into bounds.
  __int128 first = offset, last = offset;
  for (int dim = 0; dim < shape.rank; ++dim) {
    (strides[dim] < 0 ? first : last) += __int128(shape.sizes[dim] - 1) * strides[dim];
  }
  const auto bytes = [&](__int128 element) {
    constexpr __int128 kFar = int64_t{1} << 56;
    const auto near = static_cast<int64_t>(std::clamp(element, -kFar, kFar));
    return type == Type::kBit ? near >> 3 : near * Width(type);
  };
  return {bytes(first), bytes(last) + Width(type)};
}

int64_t View::Runs() const {
  return shape.Count(0, shape.rank - (shape.rank > 0 && strides[shape.rank - 1] == 1));
}

int Width(Type type) {
  return WithType(type, [](auto element) { return int{sizeof element}; });
}

void Read(const View& view, Lane* lanes) {
  const char* const start = view.start;
  if (start == nullptr) return ForEach(view, [=](int64_t i, int64_t at) { lanes[i].integer = at; });
  if (view.type == Type::kBit) return ReadBits(view, lanes);
  if (view.type == Type::kI1) {
    return ForEach(view, [=](int64_t i, int64_t at) { lanes[i].integer = start[at] != 0; });
  }
  WithType(view.type, [&]<typename Element>(Element) {
    ForEach(view, [=](int64_t i, int64_t at) {
      Element element;
      std::memcpy(&element, start + at * int{sizeof element}, sizeof element);
      Widen(element, lanes[i]);
    });
  });
}

void Write(const View& view, const Lane* lanes) {
  char* const start = view.start;
  if (view.type == Type::kBit) return WriteBits(view, lanes);
  WithType(view.type, [&]<typename Element>(Element) {
    ForEach(view, [=](int64_t i, int64_t at) {
      const auto element = Narrowed<Element>(lanes[i]);
      std::memcpy(start + at * int{sizeof element}, &element, sizeof element);
    });
  });
}

void Narrow(Type type, Lane* lanes, int64_t count) {
  WithType(type, [&]<typename Element>(Element) {
    for (int64_t i = 0; i < count; ++i) Widen(Narrowed<Element>(lanes[i]), lanes[i]);
  });
}

}  // namespace emulator::kernels
