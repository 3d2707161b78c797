#include "families/var_mean.h"

#include "core/loop_nest.h"

// clang-format off: each file builds on those above it.
#include "simd/begin.h"
namespace ascend_ops {
namespace {
#include "simd/moments.h"
#include "simd/var_mean_slices.h"
#include "simd/var_mean_rows.h"
#include "simd/var_mean_columns.h"
#include "simd/var_mean.h"
#include "simd/var_mean_backward.h"
}  // namespace
}  // namespace ascend_ops
#include "simd/end.h"
// clang-format on

namespace ascend_ops {

const VarMeanKernels VarMeanKernels::THIS_WIDTH = {
    .var_mean = ascend_ops::var_mean,
    .var_mean_backward = ascend_ops::var_mean_backward,
};

}  // namespace ascend_ops
