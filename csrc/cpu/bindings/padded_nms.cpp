#include <array>
#include <limits>
#include <optional>

#include "bindings/arguments.h"
#include "bindings/errors.h"
#include "families/boxes.h"

namespace ascend_ops {
namespace {

constexpr int64_t kNoLimit = std::numeric_limits<int64_t>::max();

// A view of an array with an extra dimension, along which the array repeats.
class Repeated {
 public:
  Repeated(const Array& array, size_t dim, int64_t size) : array_(array) {
    for (size_t to = 0, from = 0; to <= array.sizes.size(); from += to++ != dim) {
      sizes_[to] = to == dim ? size : array.sizes[from];
      strides_[to] = to == dim ? 0 : array.strides[from];
    }
    array_.sizes = std::span(sizes_).first(array.sizes.size() + 1);
    array_.strides = std::span(strides_).first(array.sizes.size() + 1);
  }
  Repeated(const Repeated&) = delete;

  operator Array() const { return array_; }

 private:
  Array array_;
  std::array<int64_t, 4> sizes_, strides_;
};

Array result(const char* op, const char* name, const Tensor& tensor, Dtype dtype,
             std::initializer_list<int64_t> shape) {
  return Argument::output(op, name, tensor).dtype({dtype}).shape(shape).contiguous();
}

PaddedResults padded_results(const char* op, const Tensor& indices, const Tensor& counts,
                             int64_t images) {
  return {result(op, "indices", indices, Dtype::kInt64, {images, kAnySize}),
          result(op, "counts", counts, Dtype::kInt64, {images}), std::nullopt};
}

void padded_nms(int64_t width, Tensor indices, Tensor counts, Tensor boxes, Tensor scores,
                std::optional<Tensor> idxs, double iou_threshold,
                std::optional<double> score_threshold) {
  constexpr const char* op = "padded_nms";
  const Array values = Argument(op, "scores", scores).floating().shape({kAnySize, kAnySize});
  const Array corners = Argument(op, "boxes", boxes)
                            .dtype({Dtype::kFloat32, Dtype::kFloat64})
                            .shape({values.sizes[0], values.sizes[1], 4});
  std::optional<Array> categories;
  if (idxs) categories = Argument(op, "idxs", *idxs).dtype({Dtype::kInt64}).shape(values.sizes);
  kernels_of_width<BoxKernels>(width).padded_nms(
      padded_results(op, indices, counts, values.sizes[0]),
      {Repeated(corners, 2, 1), Repeated(values, 2, 1), categories ? &*categories : nullptr,
       iou_threshold, score_threshold, kNoLimit, kNoLimit});
}

void multiclass_nms(int64_t width, Tensor kept_boxes, Tensor kept_scores, Tensor labels,
                    Tensor indices, Tensor counts, Tensor boxes, Tensor scores,
                    double iou_threshold, std::optional<double> score_threshold,
                    std::optional<int64_t> max_candidates,
                    std::optional<int64_t> max_class_candidates) {
  constexpr const char* op = "multiclass_nms";
  const Array values =
      Argument(op, "scores", scores).floating().shape({kAnySize, kAnySize, kAnySize});
  const int64_t images = values.sizes[0], rows = values.sizes[1], classes = values.sizes[2];
  const Argument given(op, "boxes", boxes);
  Array corners = given.dtype({Dtype::kFloat32, Dtype::kFloat64});
  std::optional<Repeated> shared;
  if (corners.sizes.size() == 4) {
    given.shape({images, rows, classes, 4});
  } else {
    corners = shared.emplace(given.shape({images, rows, 4}), 2, classes);
  }

  PaddedResults results = padded_results(op, indices, counts, images);
  const int64_t limit = results.indices.sizes[1];
  results.details = {result(op, "kept_boxes", kept_boxes, corners.dtype, {images, limit, 4}),
                     result(op, "kept_scores", kept_scores, values.dtype, {images, limit}),
                     result(op, "labels", labels, Dtype::kInt64, {images, limit})};
  kernels_of_width<BoxKernels>(width).padded_nms(
      results, {corners, values, nullptr, iou_threshold, score_threshold,
                max_candidates.value_or(kNoLimit), max_class_candidates.value_or(kNoLimit)});
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(ascend_ops_cpu, m) {
  m.def(
      "padded_nms(int width, Tensor(a!) indices, Tensor(b!) counts, Tensor boxes, Tensor scores, "
      "Tensor? idxs, float iou_threshold, float? score_threshold) -> ()");
  m.def(
      "multiclass_nms(int width, Tensor(a!) kept_boxes, Tensor(b!) kept_scores, Tensor(c!) labels, "
      "Tensor(d!) indices, Tensor(e!) counts, Tensor boxes, Tensor scores, float iou_threshold, "
      "float? score_threshold, int? max_candidates, int? max_class_candidates) -> ()");
}

STABLE_TORCH_LIBRARY_IMPL(ascend_ops_cpu, CPU, m) {
  m.impl("padded_nms", boxed<&padded_nms>);
  m.impl("multiclass_nms", boxed<&multiclass_nms>);
}

}  // namespace ascend_ops
