// roi_pool, each kind of RoI align, and their gradients.
#include "families/roi.h"

#include <limits>
#include <optional>
#include <string>
#include <vector>

#include "bindings/arguments.h"
#include "bindings/errors.h"

namespace ascend_ops {
namespace {

constexpr int64_t kMaxBins = 4096, kMaxSamplingRatio = 256;
constexpr int64_t kMaxPixels = std::numeric_limits<int32_t>::max();
constexpr int kUpright = 5, kRotated = 6;  // columns of boxes

Array checked_boxes(const char* op, const Tensor& boxes, int columns = kUpright) {
  return Argument(op, "boxes", boxes)
      .dtype({Dtype::kFloat32, Dtype::kFloat64})
      .shape({kAnySize, columns});
}

Array checked_boxes_of_either_kind(const char* op, const Tensor& boxes) {
  return checked_boxes(op, boxes,
                       boxes.dim() == 2 && boxes.size(1) == kRotated ? kRotated : kUpright);
}

bool fits_int32(int64_t height, int64_t width) {
  return height >= 0 && width >= 0 && height <= kMaxPixels && width <= kMaxPixels &&
         height * width <= kMaxPixels;
}

// A feature map [N, C, H, W], K boxes and their bins [K, C, PH, PW], checked against each other.
struct Pooling {
  Array map, boxes, bins;
  Grid grid;

  Pooling(const char* op, const Argument& map_argument, const Array& boxes,
          const Argument& bins_argument, double scale_y = 1, double scale_x = 1)
      : map(map_argument.floating().shape({kAnySize, kAnySize, kAnySize, kAnySize})),
        boxes(boxes),
        bins(bins_argument.dtype({map.dtype})
                 .shape({boxes.sizes[0], map.sizes[1], kAnySize, kAnySize})
                 .flat_planes()),
        grid{op,
             map.sizes[0],
             {map.sizes[2], map.sizes[3]},
             {bins.sizes[2], bins.sizes[3]},
             {scale_y, scale_x}} {
    map_argument.require(fits_int32(grid.map[0], grid.map[1]), "have planes of under 2^31 pixels");
    for (int64_t count : grid.bins)
      bins_argument.require(count >= 1 && count <= kMaxBins, "have 1 to 4096 bins a side");
  }

