// The legacy operators that torch_npu still needs on an A2, except the recurrent ones. The
// prototype of each is under op_graph/ in its folder of CANN's repositories.
#include <ATen/ops/arange.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/convolution.h>
#include <ATen/ops/convolution_backward.h>
#include <ATen/ops/grid_sampler_2d.h>
#include <ATen/ops/grid_sampler_2d_backward.h>
#include <ATen/ops/stack.h>

#include <bit>

#include "aclnn/legacy.h"

namespace emulator {
namespace {

constexpr Allowed kCopied = kAny | kWideUnsigned | kC32;

// The last two of an attribute's four values, which are in the order NCHW.
Ints Spatial(const LegacyCall& call, const char* name) {
  const Ints& values = call.Attribute<Ints>(name);
  RequireArgument(values.size() == 4 && values[0] == 1 && values[1] == 1, name, " is ",
                  at::IntArrayRef(values));
  return {values[2], values[3]};
}

Ints Padding(const LegacyCall& call) {
  const Ints& pads = call.Attribute<Ints>("pads");
  Require(pads.size() == 4 && pads[0] == pads[1] && pads[2] == pads[3], kNotModelled,
          "the emulator does not model uneven padding");
  return {pads[0], pads[2]};
}

auto ConvolutionGradients(const LegacyCall& call, const Tensor& x, const Tensor& weight,
                          std::array<bool, 3> wanted) {
  return at::convolution_backward(Widened(call.Input(2)), Widened(x), Widened(weight), std::nullopt,
                                  Spatial(call, "strides"), Padding(call),
                                  Spatial(call, "dilations"), false, {0, 0},
                                  call.Attribute<int64_t>("groups"), wanted);
}

// The bilinear samples of a deformable convolution, as an image [N, OH * KH, OW * KW, C].
// grid_sampler sees each group of channels as a separate image. It runs in float64 on sides padded
// to a power of two, so that its normalization does not round the positions.
struct Taps {
  Taps(const LegacyCall& call, const Tensor& x, const Tensor& offsets)
      : kernel(call.Attribute<Ints>("ksize")),
        groups(call.Attribute<int64_t>("deformable_groups")),
        shape(x.sizes().vec()) {
    const Ints &pads = call.Attribute<Ints>("pads"), &strides = call.Attribute<Ints>("strides"),
               &dilations = call.Attribute<Ints>("dilations");
    RequireArgument(call.Attribute<String>("data_format") == "NHWC" && x.dim() == 4,
                    "x is not NHWC");
    RequireArgument(call.Attribute<bool>("modulated"), "modulated is false");
    RequireArgument(kernel.size() == 2 && pads.size() == 4 && strides.size() == 4 &&
                        dilations.size() == 4 && strides[1] > 0 && strides[2] > 0,
                    "ksize, pads, strides or dilations is malformed");
    RequireArgument(groups > 0 && shape[3] % groups == 0, "deformable_groups is ", groups);
    Tensors starts;  // of each row of samples, and of each column
    for (const int axis : {0, 1}) {
      const int64_t reach = (kernel[axis] - 1) * dilations[1 + axis] + 1, before = pads[2 * axis];
      sides.push_back((shape[1 + axis] + before + pads[2 * axis + 1] - reach) / strides[1 + axis] +
                      1);
      starts.push_back((at::arange(sides[axis]).unsqueeze(1) * strides[1 + axis] - before +
                        at::arange(kernel[axis]) * dilations[1 + axis])
                           .flatten());
    }
    RequireShape(offsets, {shape[0], sides[0], sides[1], 3 * groups * kernel[0] * kernel[1]});
    const Tensor parts = Widened(offsets)
                             .view({shape[0], sides[0], sides[1], 3, groups, kernel[0], kernel[1]})
                             .permute({3, 0, 4, 1, 5, 2, 6})
                             .reshape({3, -1, starts[0].numel(), starts[1].numel()});
    columns = (parts[0] + starts[1]).to(at::kDouble);
    rows = (parts[1] + starts[0].unsqueeze(1)).to(at::kDouble);
    mask = parts[2].unsqueeze(1);
    height = std::bit_ceil<uint64_t>(shape[1]), width = std::bit_ceil<uint64_t>(shape[2]);
    map = at::constant_pad_nd(ByGroup(x), {0, width - shape[2], 0, height - shape[1]});
    grid = at::stack({(2 * columns + 1) / width - 1, (2 * rows + 1) / height - 1}, -1);
  }

