#include "../driver.h"
#include "families/var_mean.h"

namespace ascend_ops {
namespace {

const bool var_mean_runs = add([](Dtype dtype, const std::string& name) {
  Buffer values = Buffer(dtype, {700, 45}).randomize();
  for (const int64_t dim : {0, 1}) {
    Buffer variance(dtype, {values.sizes[1 - dim]}), mean = variance;
    VarMeanKernels::k16.var_mean(variance, mean, values, {&dim, 1}, 1);
    variance.print("variance" + name);
    mean.print("mean" + name);
    Buffer gradient = values;
    const Array grad_mean = mean;
    VarMeanKernels::k16.var_mean_backward(gradient, values, variance, &grad_mean, {&dim, 1}, 1);
    gradient.print("gradient" + name);
  }
});

}  // namespace
}  // namespace ascend_ops
