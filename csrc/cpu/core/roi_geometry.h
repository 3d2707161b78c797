// Finds the pixels of the feature map that each bin of a box reads. Every rounding here is part of
// the operators' definition.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <sstream>
#include <vector>

#include "core/array.h"
#include "core/runtime.h"

namespace ascend_ops {

// The pixels [start, end) along one axis.
struct Span {
  int32_t start = 0, end = 0;

  int64_t size() const { return end - start; }
  bool empty() const { return end <= start; }

  void include(Span other) {
    if (other.empty()) return;
    *this = empty() ? other : Span{std::min(start, other.start), std::max(end, other.end)};
  }
};

// The size of the feature map, the bins of a box, and the boxes' scale. Pairs are (y, x).
struct Grid {
  const char* op;  // for error messages
  int64_t images;
  std::array<int64_t, 2> map, bins;
  std::array<double, 2> scale;

  int64_t bin_count() const { return bins[0] * bins[1]; }
};

// What scheduling needs to know about a box.
struct Footprint {
  int64_t row = 0;  // index into the call's boxes and its result
  int64_t image = 0;
  bool finite = true;
  std::array<Span, 2> pixels;  // bounds all that the box reads
  double reads = 0;            // per channel

  bool empty() const { return pixels[0].empty() || pixels[1].empty(); }
};

inline bool are_rotated(const Array& boxes) { return boxes.sizes[1] == 6; }

inline double box_entry(const Array& boxes, int64_t box, int64_t column) {
  const int64_t at = box * boxes.strides[0] + column * boxes.strides[1];
  return boxes.dtype == Dtype::kFloat64 ? boxes.as<double>()[at] : boxes.as<float>()[at];
}

inline int64_t image_of(const Array& boxes, int64_t box, const char* op, int64_t images) {
  const double index = box_entry(boxes, box, 0);
  if (index >= 0 && index < images && index == std::floor(index)) return index;
  std::ostringstream message;
  message.precision(15);
  message << op << ": boxes[" << box << ", 0] must be an image index, a whole number in [0, "
          << images << "), got " << index;
  throw std::out_of_range(message.str());
}

// A box's edges in feature map coordinates, as (y, x) pairs.
template <class F>
struct Corners {
  std::array<F, 2> low, high;
  bool finite = true;

  Corners(const Array& boxes, int64_t box, const Grid& grid) {
    for (int axis : {0, 1}) {
      const F from = box_entry(boxes, box, 2 - axis), to = box_entry(boxes, box, 4 - axis);
      finite = finite && std::isfinite(from) && std::isfinite(to);
      low[axis] = from * static_cast<F>(grid.scale[axis]);
      high[axis] = to * static_cast<F>(grid.scale[axis]);
    }
  }
};

// Returns a footprint for each box, with only its row and image set. The loop is serial, so that
// the first bad image index is the one reported.
inline std::vector<Footprint> locate_images(const Array& boxes, const Grid& grid) {
  std::vector<Footprint> footprints(boxes.sizes[0]);
  for (int64_t box = 0; box < boxes.sizes[0]; ++box) {
    footprints[box].row = box;
    footprints[box].image = image_of(boxes, box, grid.op, grid.images);
  }
  return footprints;
}

// Returns whether there are no channels. In that case it still checks the boxes' image indices.
inline bool has_no_channels(const Array& map, const Array& boxes, const Grid& grid) {
  if (map.sizes[1] > 0) return false;
  locate_images(boxes, grid);
  return true;
}

// roi_pool: a bin is a span of rows by a span of columns.
class PoolGeometry {
 public:
  // The shortest side and the greatest height among a box's non-empty bins.
  struct BinSides {
    int64_t thinnest = INT32_MAX, tallest = 0;
  };

  PoolGeometry(const Array& boxes, const Grid& grid)
      : grid(grid),
        footprints(locate_images(boxes, grid)),
        spans_(boxes.sizes[0] * per_box()),
        bin_sides_(boxes.sizes[0]) {
    parallel_ranges(boxes.sizes[0], 16.0 * per_box(), [&](int64_t begin, int64_t end) {
      for (int64_t box = begin; box < end; ++box) divide(Corners<float>(boxes, box, grid), box);
    });
  }

  const Span* spans(int64_t box, int axis) const { return &spans_[first_span(box, axis)]; }
  BinSides bin_sides(int64_t box) const { return bin_sides_[box]; }

