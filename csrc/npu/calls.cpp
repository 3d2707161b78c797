// The aclnn calls, as operators in torch.ops.ascend_ops_npu. Each fills its first arguments.
#include <torch/library.h>

#include "launcher.h"

namespace ascend_ops::npu {
namespace {

using at::IntArrayRef;
using at::Tensor;

void Complex(const Tensor& out, const Tensor& real, const Tensor& imag) {
  // A 950 wants one format on all three, whatever their ranks.
  static const Aclnn<Nd, Nd, Nd> kCall("aclnnComplex");
  kCall(real, imag, out);
}

void VarMean(const Tensor& variance, const Tensor& mean, const Tensor& input, IntArrayRef dims,
             int64_t correction, bool keepdim) {
  static const Aclnn<Nd, IntArrayRef, int64_t, bool, Nd, Nd> kCall("aclnnVarMean");
  kCall(input, dims, correction, keepdim, variance, mean);
}

void RoiAlign(const Tensor& out, const Tensor& input, const Tensor& boxes, double scale,
              int64_t sampling_ratio, bool aligned) {
  static const Aclnn<Nchw, Nd, int64_t, int64_t, float, int64_t, bool, Nchw> kCall(
      "aclnnRoiAlignV2");
  kCall(input, boxes, out.size(2), out.size(3), scale, sampling_ratio, aligned, out);
}

void RoiAlignBackward(const Tensor& out, const Tensor& grad, const Tensor& boxes, double scale,
                      int64_t sampling_ratio, bool aligned) {
  static const Aclnn<Nchw, Nd, IntArrayRef, int64_t, int64_t, float, int64_t, bool, Nchw> kCall(
      "aclnnRoiAlignV2Backward");
  kCall(grad, boxes, out.sizes(), grad.size(2), grad.size(3), scale, sampling_ratio, aligned, out);
}

}  // namespace

TORCH_LIBRARY(ascend_ops_npu, m) {
  m.def("complex(Tensor(a!) out, Tensor real, Tensor imag) -> ()", Complex);
  m.def(
      "var_mean(Tensor(a!) variance, Tensor(b!) mean, Tensor input, int[] dims, int correction,"
      " bool keepdim) -> ()",
      VarMean);
  m.def(
      "roi_align(Tensor(a!) out, Tensor input, Tensor boxes, float scale, int sampling_ratio,"
      " bool aligned) -> ()",
      RoiAlign);
  m.def(
      "roi_align_backward(Tensor(a!) out, Tensor grad, Tensor boxes, float scale,"
      " int sampling_ratio, bool aligned) -> ()",
      RoiAlignBackward);
}

}  // namespace ascend_ops::npu
