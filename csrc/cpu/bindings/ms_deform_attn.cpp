// ms_deform_attn and its gradient.
#include "families/ms_deform_attn.h"

#include <limits>
#include <vector>

#include "bindings/arguments.h"
#include "bindings/errors.h"

namespace ascend_ops {
namespace {

constexpr int64_t kMaxPixels = std::numeric_limits<int32_t>::max() - 1, kMaxDepth = 1 << 24;

bool cover(const std::vector<int64_t>& shapes, int64_t pixels) {
  if (shapes.size() % 2 != 0 || pixels > kMaxPixels) return false;
  for (size_t i = 0; i < shapes.size(); i += 2) {
    if (shapes[i] < 1 || shapes[i + 1] < 1 || shapes[i] > pixels / shapes[i + 1]) return false;
    pixels -= shapes[i] * shapes[i + 1];
  }
  return pixels == 0;
}

// The three inputs, checked against each other and the levels' shapes.
struct Inputs {
  Array value, locations, weights;

  Inputs(const char* op, const Tensor& value_tensor, const std::vector<int64_t>& shapes,
         const Tensor& location_tensor, const Tensor& weight_tensor) {
    const Argument maps(op, "value", value_tensor);
    value = maps.floating().shape({kAnySize, kAnySize, kAnySize, kAnySize});
    maps.require(cover(shapes, value.sizes[1]),
                 "have the pixels of spatial_shapes, under 2^31 - 1");
    maps.require(value.sizes[3] <= kMaxDepth, "have a depth of at most 2^24");
    const Dtype wide = value.dtype == Dtype::kFloat64 ? Dtype::kFloat64 : Dtype::kFloat32;
    locations =
        Argument(op, "sampling_locations", location_tensor)
            .dtype({wide})
            .shape({value.sizes[0], kAnySize, value.sizes[2], std::ssize(shapes) / 2, kAnySize, 2});
    weights = Argument(op, "attention_weights", weight_tensor)
                  .dtype({wide})
                  .shape(locations.sizes.first(5));
  }

  Array per_query(const Argument& argument) const {
    return argument.dtype({value.dtype})
        .shape({value.sizes[0], weights.sizes[1], value.sizes[2] * value.sizes[3]});
  }
};

void ms_deform_attn(int64_t width, Tensor out, Tensor value, std::vector<int64_t> shapes,
                    Tensor locations, Tensor weights) {
  constexpr const char* op = "ms_deform_attn";
  const Inputs in(op, value, shapes, locations, weights);
  kernels_of_width<AttentionKernels>(width).ms_deform_attn(
      in.per_query(Argument::output(op, "out", out)), in.value, shapes, in.locations, in.weights);
}

void ms_deform_attn_backward(int64_t width, Tensor by_value, Tensor by_location, Tensor by_weight,
                             Tensor grad, Tensor value, std::vector<int64_t> shapes,
                             Tensor locations, Tensor weights) {
  constexpr const char* op = "ms_deform_attn_backward";
  const Inputs in(op, value, shapes, locations, weights);
  const auto gradient = [&](const char* name, const Tensor& tensor, const Array& of) -> Array {
    return Argument::output(op, name, tensor).dtype({of.dtype}).shape(of.sizes).contiguous();
  };
  kernels_of_width<AttentionKernels>(width).ms_deform_attn_backward(
      gradient("by_value", by_value, in.value), gradient("by_location", by_location, in.locations),
      gradient("by_weight", by_weight, in.weights), in.per_query({op, "grad", grad}), in.value,
      shapes, in.locations, in.weights);
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(ascend_ops_cpu, m) {
  m.def(
      "ms_deform_attn(int width, Tensor(a!) out, Tensor value, int[] shapes, Tensor locations, "
      "Tensor weights) -> ()");
  m.def(
      "ms_deform_attn_backward(int width, Tensor(a!) by_value, Tensor(b!) by_location, Tensor(c!) "
      "by_weight, Tensor grad, Tensor value, int[] shapes, Tensor locations, Tensor weights) -> "
      "()");
}

STABLE_TORCH_LIBRARY_IMPL(ascend_ops_cpu, CPU, m) {
  m.impl("ms_deform_attn", boxed<&ms_deform_attn>);
  m.impl("ms_deform_attn_backward", boxed<&ms_deform_attn_backward>);
}

}  // namespace ascend_ops
