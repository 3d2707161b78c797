// Runs the 16-byte kernels on fixed input, without torch, and prints a hash of each result.
#include <algorithm>
#include <bit>
#include <cstdio>
#include <cstring>
#include <random>
#include <string>
#include <vector>

#include "core/kernels.h"

namespace ascend_ops {

int64_t thread_count() { return 1; }
void run_workers(int64_t count, const std::function<void(int64_t)>& worker) {
  for (int64_t i = 0; i < count; ++i) worker(i);
}

namespace {

std::mt19937_64 random_bits;  // its output is the same everywhere, unlike a distribution's

int item_size(Dtype dtype) {
  if (dtype == Dtype::kFloat16 || dtype == Dtype::kBFloat16) return 2;
  return dtype == Dtype::kFloat32 || dtype == Dtype::kInt32 ? 4 : 8;
}

uint64_t infinity_bits(Dtype dtype) {
  if (dtype == Dtype::kFloat16) return 0x7c00;
  if (dtype == Dtype::kBFloat16) return 0x7f80;
  return dtype == Dtype::kFloat32 ? 0x7f800000 : 0x7ff0000000000000;
}

struct Buffer {
  Dtype dtype;
  std::vector<int64_t> sizes, strides;
  int64_t count = 1;
  std::vector<char> bytes;

  Buffer(Dtype dtype, std::vector<int64_t> shape) : dtype(dtype), sizes(shape), strides(shape) {
    for (int dim = sizes.size() - 1; dim >= 0; count *= sizes[dim--]) strides[dim] = count;
    bytes.resize(count * item_size(dtype));
  }

  operator Array() { return {bytes.data(), dtype, sizes, strides}; }

  void set_bits(int64_t index, uint64_t bits) {
    std::memcpy(&bytes[index * item_size(dtype)], &bits, item_size(dtype));
  }

  // Magnitudes around 1 of either sign, and one NaN.
  Buffer& randomize() {
    const int top = 8 * item_size(dtype) - 1;
    const uint64_t infinity = infinity_bits(dtype), doubling = infinity & -infinity;
    const uint64_t one = infinity / doubling / 2 * doubling;
    for (int64_t i = 0; i < count; ++i) {
      const uint64_t bits = random_bits();
      set_bits(i, (one - 4 * doubling + bits % (8 * doubling)) | (bits >> 63) << top);
    }
    set_bits(count / 3, infinity | doubling / 2);
    return *this;
  }

  // The sign and payload of a computed NaN are the processor's choice, so they are left out.
  void print(const std::string& name) const {
    const bool floating = dtype != Dtype::kInt32 && dtype != Dtype::kInt64;
    const uint64_t magnitude = ~0ull >> (65 - 8 * item_size(dtype));
    uint64_t hash = 0;
    for (int64_t i = 0; i < count; ++i) {
      uint64_t bits = 0;
      std::memcpy(&bits, &bytes[i * item_size(dtype)], item_size(dtype));
      if (floating && (bits & magnitude) > infinity_bits(dtype)) bits = magnitude;
      hash = (std::rotl(hash, 5) ^ bits) * 0x9e3779b97f4a7c15;
    }
    std::printf("%s %016llx\n", name.c_str(), static_cast<unsigned long long>(hash));
  }
};

// Rows of `columns` numbers that end in (x1, y1, x2, y2); any before those are 0.
Buffer random_boxes(int64_t count, int64_t columns) {
  Buffer boxes(Dtype::kFloat32, {count, columns});
  for (int64_t row = 0; row < count; ++row) {
    float* corners = Array(boxes).as<float>() + (row + 1) * columns - 4;
    for (int axis : {0, 1}) {
      corners[axis] = random_bits() % 600 / 10.0f - 8;
      corners[axis + 2] = corners[axis] + random_bits() % 400 / 10.0f;
    }
  }
  return boxes;
}

void run_pooling(Dtype dtype, int64_t channels, const std::string& name) {
  Buffer map = Buffer(dtype, {1, channels, 19, 23}).randomize(), grad_map = map;
  Buffer boxes = random_boxes(40, 5), bins(dtype, {40, channels, 7, 5});
  Buffer cells(Dtype::kInt32, bins.sizes);
  const Array argmax = cells;
  const Grid grid{"driver", 1, {19, 23}, {7, 5}, {0.3, 0.4}};
  kKernels16.roi_pool(bins, nullptr, map, boxes, grid);
  bins.print("roi_pool" + name);
  kKernels16.roi_pool(bins, &argmax, map, boxes, grid);
  cells.print("argmax" + name);
  kKernels16.roi_pool_backward(grad_map, bins, argmax, boxes, grid);
  grad_map.print("roi_pool_backward" + name);
  for (const Sampling sampling : {Sampling{-1, true}, Sampling{2, false}}) {
    kKernels16.roi_align(bins, map, boxes, grid, sampling);
    bins.print("roi_align" + name);
    kKernels16.roi_align_backward(grad_map, bins, boxes, grid, sampling);
    grad_map.print("roi_align_backward" + name);
  }
}

void run_all(Dtype dtype, const std::string& name) {
  for (int64_t channels : {3, 37}) run_pooling(dtype, channels, name);

  Buffer values = Buffer(dtype, {700, 45}).randomize(), pairs(dtype, {700, 45, 2});
  kKernels16.complex(pairs, values, Buffer(dtype, {45}).randomize());
  pairs.print("complex" + name);
  for (const int64_t dim : {0, 1}) {
    Buffer variance(dtype, {values.sizes[1 - dim]}), mean = variance;
    kKernels16.var_mean(variance, mean, values, {&dim, 1}, 1);
    variance.print("variance" + name);
    mean.print("mean" + name);
  }

  Buffer kept(Dtype::kInt64, {900}), boxes = random_boxes(900, 4);
  kKernels16.nms(kept, boxes, Buffer(dtype, {900}).randomize(), nullptr, 0.5);
  kept.print("nms" + name);
}

}  // namespace
}  // namespace ascend_ops

int main() {
  using namespace ascend_ops;
  run_all(Dtype::kFloat16, "/float16");
  run_all(Dtype::kBFloat16, "/bfloat16");
  run_all(Dtype::kFloat32, "/float32");
  run_all(Dtype::kFloat64, "/float64");
}
