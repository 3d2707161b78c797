// deform_conv2d and its gradients.
#include "families/deform_conv2d.h"

#include <algorithm>
#include <limits>
#include <optional>
#include <string>
#include <vector>

#include "bindings/arguments.h"
#include "bindings/errors.h"

namespace ascend_ops {
namespace {

using Ints = std::vector<int64_t>;

constexpr int64_t kLimit = std::numeric_limits<int32_t>::max();

std::array<int64_t, 2> checked_pair(const char* op, const char* name, const Ints& values) {
  if (values.size() == 2 && std::ranges::min(values) >= 0 && std::ranges::max(values) <= kLimit) {
    return {values[0], values[1]};
  }
  throw std::invalid_argument(std::string(op) + ": " + name + " must be two integers in [0, 2^31)");
}

// `weight` is [KH, KW, groups, outputs, inputs]. `transposed` swaps its last two dimensions.
struct Convolution {
  Deformation call;
  Array weight;
  Dtype compute;
  int64_t groups, group_outputs, group_inputs;

  Convolution(const char* op, const Tensor& input, const Tensor& offset,
              const std::optional<Tensor>& mask, const Tensor& weight_tensor, bool transposed,
              const Ints& stride, const Ints& padding, const Ints& dilation) {
    const Argument map(op, "input", input), kernel(op, "weight", weight_tensor);
    call.input = map.floating().shape({kAnySize, kAnySize, kAnySize, kAnySize});
    const int64_t height = call.input.sizes[2], width = call.input.sizes[3];
    map.require(height < kLimit && width < kLimit && height * width < kLimit,
                "have planes of under 2^31 - 1 pixels");
    compute = call.input.dtype == Dtype::kFloat64 ? Dtype::kFloat64 : Dtype::kFloat32;

    weight = kernel.dtype({compute}).shape(Ints(5, kAnySize)).contiguous();
    call.kernel = {weight.sizes[0], weight.sizes[1]};
    groups = weight.sizes[2];
    group_outputs = weight.sizes[3 + transposed], group_inputs = weight.sizes[4 - transposed];
    kernel.require(
        call.taps() > 0 && call.channels() > 0 && groups * group_inputs == call.channels(),
        "have taps, and the channels of input");

    const Argument offsets(op, "offset", offset);
    call.offset =
        offsets.dtype({compute}).shape({call.images(), kAnySize, kAnySize, kAnySize}).contiguous();
    const auto size = call.offset.sizes;
    offsets.require(size[1] > 0 && size[1] % (2 * call.taps()) == 0 &&
                        call.channels() % call.offset_groups() == 0,
                    "have two planes for each tap of groups that divide the channels");
    if (mask) {
      call.mask = Argument(op, "mask", *mask)
                      .dtype({compute})
                      .shape({size[0], size[1] / 2, size[2], size[3]})
                      .contiguous();
    }
    call.stride = checked_pair(op, "stride", stride);
    call.padding = checked_pair(op, "padding", padding);
    call.dilation = checked_pair(op, "dilation", dilation);
  }

  // Checks the result or its gradient, and returns it as an array.
  Array per_pixel(const Argument& argument) const {
    const auto size = call.offset.sizes;
    return argument.dtype({call.input.dtype})
        .shape({size[0], groups * group_outputs, size[2], size[3]})
        .flat_planes();
  }
};

void deform_conv2d(int64_t width, Tensor out, Tensor input, Tensor offset,
                   std::optional<Tensor> mask, Tensor weight, Tensor bias, Ints stride,
                   Ints padding, Ints dilation) {
  constexpr const char* op = "deform_conv2d";
  const Convolution conv(op, input, offset, mask, weight, false, stride, padding, dilation);
  const Array result = conv.per_pixel(Argument::output(op, "out", out));
  kernels_of_width<DeformationKernels>(width).deform_conv2d(
      result, conv.call, conv.weight,
      Argument(op, "bias", bias).dtype({conv.compute}).shape({result.sizes[1]}).contiguous());
}

void deform_conv2d_backward(int64_t width, std::optional<Tensor> grad_input,
                            std::optional<Tensor> offset_parts, std::optional<Tensor> mask_parts,
                            std::optional<Tensor> weight_parts, int64_t slabs, int64_t batches,
                            Tensor grad, Tensor input, Tensor offset, std::optional<Tensor> mask,
                            Tensor weight, Ints stride, Ints padding, Ints dilation) {
  constexpr const char* op = "deform_conv2d_backward";
  const Convolution conv(op, input, offset, mask, weight, true, stride, padding, dilation);
  const Deformation& call = conv.call;
  Argument(op, "input", input)
      .require(slabs >= 1 && slabs <= call.channels_per_offset() && batches >= 1 &&
                   batches <= std::max<int64_t>(call.images(), 1),
               "have a channel for each slab, and an image for each batch");

  const auto parts = [&](const char* name, const std::optional<Tensor>& tensor, Dtype dtype,
                         const Ints& shape) -> std::optional<Array> {
    if (!tensor) return std::nullopt;
    return Argument::output(op, name, *tensor).dtype({dtype}).shape(shape).contiguous();
  };
  const auto size = call.offset.sizes;
  DeformationGradients wanted{
      .input = std::nullopt,
      .offset = parts("offset_parts", offset_parts, conv.compute,
                      {slabs, size[0], size[1], size[2], size[3]}),
      .mask = parts("mask_parts", mask_parts, conv.compute,
                    {slabs, size[0], size[1] / 2, size[2], size[3]}),
      .weight = parts("weight_parts", weight_parts, Dtype::kFloat64,
                      {batches, call.kernel[0], call.kernel[1], conv.groups, conv.group_outputs,
                       conv.group_inputs}),
      .slabs = slabs,
      .batches = batches,
  };
  if (grad_input) {
    wanted.input = Argument::output(op, "grad_input", *grad_input)
                       .dtype({call.input.dtype})
                       .shape(call.input.sizes)
                       .flat_planes();
  }
  kernels_of_width<DeformationKernels>(width).deform_conv2d_backward(
      wanted, call, conv.per_pixel({op, "grad", grad}), conv.weight);
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(ascend_ops_cpu, m) {
  m.def(
      "deform_conv2d(int width, Tensor(a!) out, Tensor input, Tensor offset, Tensor? mask, Tensor "
      "weight, Tensor bias, int[] stride, int[] padding, int[] dilation) -> ()");
  m.def(
      "deform_conv2d_backward(int width, Tensor(a!)? grad_input, Tensor(b!)? offset_parts, "
      "Tensor(c!)? mask_parts, Tensor(d!)? weight_parts, int slabs, int batches, Tensor grad, "
      "Tensor input, Tensor offset, Tensor? mask, Tensor weight, int[] stride, int[] padding, "
      "int[] dilation) -> ()");
}

STABLE_TORCH_LIBRARY_IMPL(ascend_ops_cpu, CPU, m) {
  m.impl("deform_conv2d", boxed<&deform_conv2d>);
  m.impl("deform_conv2d_backward", boxed<&deform_conv2d_backward>);
}

}  // namespace ascend_ops
