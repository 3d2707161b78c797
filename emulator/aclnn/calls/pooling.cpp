// Pooling and unpooling.
#include <ATen/ops/avg_pool2d.h>
#include <ATen/ops/avg_pool2d_backward.h>
#include <ATen/ops/avg_pool3d.h>
#include <ATen/ops/avg_pool3d_backward.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/max_pool2d_with_indices.h>
#include <ATen/ops/max_pool3d_with_indices.h>

#include "aclnn/shapes.h"

namespace emulator {
namespace {

constexpr Allowed kImages = kCoreFloats.Rank(3, 4), kVolumes = kCoreFloats.Rank(4, 5),
                  kPlaces = kI32.On950(kI64);
constexpr uint64_t kChannelsFirst = kNcl | kNchw;

std::optional<int64_t> Divisor(int64_t divisor) {
  return divisor == 0 ? std::nullopt : std::optional(divisor);
}

Launch MaxPool(int64_t dims, const Tensor& self, const Ints& kernel, const Ints& stride,
               const Ints& padding, const Ints& dilation, bool ceil_mode, const Tensor& out,
               const Tensor& places) {
  RequireArgument(CurrentChip() != Chip::kA2 || c10::multiply_integers(dilation) == 1,
                  "this chip pools only with dilation 1");
  const auto pool = dims == 2 ? at::max_pool2d_with_indices : at::max_pool3d_with_indices;
  return [=] {
    const auto [values, found] = pool(self, kernel, stride, padding, dilation, ceil_mode);
    Store(out, values);
    if (places.defined()) Store(places, found);
  };
}

enum class Repeated { kAdds, kOverwrites };

// Sends each value to its place within its plane, which is the last `dims` dimensions. Unlike
// ATen's pooling backwards, scatter checks the places.
Launch Unpool(int64_t dims, const Tensor& values, const Tensor& places, Repeated repeated,
              const Tensor& out) {
  RequireShape(places, values.sizes());
  const int64_t first = values.dim() - dims;
  RequireArgument(
      out.dim() == values.dim() && out.sizes().slice(0, first) == values.sizes().slice(0, first),
      "shapes ", values.sizes(), " and ", out.sizes(), " differ in batch or channels");
  return [=] {
    const Tensor wide = Widened(values).flatten(first), index = places.flatten(first).to(at::kLong);
    const Tensor planes = wide.new_zeros(out.sizes()).flatten(first);
    repeated == Repeated::kAdds ? planes.scatter_add_(-1, index, wide)
                                : planes.scatter_(-1, index, wide);
    Store(out, planes.view(out.sizes()));
  };
}

Launch MaxPoolBackward(int64_t dims, const Tensor& grad, const Tensor& self, const Tensor& places,
                       const Tensor& out) {
  RequireShape(out, self.sizes());
  return Unpool(dims, grad, places, Repeated::kAdds, out);
}

Launch MaxUnpool(int64_t dims, const Tensor& self, const Tensor& places, const Ints& size,
                 const Tensor& out) {
  const auto plane = [=](const Tensor& tensor) {
    return tensor.sizes().slice(tensor.dim() - dims);
  };
  RequireArgument(plane(out) == at::IntArrayRef(size), "outputSize is not that of ", out.sizes());
  RequireArgument(c10::multiply_integers(size) >= c10::multiply_integers(plane(self)),
                  "outputSize holds fewer values than a plane of ", self.sizes());
  return Unpool(dims, self, places, Repeated::kOverwrites, out);
}

// An A2 keeps the places as int32 at the start of the mask's bytes. For a 1x1 kernel it keeps a
// layout of its own instead, which is left unwritten here.
Tensor PlacesInMask(const Tensor& mask, const Tensor& pooled, const Ints& kernel) {
  RequireArgument(kernel.size() == 1 || kernel.size() == 2, "kernelSize has ", kernel.size(),
                  " entries");
  const int64_t window = kernel.front() * kernel.back();
  Ints shape = pooled.sizes().vec();
  shape.end()[-2] = window;
  shape.end()[-1] = ((pooled.size(-2) * pooled.size(-1) + 15) / 16 + 1) * 32;
  RequireShape(mask, shape);
  RequireArgument(mask.is_contiguous(), "the mask is not contiguous");
  return window == 1 ? Tensor() : at::from_blob(mask.data_ptr(), pooled.sizes(), at::kInt);
}

}  // namespace

ACLNN(aclnnAvgPool2d, "ops-nn/pooling/avg_pool3_d", In<kImages.Format(kChannelsFirst)> self,
      Ints kernel, Ints stride, Ints padding, bool ceil_mode, bool count_padding, int64_t divisor,
      int8_t /*cube_math_type*/, Out<kSame.Format(kChannelsFirst)> out) {
  return [=] {
    Store(out, at::avg_pool2d(Widened(self), kernel, stride, padding, ceil_mode, count_padding,
                              Divisor(divisor)));
  };
}

ACLNN(aclnnAvgPool2dBackward, "ops-nn/pooling/avg_pool3_d_grad",
      In<kImages.Format(kChannelsFirst)> grad, In<kImages.Format(kChannelsFirst)> self, Ints kernel,
      Ints stride, Ints padding, bool ceil_mode, bool count_padding, int64_t divisor,
      int8_t /*cube_math_type*/, Out<kSame.Format(kChannelsFirst)> out) {
  return Produce(out, self.sizes(), [=] {
    return at::avg_pool2d_backward(Widened(grad), Widened(self), kernel, stride, padding, ceil_mode,
                                   count_padding, Divisor(divisor));
  });
}

ACLNN(aclnnAvgPool3d, "ops-nn/pooling/avg_pool3_d", In<kVolumes> self, Ints kernel, Ints stride,
      Ints padding, bool ceil_mode, bool count_padding, int64_t divisor, Out<kSame> out) {
  return [=] {
    Store(out, at::avg_pool3d(Widened(self), kernel, stride, padding, ceil_mode, count_padding,
                              Divisor(divisor)));
  };
}

ACLNN(aclnnAvgPool3dBackward, "ops-nn/pooling/avg_pool3_d_grad", In<kVolumes> grad,
      In<kVolumes> self, Ints kernel, Ints stride, Ints padding, bool ceil_mode, bool count_padding,
      int64_t divisor, Out<kVolumes> out) {
  return Produce(out, self.sizes(), [=] {
    return at::avg_pool3d_backward(Widened(grad), Widened(self), kernel, stride, padding, ceil_mode,
                                   count_padding, Divisor(divisor));
  });
}

ROW(aclnnAdaptiveAvgPool2d, "ops-nn/pooling/adaptive_avg_pool2d", "_adaptive_avg_pool2d",
    In<kImages.Format(kChannelsFirst)> self, Ints output_size,
    Out<kSame.Format(kChannelsFirst)> out)
ROW(aclnnAdaptiveAvgPool2dBackward, "ops-nn/pooling/adaptive_avg_pool2d_grad",
    "_adaptive_avg_pool2d_backward", In<kImages> grad_output, In<kSame.Rank(3, 4)> self,
    Out<kSame> out)
ROW(aclnnAdaptiveAvgPool3d, "ops-nn/pooling/adaptive_avg_pool3d", "_adaptive_avg_pool3d",
    In<kVolumes> self, Ints output_size, Out<kSame> out)
ROW(aclnnAdaptiveAvgPool3dBackward, "ops-nn/pooling/adaptive_avg_pool3d_grad",
    "_adaptive_avg_pool3d_backward", In<kVolumes> grad_output, In<kSame.Rank(4, 5)> self,
    Out<kSame> out)

ACLNN(aclnnMaxPool2dWithIndices, "ops-nn/pooling/max_pool3d_with_argmax_v2", In<kImages> self,
      Ints kernel, Ints stride, Ints padding, Ints dilation, bool ceil_mode, Out<kSame> out,
      Out<kIndex> indices) {
  return MaxPool(2, self, kernel, stride, padding, dilation, ceil_mode, out, indices);
}

ACLNN(aclnnMaxPool2dWithIndicesBackward, "ops-nn/pooling/max_pool3d_grad_with_argmax",
      In<kF32.On950(kCoreFloats).Rank(3, 4)> grad, In<kSame> self, In<kPlaces> indices,
      Ints /*kernel*/, Ints /*stride*/, Ints /*padding*/, Ints /*dilation*/, bool /*ceil_mode*/,
      Out<kSame> out) {
  return MaxPoolBackward(2, grad, self, indices, out);
}

ACLNN(aclnnMaxPool2dWithMask, OnlyA2("ops-nn/pooling/max_pool3d_with_argmax_v2"), In<kImages> self,
      Ints kernel, Ints stride, Ints padding, Ints dilation, bool ceil_mode,
      Out<kSame.Rank(3, 4)> out, Out<kI8> mask) {
  return MaxPool(2, self, kernel, stride, padding, dilation, ceil_mode, out,
                 PlacesInMask(mask, out, kernel));
}

ACLNN(aclnnMaxPool2dWithMaskBackward, OnlyA2("ops-nn/pooling/max_pool3d_grad_with_argmax"),
      In<kImages> grad, In<kSame> self, In<kI8> mask, Ints kernel, Ints stride, Ints padding,
      Ints dilation, bool ceil_mode, Out<kSame> out) {
  Tensor places = PlacesInMask(mask, grad, kernel);
  if (!places.defined()) {
    // A 1x1 window has one place, whatever the values.
    places = std::get<1>(at::max_pool2d_with_indices(self.new_zeros(self.sizes()), kernel, stride,
                                                     padding, dilation, ceil_mode));
  }
  return MaxPoolBackward(2, grad, self, places, out);
}

ACLNN(aclnnMaxPool3dWithArgmax, "ops-nn/pooling/max_pool3d_with_argmax_v2", In<kVolumes> self,
      Ints kernel, Ints stride, Ints padding, Ints dilation, bool ceil_mode, Out<kSame> out,
      Out<kPlaces> indices) {
  return MaxPool(3, self, kernel, stride, padding, dilation, ceil_mode, out, indices);
}

ACLNN(aclnnMaxPool3dWithArgmaxBackward, "ops-nn/pooling/max_pool3d_grad_with_argmax",
      In<kVolumes> grad, In<kSame> self, In<kPlaces> indices, Ints /*kernel*/, Ints /*stride*/,
      Ints /*padding*/, Ints /*dilation*/, bool /*ceil_mode*/, Out<kSame> out) {
  return MaxPoolBackward(3, grad, self, indices, out);
}

ROW(aclnnAdaptiveMaxPool2d, "ops-nn/pooling/adaptive_max_pool2d", "adaptive_max_pool2d",
    In<kImages | kF64> self, Ints output_size, Out<kSame> out, Out<kI64> indices)
ROW(aclnnAdaptiveMaxPool3d, "ops-nn/pooling/adaptive_max_pool3d", "adaptive_max_pool3d",
    In<kVolumes.Format(kNchw | kNcdhw)> self, Ints output_size, Out<kSame> out,
    Out<kPlaces> indices)

ACLNN(aclnnAdaptiveMaxPool2dBackward, "ops-nn/pooling/adaptive_max_pool3d_grad", In<kImages> grad,
      In<kSame> self, In<kIndex> indices, Out<kSame> out) {
  return MaxPoolBackward(2, grad, self, indices, out);
}

ACLNN(aclnnAdaptiveMaxPool3dBackward, "ops-nn/pooling/adaptive_max_pool3d_grad", In<kVolumes> grad,
      In<kSame> self, In<kPlaces> indices, Out<kSame> out) {
  return MaxPoolBackward(3, grad, self, indices, out);
}

ACLNN(aclnnMaxUnpool2d, "ops-nn/index/scatter_elements", In<(kNumbers - kBf16).Rank(3, 4)> self,
      In<kIndex> indices, Ints size, Out<kSame.Rank(3, 4)> out) {
  return MaxUnpool(2, self, indices, size, out);
}

ACLNN(aclnnMaxUnpool3d, "ops-nn/index/scatter_elements", In<(kNumbers - kBf16).Rank(4, 5)> self,
      In<kIndex> indices, Ints size, Ints /*stride*/, Ints /*padding*/, Out<kSame.Rank(4, 5)> out) {
  return MaxUnpool(3, self, indices, size, out);
}

}  // namespace emulator
