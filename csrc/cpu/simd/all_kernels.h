// Compiles every kernel for one width; each width*.cpp includes this once.
//
// A -mavx2 flag would also apply to shared inline functions, and the linker could then pick those
// copies for the baseline. So shared headers come first, and only what follows them, all in an
// unnamed namespace, gets the wider target. For that reason the kernels include nothing themselves.
#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#if defined(__x86_64__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#include "core/box_buckets.h"
#include "core/kernels.h"
#include "core/loop_nest.h"
#include "core/radix_sort.h"
#include "core/roi_schedule.h"
#include "core/runtime.h"

#define PRAGMA_TEXT(text) _Pragma(#text)
#define PRAGMA(text) PRAGMA_TEXT(text)

#if defined(VECTOR_TARGET) && defined(__clang__)
PRAGMA(clang attribute push(__attribute__((target(VECTOR_TARGET))), apply_to = function))
#elif defined(VECTOR_TARGET)
PRAGMA(GCC target(VECTOR_TARGET))
#endif

namespace ascend_ops {
namespace {

// clang-format off: each file builds on those above it.
#include "simd/vec.h"
#include "simd/convert.h"
#include "simd/copy_matrix.h"
#include "simd/bilinear.h"
#include "simd/ms_deform_attn.h"
#include "simd/complex.h"
#include "simd/moments.h"
#include "simd/var_mean_slices.h"
#include "simd/var_mean_rows.h"
#include "simd/var_mean_columns.h"
#include "simd/var_mean.h"
#include "simd/roi_sweep.h"
#include "simd/roi_results.h"
#include "simd/roi_maxima.h"
#include "simd/roi_pool.h"
#include "simd/roi_align.h"
#include "simd/box_tree.h"
#include "simd/greedy_sweep.h"
#include "simd/tile_product.h"
#include "simd/deform_samples.h"
#include "simd/deform_conv2d.h"
#include "simd/deform_conv2d_backward.h"
#include "simd/nms.h"
#include "simd/box_iou_rotated.h"
#include "simd/nms_rotated.h"
// clang-format on

}  // namespace

const Kernels KERNELS = {
    .complex = complex,
    .var_mean = var_mean,
    .ms_deform_attn = ms_deform_attn,
    .ms_deform_attn_backward = ms_deform_attn_backward,
    .roi_pool = roi_pool,
    .roi_pool_backward = roi_pool_backward,
    .roi_align = roi_align,
    .roi_align_backward = roi_align_backward,
    .deform_conv2d = deform_conv2d,
    .deform_conv2d_backward = deform_conv2d_backward,
    .nms = nms,
    .nms_rotated = nms_rotated,
    .box_iou_rotated = box_iou_rotated,
};

}  // namespace ascend_ops

#if defined(VECTOR_TARGET) && defined(__clang__)
#pragma clang attribute pop
#endif
