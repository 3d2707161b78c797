// Finds where the samples of a rotated box lie. Every rounding here is part of the operator's
// definition, because a sample jumps to 0 when it moves outside [-1, size] on either axis.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>
#include <vector>

#include "core/roi_geometry.h"

namespace ascend_ops {

// Uses only sums and products, because library sines differ between devices. The result is exact at
// multiples of 90 degrees.
template <class F>
std::array<F, 2> cosine_and_sine(F degrees) {
  constexpr int kPowers = sizeof(F) == 8 ? 18 : 12;  // enough for angles up to 45 degrees
  static constexpr auto kTaylor = [] {
    std::array<F, kPowers> terms{};
    double factorial = 1;
    for (int power = 0; power < kPowers; factorial *= ++power)
      terms[power] = (power % 4 < 2 ? 1 : -1) / factorial;
    return terms;
  }();
  degrees = std::fmod(degrees, F(360));
  const F quarters = std::nearbyint(degrees * F(1.0 / 90));
  const F radians = (degrees - 90 * quarters) * F(std::numbers::pi / 180);
  const auto series = [square = radians * radians](int power) {
    F total = kTaylor[power];
    while ((power -= 2) >= 0) total = total * square + kTaylor[power];
    return total;
  };
  std::array<F, 2> turned{series(kPowers - 2), series(kPowers - 1) * radians};
  for (int i = 0; i < (static_cast<int>(quarters) & 3); ++i) turned = {-turned[1], turned[0]};
  return turned;
}

// The largest float under 2^31. Positions are clamped to it before they become pixel indices.
constexpr float kFarthestPixel = 0x7fffff80;

// A box's samples form a lattice, so only their offsets along its two sides are stored.
template <class F>
class RotatedGeometry {
 public:
  static constexpr int kPadding = 16;  // after the offsets, so that the widest vector can be loaded

  // The samples along one side, by bin. Adaptive samples far outside the feature map are left out.
  struct Side {
    std::vector<F> offsets;      // from the box's centre
    std::vector<int32_t> bins;   // of each sample
    std::vector<size_t> starts;  // of each bin's samples, and the end
    size_t longest = 0;          // the most samples of a bin
    F gap = 0;                   // between neighbours
  };

  struct Box {
    std::array<F, 2> centre;  // (y, x)
    F cosine, sine;
    std::array<Side, 2> sides;  // down the box and across it
    F samples;                  // per bin, including those outside the feature map

    // Computes the point that is `v` down and `u` across from the centre. `u` may be a vector.
    template <class V>
    __attribute__((always_inline)) void place(F v, const V& u, V& y, V& x) const {
      y = (centre[0] - u * sine) + v * cosine;
      x = (centre[1] + u * cosine) + v * sine;
    }

    // Returns bounds on the pixels read by the samples with offsets within `v` and `u`. Rounding is
    // monotonic, so no sample lies beyond the four corners.
    std::array<Span, 2> pixels_within(const Grid& grid, std::array<F, 2> v,
                                      std::array<F, 2> u) const {
      F corners[2][4];
      for (int i = 0; i < 4; ++i) place(v[i / 2], u[i % 2], corners[0][i], corners[1][i]);
      std::array<Span, 2> pixels;
      for (int axis : {0, 1}) {
        const auto [a, b, c, d] = corners[axis];
        const F low = std::min(std::min(a, b), std::min(c, d));
        const F high = std::max(std::max(a, b), std::max(c, d));
        const int32_t size = grid.map[axis];
        const auto pixel = [&](F position) {
          return std::min<int32_t>(std::clamp<F>(position, 0, kFarthestPixel), size - 1);
        };
        if (high < -1 || low > size) return {};
        pixels[axis] = {pixel(low), std::min(pixel(high) + 1, size - 1) + 1};
      }
      return pixels;
    }
  };

  RotatedGeometry(const Array& boxes, std::vector<Footprint> located, const Grid& grid,
                  Sampling sampling)
      : grid(grid), footprints(std::move(located)), sampling_(sampling), boxes_(footprints.size()) {
    const double cost = 64.0 * (grid.bins[0] + grid.bins[1]);
    parallel_ranges(footprints.size(), cost, [&](int64_t begin, int64_t end) {
      for (int64_t box = begin; box < end; ++box) divide(boxes, boxes_[box], footprints[box]);
    });
  }

