// Quantization to int8 and int4, and products of such matrices. float8 and scales for groups or
// blocks are not modelled.
#include "aclnn/calls/quantization.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/searchsorted.h>

#include <cmath>

namespace emulator {
namespace {

// The cube unit takes a scale and an offset as one int64: a float32 cut to its first 19 bits, then
// an offset of 9 bits, and a flag for a signed result.
constexpr int64_t kScaleBits = 0xFFFFE000, kOffsetShift = 37, kOffsetBits = 0x1FF,
                  kSignedFlag = int64_t{1} << 46;

Tensor PackedScale(const Tensor& packed) {
  return (packed.view(at::kLong) & kScaleBits).to(at::kInt).view(at::kFloat);
}

Tensor PackedOffset(const Tensor& packed) {
  const Tensor bits = packed.view(at::kLong).__rshift__(kOffsetShift) & kOffsetBits;
  return (bits ^ 256) - 256;
}

Tensor RoundedOffset(const Tensor& offset) { return offset.round().clamp(-256, 255); }

// An int32 holds eight int4 values, the first in its lowest bits.
bool HoldsInt4(const Tensor& tensor) { return tensor.scalar_type() == at::kInt; }

void RequireRoomFor(const Tensor& x, const Tensor& out) {
  Ints shape = out.sizes().vec();
  if (HoldsInt4(out) && !shape.empty()) shape.back() *= 8;
  RequireShape(x, shape);
}

void StoreQuantized(const Tensor& out, const Tensor& values) {
  if (!HoldsInt4(out)) return Store(out, Quantized(values));
  const Tensor nibbles = Quantized(values).clamp(-8, 7).to(at::kLong) & 15;
  Store(out, nibbles.unflatten(-1, {-1, 8}).bitwise_left_shift(at::arange(0, 32, 4)).sum(-1));
}

// Matrices are packed along whichever of their two dims is contiguous.
int64_t PackedDim(const Tensor& matrices) { return matrices.is_contiguous() ? -1 : -2; }

int64_t UnpackedSize(const Tensor& matrices, int64_t dim) {
  return matrices.size(dim) * (HoldsInt4(matrices) && dim == PackedDim(matrices) ? 8 : 1);
}

Tensor Unpacked(const Tensor& matrices) {
  if (!HoldsInt4(matrices)) return matrices;
  const int64_t dim = PackedDim(matrices);
  const Tensor nibbles = matrices.movedim(dim, -1).unsqueeze(-1).to(at::kLong).bitwise_right_shift(
                             at::arange(0, 32, 4)) &
                         15;
  return ((nibbles ^ 8) - 8).flatten(-2).movedim(-1, dim);
}

// Reshapes one value, or one value for each index along `axis`, so that it broadcasts to x.
Tensor Along(const Tensor& values, const Tensor& x, int64_t axis) {
  if (values.numel() == 1) return values.reshape({}).to(at::kFloat);
  Ints shape(x.dim(), 1);
  shape[at::maybe_wrap_dim(axis, x.dim())] = x.size(axis);
  RequireShape(values, values.dim() == 1 ? Ints{x.size(axis)} : shape);
  return values.reshape(shape).to(at::kFloat);
}

}  // namespace

Tensor Quantized(const Tensor& values, ScalarType dtype) {
  const double count = std::ldexp(1, 8 * c10::elementSize(dtype));
  const double least = dtype == at::kByte ? 0 : -count / 2;
  return values.to(at::kDouble).round().nan_to_num().clamp(least, least + count - 1).to(dtype);
}

Tensor RowScales(const Tensor& values, int top) { return values.abs().amax(-1, true) / top; }

Tensor RescaledProduct(const Tensor& left, const Tensor& right, const Rescaling& how,
                       ScalarType dtype) {
  Tensor sums = left.to(at::kDouble).matmul(right.to(at::kDouble));
  const bool biased_late = how.bias.defined() && how.bias.is_floating_point();
  if (how.bias.defined() && !biased_late) sums += how.bias;
  if (dtype == at::kInt) return sums;
  const bool is_packed = !how.scale.is_floating_point();
  sums *= is_packed ? PackedScale(how.scale) : how.scale;
  if (how.row_scale.defined()) sums *= how.row_scale.unsqueeze(-1);
  if (biased_late) sums += how.bias;
  if (dtype != at::kChar) return sums;
  return Quantized(sums.round() +
                   (how.offset.defined() ? RoundedOffset(how.offset) : PackedOffset(how.scale)));
}

ACLNN(aclnnQuantize, "ops-nn/quant/quantize", In<kCoreFloats.Rank(1, 8)> x,
      In<kCoreFloats.Rank(1)> scales,
      In<(kI8 | kU8 | kI32 | kBf16).On950(kF32).Rank(1).Optional()> zero_points, ScalarType dtype,
      int32_t axis, Out<kI8 | kU8 | kI32> out) {
  RequireArgument(out.scalar_type() == dtype, "out does not have the dtype ", dtype);
  if (zero_points.defined()) RequireShape(zero_points, scales.sizes());
  if (scales.numel() != 1) RequireShape(scales, {x.size(axis)});
  return Produce(out, x.sizes(), [=] {
    const Tensor scaled = Widened(x) / Along(scales, x, axis);
    return Quantized(zero_points.defined() ? scaled + Along(zero_points, x, axis) : scaled, dtype);
  });
}

ACLNN(aclnnAscendQuantV3, "ops-nn/quant/ascend_quant_v2", In<kCoreFloats.Rank(1, 8)> x,
      In<kSame.Rank(1, 8)> scale, In<kSame.Optional()> offset, bool scale_twice, String rounding,
      int32_t /*dtype*/, int32_t axis, Out<kI8 | kI32> out) {
  RequireRoomFor(x, out);
  Require(rounding == "round", kNotModelled, "the emulator does not model roundMode ", rounding);
  if (offset.defined()) RequireShape(offset, scale.sizes());
  return [=] {
    const Tensor scaled = Widened(x) * Along(scale, x, axis).pow(scale_twice ? 2 : 1);
    StoreQuantized(out, offset.defined() ? scaled + Along(offset, x, axis) : scaled);
  };
}

// `group_ends` gives the row of x at which each expert's row of `smooth` stops applying.
ACLNN(aclnnDynamicQuantV2, "ops-nn/quant/dynamic_quant_v2", In<(kF16 | kBf16).Rank(2, 8)> x,
      In<kSame.Rank(1, 2).Optional()> smooth, In<kI32.Rank(1).Optional()> group_ends,
      int64_t /*dtype*/, Out<kI8 | kI32> out, Out<kF32> scale, Out<kF32.Optional()> offset) {
  RequireRoomFor(x, out);
  RequireShape(scale, x.sizes().slice(0, x.dim() - 1));
  if (offset.defined()) RequireShape(offset, scale.sizes());
  if (group_ends.defined()) {
    Require(smooth.defined(), kNullArgument, "groupIndex needs smoothScales");
    RequireShape(smooth, {group_ends.size(0), x.size(-1)});
  } else if (smooth.defined()) {
    RequireShape(smooth, {x.size(-1)});
  }
  return [=] {
    Tensor values = Widened(x);
    if (group_ends.defined()) {
      const Tensor groups =
          at::searchsorted(group_ends, at::arange(scale.numel(), at::kInt), false, true);
      values = values * smooth.index_select(0, groups).view(x.sizes());
    } else if (smooth.defined()) {
      values = values * smooth;
    }
    const int top = HoldsInt4(out) ? 7 : 127;
    const Tensor most = values.amax(-1, true);
    const Tensor scales =
        offset.defined() ? (most - values.amin(-1, true)) / (2 * top + 1) : RowScales(values, top);
    const Tensor offsets = (top - most / scales) * offset.defined();
    Store(scale, scales.squeeze(-1));
    if (offset.defined()) Store(offset, offsets.squeeze(-1));
    StoreQuantized(out, values / scales + offsets);
  };
}

ACLNN(aclnnTransQuantParamV3, "ops-nn/quant/trans_quant_param_v2", In<kF32.Rank(1, 2)> scale,
      In<kF32.Rank(1, 2).Optional()> offset, int64_t to_nearest, Out<kI64 | kU64> out) {
  RequireArgument(to_nearest == 0 || to_nearest == 1, "roundMode is ", to_nearest);
  const Tensors inputs = offset.defined() ? Tensors{scale, offset} : Tensors{scale};
  return Elementwise(out.view(at::kLong), inputs, [=] {
    Tensor bits = scale.view(at::kInt).to(at::kLong);
    if (to_nearest) bits = bits + 0xFFF + (bits.__rshift__(13) & 1);
    bits = (bits & kScaleBits) | kSignedFlag;
    if (!offset.defined()) return bits;
    return bits | (RoundedOffset(offset).to(at::kLong) & kOffsetBits).__lshift__(kOffsetShift);
  });
}

// torch_npu passes empty tensors for the offsets that it does not use.
ACLNN(aclnnQuantMatmulV5, "ops-nn/matmul/quant_batch_matmul_v4", In<(kI8 | kI32).Rank(2, 6)> x1,
      In<(kI8 | kI32).Rank(2, 6)> x2, In<kF32.Optional()> row_scale,
      In<kF32 | kBf16 | kI64 | kU64> scale, In<(kI64 | kU64).Optional()> y_scale,
      In<kReals.Optional()> /*x1_offset*/, In<kF32.Rank(1).Optional()> offset,
      In<kReals.Optional()> /*y_offset*/, In<(kCoreFloats | kI32).Rank(1, 3).Optional()> bias,
      bool transpose1, bool transpose2, int64_t group_size,
      Out<(kI8 | kI32 | kF16 | kBf16).On950(kF32)> out) {
  Require(x1.scalar_type() == x2.scalar_type(), kNotModelled,
          "the emulator does not model int8 times int4");
  Require(group_size == 0 && !y_scale.defined(), kNotModelled,
          "the emulator does not model scales for groups or blocks");
  const Tensor left = transpose1 ? x1.mT() : x1, right = transpose2 ? x2.mT() : x2;
  const int64_t rows = UnpackedSize(left, -2), columns = UnpackedSize(right, -1);
  RequireArgument(UnpackedSize(left, -1) == UnpackedSize(right, -2), "the matrices have shapes ",
                  left.sizes(), " and ", right.sizes());
  for (const Tensor& by_column : Tensors{scale, offset}) {
    if (by_column.defined() && by_column.numel() != 1) RequireShape(by_column.squeeze(), {columns});
  }
  if (row_scale.defined()) RequireShape(row_scale, {rows});
  if (bias.defined())
    RequireShape(bias, bias.dim() == 1 ? Ints{columns} : Ints{out.size(0), 1, columns});

  const ScalarType dtype = out.scalar_type();
  const bool is_packed = !scale.is_floating_point(),
             is_rounded = dtype == at::kChar || dtype == at::kInt;
  RequireArgument(
      is_packed ? !row_scale.defined() && dtype != at::kInt &&
                      (dtype != at::kBFloat16 || CurrentChip() == Chip::k950)
                : dtype != at::kChar && (dtype != at::kHalf || (row_scale.defined() &&
                                                                scale.scalar_type() == at::kFloat)),
      "a scale of dtype ", scale.scalar_type(), row_scale.defined() ? " with" : " without",
      " a scale for each row cannot give ", dtype);
  RequireArgument(!bias.defined() || bias.scalar_type() == at::kInt ||
                      (!is_packed && !is_rounded &&
                       (bias.scalar_type() == at::kFloat || bias.scalar_type() == dtype)),
                  "bias has a dtype that does not go with the scale's and the output's");
  RequireArgument(!HoldsInt4(x1) || !is_rounded, "int4 matrices cannot give ", dtype);
  RequireArgument(!offset.defined() || dtype == at::kChar, "only an int8 result takes an offset");
  Ints shape = at::infer_size(left.sizes().slice(0, left.dim() - 2),
                              right.sizes().slice(0, right.dim() - 2));
  shape.insert(shape.end(), {rows, columns});
  return Produce(out, shape, [=] {
    return RescaledProduct(Unpacked(left), Unpacked(right), {scale, row_scale, bias, offset},
                           dtype);
  });
}

}  // namespace emulator
