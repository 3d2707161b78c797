// Calls that work on each tensor of a list.

#include "aclnn/shapes.h"

namespace emulator {

ACLNN(aclnnForeachAddListV2, "ops-nn/foreach/foreach_add_list", InList<kCoreFloats | kI32> selves,
      InList<kSame> others, Scalar alpha, OutList<kSame> outs) {
  RequireArgument(selves.size() == others.size() && selves.size() == outs.size(),
                  "the lists differ in length");
  return [=] {
    for (size_t i = 0; i < outs.size(); ++i) Store(outs[i], selves[i].add(others[i], alpha));
  };
}

ACLNN(aclnnForeachMulScalarV2, "ops-nn/foreach/foreach_mul_scalar",
      InList<kCoreFloats | kI32> selves, Scalar factor, OutList<kSame> outs) {
  RequireArgument(selves.size() == outs.size(), "the lists differ in length");
  return [=] {
    for (size_t i = 0; i < outs.size(); ++i) Store(outs[i], selves[i].mul(factor));
  };
}

}  // namespace emulator