  Array argmax(const Argument& argument) const {
    return argument.dtype({Dtype::kInt32}).shape(bins.sizes).flat_planes();
  }
};

Sampling checked_sampling(const char* op, int64_t ratio, bool aligned) {
  if (ratio <= kMaxSamplingRatio) return {ratio, aligned};
  throw std::invalid_argument(std::string(op) + ": sampling_ratio must be at most 256, got " +
                              std::to_string(ratio));
}

void roi_pool(int64_t width, Tensor out, std::optional<Tensor> argmax, Tensor input, Tensor boxes,
              double scale_y, double scale_x) {
  constexpr const char* op = "roi_pool";
  const Pooling call(op, {op, "input", input}, checked_boxes(op, boxes),
                     Argument::output(op, "out", out), scale_y, scale_x);
  std::optional<Array> pixels;
  if (argmax) pixels = call.argmax(Argument::output(op, "argmax", *argmax));
  kernels_of_width<RoiKernels>(width).roi_pool(call.bins, pixels ? &*pixels : nullptr, call.map,
                                               call.boxes, call.grid);
}

void roi_pool_backward(int64_t width, Tensor grad_input, Tensor grad, Tensor argmax, Tensor boxes) {
  constexpr const char* op = "roi_pool_backward";
  const auto map = Argument::output(op, "grad_input", grad_input);
  const Pooling call(op, map, checked_boxes(op, boxes), {op, "grad", grad});
  kernels_of_width<RoiKernels>(width).roi_pool_backward(
      map.flat_planes(), call.bins, call.argmax({op, "argmax", argmax}), call.boxes, call.grid);
}

template <int kColumns>
void roi_align(int64_t width, Tensor out, Tensor input, Tensor boxes, double scale_y,
               double scale_x, int64_t sampling_ratio, bool aligned) {
  constexpr const char* op = kColumns == kUpright ? "roi_align" : "roi_align_rotated";
  const Pooling call(op, {op, "input", input}, checked_boxes(op, boxes, kColumns),
                     Argument::output(op, "out", out), scale_y, scale_x);
  const Level level{call.map, call.grid};
  kernels_of_width<RoiKernels>(width).roi_align(call.bins, {{&level, 1}, call.boxes},
                                                checked_sampling(op, sampling_ratio, aligned));
}

template <int kColumns>
void roi_align_backward(int64_t width, Tensor grad_input, Tensor grad, Tensor boxes, double scale_y,
                        double scale_x, int64_t sampling_ratio, bool aligned) {
  constexpr const char* op =
      kColumns == kUpright ? "roi_align_backward" : "roi_align_rotated_backward";
  const Pooling call(op, Argument::output(op, "grad_input", grad_input),
                     checked_boxes(op, boxes, kColumns), {op, "grad", grad}, scale_y, scale_x);
  const Level level{call.map, call.grid};
  kernels_of_width<RoiKernels>(width).roi_align_backward(
      {{&level, 1}, call.boxes}, call.bins, checked_sampling(op, sampling_ratio, aligned));
}

// Several feature maps, each checked as in Pooling, and the level of each box.
class MultiScalePooling {
 public:
  MultiScalePooling(const char* op, const std::vector<Argument>& maps, const Tensor& boxes,
                    const Tensor& levels, const Argument& bins, const std::vector<double>& scales)
      : boxes_(checked_boxes_of_either_kind(op, boxes)),
        level_of_box_(
            Argument(op, "levels", levels).dtype({Dtype::kInt64}).shape({boxes_.sizes[0]})) {
    if (maps.empty() || scales.size() != 2 * maps.size())
      throw std::invalid_argument(
          std::string(op) + ": there must be feature maps, and two scales for each, got " +
          std::to_string(maps.size()) + " and " + std::to_string(scales.size()));
    for (size_t i = 0; i < maps.size(); ++i) {
      const Pooling level(op, maps[i], boxes_, bins, scales[2 * i], scales[2 * i + 1]);
      levels_.push_back({level.map, level.grid});
      maps[i].require(level.grid.images == levels_[0].grid.images, "all have as many images");
    }
  }

  operator Pyramid() const { return {levels_, boxes_, &level_of_box_}; }

