#include "families/sparse_conv3d.h"

#include <tuple>

// clang-format off: each file builds on those above it.
#include "simd/begin.h"
namespace ascend_ops {
namespace {
#include "simd/long_sums.h"
#include "simd/sparse_rows.h"
#include "simd/sparse_table.h"
#include "simd/sparse_conv3d.h"
}  // namespace
}  // namespace ascend_ops
#include "simd/end.h"
// clang-format on

namespace ascend_ops {

const SparseKernels SparseKernels::THIS_WIDTH = {
    .sparse_neighbours = ascend_ops::sparse_neighbours,
    .sparse_reverse = ascend_ops::sparse_reverse,
    .sparse_product = ascend_ops::sparse_product,
    .sparse_weight_grad = ascend_ops::sparse_weight_grad,
};

}  // namespace ascend_ops
