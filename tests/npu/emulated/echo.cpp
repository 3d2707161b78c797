// A call that takes every kind of argument, and writes out the numbers that arrived.
#include <ATen/ops/from_blob.h>

#include "aclnn/shapes.h"

namespace emulator {

ACLNN(aclnnEcho, "a test", In<kAny.Format(kNchw)> image, In<kAny.Optional()> maybe,
      InList<kAny.Format(kNcl)> list, Scalar scalar, OptionalScalar maybe_scalar, Scalars scalars,
      Ints ints, Floats floats, Bools bools, String text, ScalarType dtype, bool flag, int8_t i8,
      uint8_t u8, int16_t i16, uint16_t u16, int32_t i32, uint32_t u32, int64_t i64, uint64_t u64,
      float f32, double f64, Out<kF64> out) {
  return [=] {
    std::vector<double> seen;
    const auto note = [&](auto... numbers) { (seen.push_back(numbers), ...); };
    note(image.flatten()[1].item<double>(), maybe.defined() ? maybe.item<double>() : -1);
    for (const Tensor& tensor : list) note(tensor.item<double>());
    note(scalar.toComplexDouble().imag(), maybe_scalar ? maybe_scalar->toDouble() : -1);
    for (const Scalar& each : scalars) note(each.toDouble(), each.isFloatingPoint());
    for (int64_t each : ints) note(each);
    for (double each : floats) note(each);
    for (bool each : bools) note(each);
    for (unsigned char each : text) note(each);
    note(dtype == at::kBFloat16, flag, i8, u8, i16, u16, i32, u32, i64, u64, f32, f64);
    Store(out, at::from_blob(seen.data(), {int64_t(seen.size())}, at::kDouble));
  };
}

}  // namespace emulator