  // The box's footprint must not be empty.
  const Box& box(int64_t index) const { return boxes_[index]; }

  const Grid grid;
  std::vector<Footprint> footprints;

 private:
  void divide(const Array& boxes, Box& box, Footprint& footprint) const {
    std::array<F, 5> values;
    for (int i = 0; i < 5; ++i) values[i] = box_entry(boxes, footprint.row, i + 1);
    footprint.finite = std::ranges::all_of(values, [](F value) { return std::isfinite(value); });
    if (!footprint.finite || grid.map[0] == 0 || grid.map[1] == 0) return;
    const auto [cosine, sine] = cosine_and_sine(values[4]);
    const F scale = grid.scale[0], shift = sampling_.aligned ? 0.5 : 0;
    box.centre = {values[1] * scale - shift, values[0] * scale - shift};
    box.cosine = cosine, box.sine = sine, box.samples = 1;
    if (!std::isfinite(box.centre[0]) || !std::isfinite(box.centre[1])) return;
    for (int axis : {0, 1}) {
      const F length = values[3 - axis] * scale;
      sample_side(box, axis, sampling_.aligned ? length : std::max<F>(length, 1));
      if (box.sides[axis].offsets.empty()) return;
    }
    const auto [top, bottom] = std::ranges::minmax(box.sides[0].offsets);
    const auto [left, right] = std::ranges::minmax(box.sides[1].offsets);
    footprint.pixels = box.pixels_within(grid, {top, bottom}, {left, right});
    if (footprint.empty()) return;
    footprint.reads = 4.0 * box.sides[0].offsets.size() * box.sides[1].offsets.size();
    box.sides[1].offsets.resize(box.sides[1].offsets.size() + kPadding);
  }

  void sample_side(Box& box, int axis, F length) const {
    Side& side = box.sides[axis];
    const int64_t bins = grid.bins[axis];
    const F step = length / static_cast<F>(bins);
    const F samples = sampling_.ratio > 0 ? static_cast<F>(sampling_.ratio) : std::ceil(step);
    if (!std::isfinite(step) || !(samples > 0)) return;
    box.samples *= samples;
    const F gap = side.gap = step / samples;

    const auto [nearest, farthest] = map_along(box, axis);
    const F most = 2 * (grid.map[0] + grid.map[1] + 2) + 8;
    const size_t expected = std::min<F>(bins * samples, std::max<F>(most, 4 * bins));
    side.offsets.reserve(expected + kPadding), side.bins.reserve(expected);
    side.starts.reserve(bins + 1);
    for (int32_t bin = 0; bin < bins; ++bin) {
      side.starts.push_back(side.offsets.size());
      const F start = length * F(-0.5) + bin * step;
      F skipped = 0, visited = samples;
      if (sampling_.ratio <= 0) {  // samples are about a pixel apart, so few are in range
        skipped = std::clamp<F>(std::floor((nearest - start) / gap) - 2, 0, samples);
        const F end = std::min(std::ceil((farthest - start) / gap) + 2, samples);
        visited = std::min(end - skipped, most);
      }
      for (int64_t i = 0; i < visited; ++i) {
        const F offset = start + (skipped + i + F(0.5)) * step / samples;
        if (std::isfinite(offset)) side.offsets.push_back(offset), side.bins.push_back(bin);
      }
      side.longest = std::max(side.longest, side.offsets.size() - side.starts.back());
    }
    side.starts.push_back(side.offsets.size());
  }

  // Returns the range of offsets along a side that covers the feature map and its border.
  std::pair<F, F> map_along(const Box& box, int axis) const {
    const auto offset = [&](F y, F x) {
      const F dy = y - box.centre[0], dx = x - box.centre[1];
      return axis == 0 ? dx * box.sine + dy * box.cosine : dx * box.cosine - dy * box.sine;
    };
    const F height = grid.map[0], width = grid.map[1];
    return std::minmax(
        {offset(-1, -1), offset(-1, width), offset(height, -1), offset(height, width)});
  }

  const Sampling sampling_;
  std::vector<Box> boxes_;
};

}  // namespace ascend_ops
