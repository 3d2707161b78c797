#include "families/scatter_rows.h"

// clang-format off: each file builds on those above it.
#include "simd/begin.h"
namespace ascend_ops {
namespace {
#include "simd/long_sums.h"
#include "simd/row_tables.h"
#include "simd/run_sums.h"
#include "simd/run_maxima.h"
#include "simd/swept_maxima.h"
#include "simd/scatter_rows.h"
#include "simd/bev_pool.h"
}  // namespace
}  // namespace ascend_ops
#include "simd/end.h"
// clang-format on

namespace ascend_ops {

const ScatterKernels ScatterKernels::THIS_WIDTH = {
    .sum_rows = ascend_ops::sum_rows,
    .max_rows = ascend_ops::max_rows,
    .spread_rows = ascend_ops::spread_rows,
    .bev_pool_depth_grad = ascend_ops::bev_pool_depth_grad,
};

}  // namespace ascend_ops
