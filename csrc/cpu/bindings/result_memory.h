// The allocator of large results, as functions of the Python module.
#pragma once

#include <Python.h>

namespace ascend_ops {

// Adds result_allocator(), kept_bytes() and empty_cache(). Returns -1 on failure.
int add_result_memory(PyObject* module);

}  // namespace ascend_ops
