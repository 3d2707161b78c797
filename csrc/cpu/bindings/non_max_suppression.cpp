// ONNX's NonMaxSuppression. An image's classes form a padded_nms batch that shares the image's
// boxes.
#include <algorithm>
#include <array>
#include <limits>
#include <memory>
#include <optional>
#include <vector>

#include "bindings/arguments.h"
#include "bindings/errors.h"
#include "core/runtime.h"
#include "families/boxes.h"

namespace ascend_ops {
namespace {

constexpr int64_t kNoLimit = std::numeric_limits<int64_t>::max();
constexpr int64_t kFirstRoom = 1 << 16;  // result slots for one image, in the first attempt

using Row = std::array<int64_t, 3>;  // image, class, box

struct Selection {
  Array boxes, scores;  // [B, N, 4] and [B, C, N]
  int64_t limit;        // for each class, from 1 to N
  double iou_threshold;
  std::optional<double> score_threshold;
  bool is_centered;
};

// Returns an image's boxes with the low corner first, or nothing if they already have that form,
// which is usual. An ONNX model may give any two opposite corners, or centers and sizes.
template <class F>
std::vector<F> reordered(const F* boxes, const Selection& selection) {
  const int64_t count = selection.boxes.sizes[1];
  const int64_t row = selection.boxes.strides[1], column = selection.boxes.strides[2];
  bool differs = selection.is_centered;
  for (int64_t i = 0; i < count && !differs; ++i) {
    const F* box = boxes + i * row;
    differs = box[0] > box[2 * column] || box[column] > box[3 * column];
  }
  std::vector<F> corners(differs ? 4 * count : 0);
  for (int64_t i = 0; differs && i < count; ++i) {
    for (int axis = 0; axis < 2; ++axis) {
      F low = boxes[i * row + axis * column], high = boxes[i * row + (axis + 2) * column];
      if (selection.is_centered) {
        const F center = low, half = high / 2;
        low = center - half, high = center + half;
      } else if (low > high) {
        std::swap(low, high);
      }
      corners[4 * i + axis] = low, corners[4 * i + axis + 2] = high;
    }
  }
  return corners;
}

template <class F>
void select_in(int64_t image, const Selection& selection, const BoxKernels& kernels,
               std::vector<Row>& rows) {
  const auto& [boxes, scores, limit, iou_threshold, score_threshold, is_centered] = selection;
  const int64_t classes = scores.sizes[1], count = scores.sizes[2];
  F* given = boxes.as<F>() + image * boxes.strides[0];
  std::vector<F> own = reordered(given, selection);
  const int64_t sizes[] = {classes, count, 1, 4};
  const int64_t box_strides[] = {0, own.empty() ? boxes.strides[1] : 4, 0,
                                 own.empty() ? boxes.strides[2] : 1};
  const int64_t score_strides[] = {scores.strides[1], scores.strides[2], 0};
  Array table{nullptr, scores.dtype, {sizes, 3}, score_strides};
  with_float_type(scores.dtype,
                  [&]<class T>() { table.data = scores.as<T>() + image * scores.strides[0]; });
  const Array corners{own.empty() ? given : own.data(), boxes.dtype, sizes, box_strides};

  // Models often set a limit far above any class's count. Padding to it would dominate the time.
  std::vector<int64_t> counts(classes);
  for (int64_t room = std::max<int64_t>(kFirstRoom / classes, 256);; room *= 16) {
    room = std::min(room, limit);
    const auto kept = std::make_unique_for_overwrite<int64_t[]>(classes * room);
    const int64_t shape[] = {classes, room}, strides[] = {room, 1};
    kernels.padded_nms(
        {{kept.get(), Dtype::kInt64, shape, strides},
         {counts.data(), Dtype::kInt64, {shape, 1}, {strides + 1, 1}},
         std::nullopt},
        {corners, table, nullptr, iou_threshold, score_threshold, kNoLimit, kNoLimit});
    if (room < limit && std::ranges::count(counts, room)) continue;
    for (int64_t label = 0; label < classes; ++label) {
      for (int64_t i = 0; i < counts[label]; ++i)
        rows.push_back({image, label, kept[label * room + i]});
    }
    return;
  }
}

Tensor non_max_suppression(int64_t width, Tensor boxes, Tensor scores, int64_t limit,
                           double iou_threshold, std::optional<double> score_threshold,
                           bool is_centered) {
  constexpr const char* op = "NonMaxSuppression";
  const Array table =
      Argument(op, "scores", scores).floating().shape({kAnySize, kAnySize, kAnySize});
  const Array corners = Argument(op, "boxes", boxes)
                            .dtype({Dtype::kFloat32, Dtype::kFloat64})
                            .shape({table.sizes[0], table.sizes[2], 4});
  const auto& kernels = kernels_of_width<BoxKernels>(width);
  const Selection selection{corners,       table,           std::min(limit, table.sizes[2]),
                            iou_threshold, score_threshold, is_centered};
  const auto select = corners.dtype == Dtype::kFloat64 ? select_in<double> : select_in<float>;
  const int64_t images = limit > 0 && table.numel() > 0 ? table.sizes[0] : 0;
  std::vector<Row> rows;
  Interruptions interruptions;
  for (int64_t image = 0; image < images; ++image, interruptions.check())
    select(image, selection, kernels, rows);
  const int64_t shape[] = {std::ssize(rows), 3}, strides[] = {3, 1};
  AtenTensorHandle handle;  // stable::new_empty would go through the dispatcher
  TORCH_ERROR_CODE_CHECK(aoti_torch_empty_strided(2, shape, strides, aoti_torch_dtype_int64(),
                                                  aoti_torch_device_type_cpu(), 0, &handle));
  Tensor result(handle);
  std::ranges::copy(rows, static_cast<Row*>(result.mutable_data_ptr()));
  return result;
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(ascend_ops_cpu, m) {
  m.def(
      "non_max_suppression(int width, Tensor boxes, Tensor scores, int limit, "
      "float iou_threshold, float? score_threshold, bool is_centered) -> Tensor");
}

STABLE_TORCH_LIBRARY_IMPL(ascend_ops_cpu, CPU, m) {
  m.impl("non_max_suppression", boxed<&non_max_suppression>);
}

}  // namespace ascend_ops
