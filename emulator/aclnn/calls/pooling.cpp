// Pooling and unpooling.
#include <ATen/native/Pool.h>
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

// Each array has one entry for all dimensions or one for each. No stride means the kernel's size.
struct Window {
  int64_t dims;
  Ints kernel, stride, padding, dilation;
  bool ceil_mode;

  int64_t Along(int64_t dim, const Ints& values) const {
    RequireArgument(values.size() == 1 || std::ssize(values) == dims, "an array has ",
                    values.size(), " entries for ", dims, " dimensions");
    return values[values.size() == 1 ? 0 : dim];
  }

  Ints PooledShape(const Tensor& self) const {
    Ints shape = self.sizes().vec();
    for (int64_t dim = 0; dim < dims; ++dim) {
      const int64_t size = Along(dim, kernel), step = stride.empty() ? size : Along(dim, stride),
                    pad = Along(dim, padding), gap = Along(dim, dilation);
      RequireArgument(size > 0 && step > 0 && gap > 0 && pad >= 0 && pad <= size / 2, "kernel ",
                      size, ", stride ", step, ", padding ", pad, " and dilation ", gap,
                      " make no window");
      RequireArgument(gap == 1 || CurrentChip() != Chip::kA2,
                      "this chip pools only with dilation 1");
      int64_t& length = shape.end()[dim - dims];
      length = at::native::pooling_output_shape(length, size, pad, step, gap, ceil_mode);
    }
    return shape;
  }

  std::tuple<Tensor, Tensor> Maxima(const Tensor& self) const {
    const auto pool = dims == 2 ? at::max_pool2d_with_indices : at::max_pool3d_with_indices;
    return pool(self.contiguous(), kernel, stride, padding, dilation, ceil_mode);
  }
};

Launch AveragePool(const Window& window, const Tensor& self, bool count_padding, int64_t divisor,
                   const Tensor& out) {
  const auto pool = window.dims == 2 ? at::avg_pool2d : at::avg_pool3d;
  return Produce(out, window.PooledShape(self), [=] {
    return pool(Widened(self), window.kernel, window.stride, window.padding, window.ceil_mode,
                count_padding, Divisor(divisor));
  });
}

Launch AveragePoolBackward(const Window& window, const Tensor& grad, const Tensor& self,
                           bool count_padding, int64_t divisor, const Tensor& out) {
  RequireShape(grad, window.PooledShape(self));
  const auto backward = window.dims == 2 ? at::avg_pool2d_backward : at::avg_pool3d_backward;
  return Produce(out, self.sizes(), [=] {
    return backward(Widened(grad), Widened(self), window.kernel, window.stride, window.padding,
                    window.ceil_mode, count_padding, Divisor(divisor));
  });
}

Launch MaxPool(const Window& window, const Tensor& self, const Tensor& out, const Tensor& places) {
  RequireShape(out, window.PooledShape(self));
  if (places.defined()) RequireShape(places, out.sizes());
  return [=] {
    const auto [values, found] = window.Maxima(self);
    Store(out, values);
    if (places.defined()) Store(places, found);
  };
}

enum class Repeated { kAdds, kOverwrites };

// Writes each value at its index within its plane, which is the last `dims` dimensions. Unlike
// ATen's pooling backward functions, scatter checks the indices.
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

Launch AdaptiveMaxPoolBackward(int64_t dims, const Tensor& grad, const Tensor& self,
                               const Tensor& places, const Tensor& out) {
  RequireShape(out, self.sizes());
  return Unpool(dims, grad, places, Repeated::kAdds, out);
}

Launch MaxPoolBackward(const Window& window, const Tensor& grad, const Tensor& self,
                       const Tensor& places, const Tensor& out) {
  RequireShape(grad, window.PooledShape(self));
  return AdaptiveMaxPoolBackward(window.dims, grad, self, places, out);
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

// An A2 stores the indices as int32 at the start of the mask's bytes. For a 1x1 kernel it uses a
// private layout instead, which the emulator leaves unwritten.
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
  return AveragePool({2, kernel, stride, padding, {1}, ceil_mode}, self, count_padding, divisor,
                     out);
}

ACLNN(aclnnAvgPool2dBackward, "ops-nn/pooling/avg_pool3_d_grad",
      In<kImages.Format(kChannelsFirst)> grad, In<kImages.Format(kChannelsFirst)> self, Ints kernel,
      Ints stride, Ints padding, bool ceil_mode, bool count_padding, int64_t divisor,
      int8_t /*cube_math_type*/, Out<kSame.Format(kChannelsFirst)> out) {
  return AveragePoolBackward({2, kernel, stride, padding, {1}, ceil_mode}, grad, self,
                             count_padding, divisor, out);
}

