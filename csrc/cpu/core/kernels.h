// The kernels, once per vector width. They trust their arguments: bindings/ checks them.
#pragma once

#include "core/array.h"
#include "core/deformation.h"
#include "core/roi_geometry.h"

namespace ascend_ops {

struct Kernels {
  // `real` and `imag` broadcast to `out`, whose elements are pairs of theirs.
  void (*complex)(const Array& out, const Array& real, const Array& imag);

  // The outputs are contiguous. `dims` are distinct dimensions of `input`.
  void (*var_mean)(const Array& variance, const Array& mean, const Array& input,
                   std::span<const int64_t> dims, double correction);

  // `shapes` has each level's height and width. Locations, weights and their gradients are in the
  // Compute type of `value`. The three gradients are contiguous.
  void (*ms_deform_attn)(const Array& out, const Array& value, std::span<const int64_t> shapes,
                         const Array& locations, const Array& weights);
  void (*ms_deform_attn_backward)(const Array& by_value, const Array& by_location,
                                  const Array& by_weight, const Array& grad, const Array& value,
                                  std::span<const int64_t> shapes, const Array& locations,
                                  const Array& weights);

  // In the four below, the last two dimensions of each per-bin array, and of `grad_input`, can be
  // walked with one stride. `argmax` may be null in roi_pool.
  void (*roi_pool)(const Array& out, const Array* argmax, const Array& input, const Array& boxes,
                   const Grid& grid);
  void (*roi_pool_backward)(const Array& grad_input, const Array& grad, const Array& argmax,
                            const Array& boxes, const Grid& grid);
  void (*roi_align)(const Array& out, const Array& input, const Array& boxes, const Grid& grid,
                    Sampling sampling);
  void (*roi_align_backward)(const Array& grad_input, const Array& grad, const Array& boxes,
                             const Grid& grid, Sampling sampling);

  // `weight` is [KH, KW, groups, outputs, inputs], and in the backward [..., inputs, outputs].
  void (*deform_conv2d)(const Array& out, const Deformation& call, const Array& weight,
                        const Array& bias);
  void (*deform_conv2d_backward)(const DeformationGradients& wanted, const Deformation& call,
                                 const Array& grad, const Array& weight);

  // Fills the contiguous `kept` as far as it can, and returns the count. `categories` may be null.
  int64_t (*nms)(const Array& kept, const Array& boxes, const Array& scores,
                 const Array* categories, double threshold);
  int64_t (*nms_rotated)(const Array& kept, const Array& boxes, const Array& scores,
                         const Array* categories, double threshold);

  // `out` is contiguous. All three are float32, or all float64.
  void (*box_iou_rotated)(const Array& out, const Array& boxes1, const Array& boxes2);
};

extern const Kernels kKernels16;  // SSE2 or NEON
#ifdef __x86_64__
extern const Kernels kKernels32;  // AVX2, FMA and F16C
extern const Kernels kKernels64;  // AVX-512
#endif

}  // namespace ascend_ops
