// Compiled once, and read before each file of calls. Only installed headers belong here, and
// only those that every source needs: each source instantiates their templates again, which for
// ATen.h or Dispatcher.h takes seconds.
#include <ATen/ExpandUtils.h>
#include <ATen/TensorOperators.h>
#include <ATen/WrapDimUtilsMulti.h>
#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>