  Tensor ByGroup(const Tensor& nhwc) const {
    return nhwc.movedim(3, 1).unflatten(1, {groups, -1}).flatten(0, 1).to(at::kDouble);
  }
  Tensor Nhwc(const Tensor& by_group) const {
    return by_group.unflatten(0, {shape[0], groups}).flatten(1, 2).movedim(1, 3);
  }
  Tensor Samples() const { return at::grid_sampler_2d(map, grid, 0, 0, false); }

  Ints kernel;
  int64_t groups;
  Ints shape, sides;
  int64_t height, width;
  Tensor columns, rows, mask, map, grid;
};

}  // namespace

LEGACY(Identity, kCopied) { return {call.Input(0)}; }
LEGACY(Transpose, kCopied) { return {call.Input(0).permute(call.IntsInput(1))}; }
LEGACY(ReverseV2, kCopied) { return {call.Input(0).flip(call.IntsInput(1))}; }
LEGACY(LessEqual, kNumbers) { return {call.Input(0) <= call.Input(1)}; }

LEGACY(ReduceSum, kNumbers) {
  return {Widened(call.Input(0)).sum(call.IntsInput(1), call.Attribute<bool>("keep_dims"))};
}

// The gradient, both sets of vectors and the distances each come broadcast to
// [..., first set, second set, width]. An infinite p is written as -1.
LEGACY(CdistGrad, kF16 | kF32) {
  for (size_t i = 1; i < 4; ++i) RequireShape(call.Input(i), call.Input(0).sizes());
  const float p = call.Attribute<float>("p");
  const Tensor difference = Widened(call.Input(1)) - call.Input(2), &distance = call.Input(3);
  const Tensor share = difference.abs() / distance;
  const Tensor slope = difference.sign() * (p == -1 ? share == 1 : share.pow(p - 1)) * (p != 0);
  return {(call.Input(0) * slope.masked_fill((difference == 0) | (distance == 0), 0)).sum(-2)};
}

LEGACY(Conv2D, kCoreFloats) {
  return {at::convolution(Widened(call.Input(0)), Widened(call.Input(1)),
                          Widened(call.OptionalInput(2)), Spatial(call, "strides"), Padding(call),
                          Spatial(call, "dilations"), false, {0, 0},
                          call.Attribute<int64_t>("groups"))};
}

LEGACY(Conv2DBackpropInput, kIndex) {
  const Tensor& weight = call.Input(1);
  return {
      std::get<0>(ConvolutionGradients(call, weight.new_zeros(call.IntsInput(0)), weight, {true}))};
}

LEGACY(Conv2DBackpropFilter, kCoreFloats) {
  const Tensor& x = call.Input(0);
  return {
      std::get<1>(ConvolutionGradients(call, x, x.new_zeros(call.IntsInput(1)), {false, true}))};
}

LEGACY(DeformableOffsets, kCoreFloats) {
  const Taps taps(call, call.Input(0), call.Input(1));
  return {taps.Nhwc(taps.Samples() * taps.mask)};
}

LEGACY(DeformableOffsetsGrad, kCoreFloats) {
  const Taps taps(call, call.Input(1), call.Input(2));
  // The kernel skips these samples, so the gradient is 0 at exactly -1.
  const Tensor off_the_map = ((taps.rows <= -1) | (taps.columns <= -1)).unsqueeze(1);
  const Tensor grad = taps.ByGroup(call.Input(0)).masked_fill(off_the_map, 0);
  const auto [of_map, of_grid] = at::grid_sampler_2d_backward(grad * taps.mask, taps.map, taps.grid,
                                                              0, 0, false, {true, true});
  const Tensor of_parts =
      at::stack({of_grid.select(3, 0) * 2 / taps.width, of_grid.select(3, 1) * 2 / taps.height,
                 (grad * taps.Samples()).sum(1)});
  return {
      taps.Nhwc(of_map.narrow(2, 0, taps.shape[1]).narrow(3, 0, taps.shape[2])),
      of_parts
          .view({3, -1, taps.groups, taps.sides[0], taps.kernel[0], taps.sides[1], taps.kernel[1]})
          .permute({1, 3, 5, 0, 2, 4, 6})};
}

}  // namespace emulator