  const Grid grid;
  std::vector<Footprint> footprints;

 private:
  int64_t per_box() const { return grid.bins[0] + grid.bins[1]; }
  int64_t first_span(int64_t box, int axis) const { return box * per_box() + axis * grid.bins[0]; }

  static int64_t nearest_pixel(float position) {
    constexpr float kFar = 1 << 29;
    return std::lround(position > -kFar ? std::min(position, kFar) : -kFar);
  }

  void divide(const Corners<float>& corners, int64_t box) {
    Footprint& footprint = footprints[box];
    footprint.finite = corners.finite;
    if (!corners.finite) return;
    footprint.reads = 1;
    for (int axis : {0, 1}) {
      const int64_t first = nearest_pixel(corners.low[axis]);
      const int64_t length = std::max<int64_t>(nearest_pixel(corners.high[axis]) - first + 1, 1);
      const float step = static_cast<float>(length) / static_cast<float>(grid.bins[axis]);
      const auto on_map = [&](int64_t pixel) {
        return static_cast<int32_t>(std::clamp<int64_t>(first + pixel, 0, grid.map[axis]));
      };
      int64_t reads = 0;
      for (int64_t bin = 0; bin < grid.bins[axis]; ++bin) {
        const Span span{on_map(std::floor(bin * step)), on_map(std::ceil((bin + 1) * step))};
        spans_[first_span(box, axis) + bin] = span;
        footprint.pixels[axis].include(span);
        reads += span.size();
        BinSides& sides = bin_sides_[box];
        if (!span.empty()) sides.thinnest = std::min(sides.thinnest, span.size());
        if (axis == 0) sides.tallest = std::max(sides.tallest, span.size());
      }
      footprint.reads *= reads;
    }
  }

  std::vector<Span> spans_;
  std::vector<BinSides> bin_sides_;
};

struct Sampling {
  int64_t ratio;  // samples per bin and axis; adaptive unless positive
  bool aligned;
};

// roi_align: bilinear sampling is separable, so a bin is a list of weighted rows by a list of
// weighted columns. A tap is one such row or column, and samples that read it share the tap.
template <class F>
class AlignGeometry {
 public:
  struct Tap {
    int32_t pixel;
    F weight;
  };

  AlignGeometry(const Array& boxes, std::vector<Footprint> located, const Grid& grid,
                Sampling sampling)
      : grid(grid),
        footprints(std::move(located)),
        sampling_(sampling),
        boxes_(footprints.size()),
        starts_(footprints.size() * starts_per_box()) {
    const int64_t count = footprints.size();
    const int64_t parts = std::min(count, threads_for(16.0 * count * starts_per_box()));
    tap_lists_.resize(parts);
    parallel_workers(parts, parts, [&](TaskQueue& queue) {
      for (int64_t part; queue.take(part);) {
        const int64_t begin = part * count / parts, end = (part + 1) * count / parts;
        TapList list(4 * (end - begin) * starts_per_box());
        for (int64_t box = begin; box < end; ++box)
          divide(Corners<F>(boxes, footprints[box].row, grid), box, list);
        for (int64_t box = begin; box < end; ++box) boxes_[box].taps = list.taps.data();
        tap_lists_[part] = std::move(list.taps);
      }
    });
  }

  // A view of a box that a kernel can keep in registers.
  struct Taps {
    const Tap* all;
    const size_t *rows, *columns;
    F samples;
    size_t longest;

    std::span<const Tap> of_row(int64_t i) const { return {all + rows[i], all + rows[i + 1]}; }
    std::span<const Tap> of_column(int64_t j) const {
      return {all + columns[j], all + columns[j + 1]};
    }
  };

  // The box's footprint must not be empty.
  Taps taps(int64_t index) const {
    const Box& box = boxes_[index];
    const size_t* const starts = &starts_[index * starts_per_box()];
    return {box.taps, starts, starts + grid.bins[0], box.samples, box.longest};
  }

  const Grid grid;
  std::vector<Footprint> footprints;

 private:
  struct Box {
    const Tap* taps = nullptr;  // the list that its starts point into
    F samples = 1;              // per bin, including those outside the feature map
    size_t longest = 0;         // the most taps of a bin along an axis
  };

  // The taps of one thread's boxes, and room for more.
  struct TapList {
    explicit TapList(size_t room) : taps(room) {}

    std::vector<Tap> taps;
    size_t size = 0;
  };