 private:
  const Array boxes_, level_of_box_;
  std::vector<Level> levels_;
};

void multi_scale_roi_align(int64_t width, Tensor out, std::vector<Tensor> features, Tensor boxes,
                           Tensor levels, std::vector<double> scales, int64_t sampling_ratio,
                           bool aligned) {
  constexpr const char* op = "multi_scale_roi_align";
  std::vector<Argument> maps;
  for (const Tensor& map : features) maps.emplace_back(op, "features", map);
  const auto bins = Argument::output(op, "out", out);
  kernels_of_width<RoiKernels>(width).roi_align(
      bins, MultiScalePooling(op, maps, boxes, levels, bins, scales),
      checked_sampling(op, sampling_ratio, aligned));
}

void multi_scale_roi_align_backward(int64_t width, std::vector<Tensor> grad_inputs, Tensor grad,
                                    Tensor boxes, Tensor levels, std::vector<double> scales,
                                    int64_t sampling_ratio, bool aligned) {
  constexpr const char* op = "multi_scale_roi_align_backward";
  std::vector<Argument> maps;
  for (const Tensor& map : grad_inputs) maps.push_back(Argument::output(op, "grad_inputs", map));
  const Argument bins(op, "grad", grad);
  kernels_of_width<RoiKernels>(width).roi_align_backward(
      MultiScalePooling(op, maps, boxes, levels, bins, scales), bins,
      checked_sampling(op, sampling_ratio, aligned));
}

void roi_levels(Tensor levels, Tensor boxes, std::vector<double> least_areas) {
  constexpr const char* op = "roi_levels";
  const Array rows = checked_boxes_of_either_kind(op, boxes);
  const Array out =
      Argument::output(op, "levels", levels).dtype({Dtype::kInt64}).shape({rows.sizes[0]});
  (rows.dtype == Dtype::kFloat64 ? choose_levels<double> : choose_levels<float>)(out, rows,
                                                                                 least_areas);
}

// Computes only the bin edges of roi_pool, for devices that take the maxima themselves. `spans` is
// [K, PH + PW, 2]: the pixels [start, end) of each bin row, then of each bin column.
void roi_pool_spans(Tensor spans, Tensor boxes, int64_t images, int64_t height, int64_t width,
                    int64_t bin_rows, double scale_y, double scale_x) {
  constexpr const char* op = "roi_pool";
  const Array rows = checked_boxes(op, boxes);
  const auto argument = Argument::output(op, "spans", spans);
  const Array out =
      argument.dtype({Dtype::kInt32}).shape({rows.sizes[0], kAnySize, 2}).contiguous();
  const int64_t per_box = out.sizes[1];
  argument.require(
      bin_rows >= 1 && bin_rows < per_box && per_box <= 2 * kMaxBins && fits_int32(height, width),
      "describe at most 4096 bins a side on a plane of under 2^31 pixels");
  const PoolGeometry geometry(
      rows, {op, images, {height, width}, {bin_rows, per_box - bin_rows}, {scale_y, scale_x}});
  if (out.numel() > 0) std::copy_n(geometry.spans(0, 0), rows.sizes[0] * per_box, out.as<Span>());
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(ascend_ops_cpu, m) {
  m.def(
      "roi_pool(int width, Tensor(a!) out, Tensor(b!)? argmax, Tensor input, Tensor boxes, float "
      "scale_y, float scale_x) -> ()");
  m.def(
      "roi_pool_backward(int width, Tensor(a!) grad_input, Tensor grad, Tensor argmax, Tensor "
      "boxes) -> ()");
  m.def(
      "roi_align(int width, Tensor(a!) out, Tensor input, Tensor boxes, float scale_y, float "
      "scale_x, int sampling_ratio, bool aligned) -> ()");
  m.def(
      "roi_align_backward(int width, Tensor(a!) grad_input, Tensor grad, Tensor boxes, float "
      "scale_y, float scale_x, int sampling_ratio, bool aligned) -> ()");
  m.def(
      "roi_align_rotated(int width, Tensor(a!) out, Tensor input, Tensor boxes, float scale_y, "
      "float scale_x, int sampling_ratio, bool aligned) -> ()");
  m.def(
      "roi_align_rotated_backward(int width, Tensor(a!) grad_input, Tensor grad, Tensor boxes, "
      "float scale_y, float scale_x, int sampling_ratio, bool aligned) -> ()");
  m.def(
      "multi_scale_roi_align(int width, Tensor(a!) out, Tensor[] features, Tensor boxes, Tensor "
      "levels, float[] scales, int sampling_ratio, bool aligned) -> ()");
  m.def(
      "multi_scale_roi_align_backward(int width, Tensor(a!)[] grad_inputs, Tensor grad, Tensor "
      "boxes, Tensor levels, float[] scales, int sampling_ratio, bool aligned) -> ()");
  m.def("roi_levels(Tensor(a!) levels, Tensor boxes, float[] least_areas) -> ()");
  m.def(
      "roi_pool_spans(Tensor(a!) spans, Tensor boxes, int images, int height, int width, int "
      "bin_rows, float scale_y, float scale_x) -> ()");
}

STABLE_TORCH_LIBRARY_IMPL(ascend_ops_cpu, CPU, m) {
  m.impl("roi_pool", boxed<&roi_pool>);
  m.impl("roi_pool_backward", boxed<&roi_pool_backward>);
  m.impl("roi_align", boxed<&roi_align<kUpright>>);
  m.impl("roi_align_backward", boxed<&roi_align_backward<kUpright>>);
  m.impl("roi_align_rotated", boxed<&roi_align<kRotated>>);
  m.impl("roi_align_rotated_backward", boxed<&roi_align_backward<kRotated>>);
  m.impl("multi_scale_roi_align", boxed<&multi_scale_roi_align>);
  m.impl("multi_scale_roi_align_backward", boxed<&multi_scale_roi_align_backward>);
  m.impl("roi_levels", boxed<&roi_levels>);
  m.impl("roi_pool_spans", boxed<&roi_pool_spans>);
}

}  // namespace ascend_ops