ACLNN(aclnnAvgPool3d, "ops-nn/pooling/avg_pool3_d", In<kVolumes> self, Ints kernel, Ints stride,
      Ints padding, bool ceil_mode, bool count_padding, int64_t divisor, Out<kSame> out) {
  return AveragePool({3, kernel, stride, padding, {1}, ceil_mode}, self, count_padding, divisor,
                     out);
}

ACLNN(aclnnAvgPool3dBackward, "ops-nn/pooling/avg_pool3_d_grad", In<kVolumes> grad,
      In<kVolumes> self, Ints kernel, Ints stride, Ints padding, bool ceil_mode, bool count_padding,
      int64_t divisor, Out<kVolumes> out) {
  return AveragePoolBackward({3, kernel, stride, padding, {1}, ceil_mode}, grad, self,
                             count_padding, divisor, out);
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
  return MaxPool({2, kernel, stride, padding, dilation, ceil_mode}, self, out, indices);
}

ACLNN(aclnnMaxPool2dWithIndicesBackward, "ops-nn/pooling/max_pool3d_grad_with_argmax",
      In<kF32.On950(kCoreFloats).Rank(3, 4)> grad, In<kSame> self, In<kPlaces> indices, Ints kernel,
      Ints stride, Ints padding, Ints dilation, bool ceil_mode, Out<kSame> out) {
  return MaxPoolBackward({2, kernel, stride, padding, dilation, ceil_mode}, grad, self, indices,
                         out);
}

ACLNN(aclnnMaxPool2dWithMask, OnlyA2("ops-nn/pooling/max_pool3d_with_argmax_v2"), In<kImages> self,
      Ints kernel, Ints stride, Ints padding, Ints dilation, bool ceil_mode,
      Out<kSame.Rank(3, 4)> out, Out<kI8> mask) {
  return MaxPool({2, kernel, stride, padding, dilation, ceil_mode}, self, out,
                 PlacesInMask(mask, out, kernel));
}

ACLNN(aclnnMaxPool2dWithMaskBackward, OnlyA2("ops-nn/pooling/max_pool3d_grad_with_argmax"),
      In<kImages> grad, In<kSame> self, In<kI8> mask, Ints kernel, Ints stride, Ints padding,
      Ints dilation, bool ceil_mode, Out<kSame> out) {
  const Window window{2, kernel, stride, padding, dilation, ceil_mode};
  Tensor places = PlacesInMask(mask, grad, kernel);
  // A 1x1 window has only one position, so the indices do not depend on the values.
  if (!places.defined()) places = std::get<1>(window.Maxima(self.new_zeros(self.sizes())));
  return MaxPoolBackward(window, grad, self, places, out);
}

ACLNN(aclnnMaxPool3dWithArgmax, "ops-nn/pooling/max_pool3d_with_argmax_v2", In<kVolumes> self,
      Ints kernel, Ints stride, Ints padding, Ints dilation, bool ceil_mode, Out<kSame> out,
      Out<kPlaces> indices) {
  return MaxPool({3, kernel, stride, padding, dilation, ceil_mode}, self, out, indices);
}

ACLNN(aclnnMaxPool3dWithArgmaxBackward, "ops-nn/pooling/max_pool3d_grad_with_argmax",
      In<kVolumes> grad, In<kSame> self, In<kPlaces> indices, Ints kernel, Ints stride,
      Ints padding, Ints dilation, bool ceil_mode, Out<kSame> out) {
  return MaxPoolBackward({3, kernel, stride, padding, dilation, ceil_mode}, grad, self, indices,
                         out);
}

ROW(aclnnAdaptiveMaxPool2d, "ops-nn/pooling/adaptive_max_pool2d", "adaptive_max_pool2d",
    In<kImages | kF64> self, Ints output_size, Out<kSame> out, Out<kI64> indices)
ROW(aclnnAdaptiveMaxPool3d, "ops-nn/pooling/adaptive_max_pool3d", "adaptive_max_pool3d",
    In<kVolumes.Format(kNchw | kNcdhw)> self, Ints output_size, Out<kSame> out,
    Out<kPlaces> indices)

ACLNN(aclnnAdaptiveMaxPool2dBackward, "ops-nn/pooling/adaptive_max_pool3d_grad", In<kImages> grad,
      In<kSame> self, In<kIndex> indices, Out<kSame> out) {
  return AdaptiveMaxPoolBackward(2, grad, self, indices, out);
}

ACLNN(aclnnAdaptiveMaxPool3dBackward, "ops-nn/pooling/adaptive_max_pool3d_grad", In<kVolumes> grad,
      In<kSame> self, In<kPlaces> indices, Out<kSame> out) {
  return AdaptiveMaxPoolBackward(3, grad, self, indices, out);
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