  // The first tap of each row of bins, then of each column of bins, and then the end.
  int64_t starts_per_box() const { return grid.bins[0] + grid.bins[1] + 1; }

  void divide(const Corners<F>& corners, int64_t index, TapList& list) {
    Footprint& footprint = footprints[index];
    footprint.finite = corners.finite;
    if (!corners.finite || grid.map[0] == 0 || grid.map[1] == 0) return;
    Box& box = boxes_[index];
    size_t* next_start = &starts_[index * starts_per_box()];
    footprint.reads = 1;
    for (int axis : {0, 1}) {
      const F offset = sampling_.aligned ? 0.5 : 0;
      const F start = corners.low[axis] - offset;
      F length = (corners.high[axis] - offset) - start;
      if (!sampling_.aligned) length = std::max<F>(length, 1);
      const F step = length / static_cast<F>(grid.bins[axis]);
      const F samples = sampling_.ratio > 0 ? static_cast<F>(sampling_.ratio) : std::ceil(step);
      if (samples > 0) box.samples *= samples;

      const size_t first_tap = list.size;
      for (int64_t bin = 0; bin < grid.bins[axis]; ++bin) {
        const size_t before = *next_start++ = list.size;
        sample_bin(list, start + bin * step, step, samples, grid.map[axis]);
        box.longest = std::max(box.longest, list.size - before);
      }
      Span pixels{INT32_MAX, 0};
      for (const Tap& tap : std::span(list.taps).subspan(first_tap, list.size - first_tap))
        pixels = {std::min(pixels.start, tap.pixel), std::max(pixels.end, tap.pixel + 1)};
      footprint.pixels[axis].include(pixels);
      footprint.reads *= list.size - first_tap;
    }
    *next_start = list.size;
  }

  void sample_bin(TapList& list, F start, F step, F samples, int64_t size) const {
    if (!std::isfinite(step)) return;
    // Adaptive samples are about a pixel apart, so few of a huge bin's can fall on the feature map.
    F skipped = 0, visited = samples;
    if (const F most = 2 * size + 8; sampling_.ratio <= 0 && samples > most) {
      if (start > size) return;
      skipped = std::clamp<F>(std::floor((-1 - start) / (step / samples)) - 2, 0, samples);
      visited = std::min(samples - skipped, most);
    }
    if (!(visited > 0)) return;
    const int64_t count = std::ceil(visited);
    if (list.size + 2 * count > list.taps.size()) list.taps.resize(2 * (list.size + count));

    // A sample has two taps, in the direction of the step. It shares both, one or none of them with
    // the sample before it. Which of these holds is hard to predict, so no branch depends on it.
    Tap* end = &list.taps[list.size];
    int64_t last_keys[2] = {-1, -1};
    double sums[2] = {0, 0};  // hundreds of samples may share a tap
    for (int64_t i = 0; i < count; ++i) {
      const F position = start + (skipped + i + F(0.5)) * step / samples;
      if (!(position >= -1 && position <= size)) continue;
      const F inside = std::max<F>(position, 0);
      const int64_t low = std::min<int64_t>(inside, size - 1), high = std::min(low + 1, size - 1);
      const F fraction = high > low ? inside - low : 0;
      // A weight of 0 has a key of its own, so that 0 * inf gives NaN as it does without sharing.
      int64_t keys[2] = {2 * low, 2 * high + (fraction == 0)};
      F weights[2] = {1 - fraction, fraction};
      if (step < 0) std::swap(keys[0], keys[1]), std::swap(weights[0], weights[1]);
      const int shares_both = (keys[0] == last_keys[0]) & (keys[1] == last_keys[1]);
      const int shares_one = keys[0] == last_keys[1];
      sums[0] = weights[0] + (shares_both * sums[0] + shares_one * sums[1]);
      sums[1] = weights[1] + shares_both * sums[1];
      end += 2 - 2 * shares_both - shares_one;
      for (int k : {0, 1}) {
        end[k - 2] = {static_cast<int32_t>(keys[k] >> 1), static_cast<F>(sums[k])};
        last_keys[k] = keys[k];
      }
    }
    list.size = end - list.taps.data();
  }

  const Sampling sampling_;
  std::vector<Box> boxes_;
  Scratch<size_t> starts_;
  std::vector<std::vector<Tap>> tap_lists_;
};

}  // namespace ascend_ops
