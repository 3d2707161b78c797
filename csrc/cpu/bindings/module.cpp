// The Python module, the choice of vector width, torch's threads and Python's signals.
#include <Python.h>
#include <torch/csrc/stable/ops.h>

#include <exception>
#include <string>
#include <utility>
#include <vector>

#include "bindings/arguments.h"
#include "bindings/errors.h"
#include "bindings/result_memory.h"
#include "core/runtime.h"

namespace ascend_ops {
namespace {

bool runs_width(int64_t bytes) {
#ifdef __x86_64__
  const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");  // means F16C
  const bool avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
                      __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq");
  if (bytes == 32) return avx2;
  if (bytes == 64) return avx512;
#endif
  return bytes == 16;
}

// The exception that a signal handler raised. It is saved here because torch would replace it.
thread_local PyObject *raised_type, *raised_value, *raised_traceback;

PyObject* raise_interruption(PyObject*, PyObject*) {
  if (!raised_type) Py_RETURN_NONE;
  PyErr_Restore(std::exchange(raised_type, nullptr), raised_value, raised_traceback);
  return nullptr;
}

}  // namespace

void require_width(int64_t bytes) {
  if (runs_width(bytes)) return;
  throw std::invalid_argument("ascend_ops: width must be one that this CPU runs, got " +
                              std::to_string(bytes));
}

int64_t thread_count() { return torch::stable::get_num_threads(); }

void run_workers(int64_t count, const std::function<void(int64_t)>& worker) {
  // An exception would lose its type and message on its way through torch's C interface.
  std::vector<std::exception_ptr> failures(count);
  torch::stable::parallel_for(0, count, 1, [&](int64_t first, int64_t end) {
    try {
      for (int64_t i = first; i < end; ++i) worker(i);
    } catch (...) {
      failures[first] = std::current_exception();
    }
  });
  for (const auto& failure : failures) {
    if (failure) std::rethrow_exception(failure);
  }
}

void throw_if_interrupted() {
  const PyGILState_STATE state = PyGILState_Ensure();
  const bool has_raised = PyErr_CheckSignals() != 0;
  if (has_raised) PyErr_Fetch(&raised_type, &raised_value, &raised_traceback);
  PyGILState_Release(state);
  if (has_raised) throw std::runtime_error("ascend_ops: interrupted by a signal");
}

STABLE_TORCH_LIBRARY_FRAGMENT(ascend_ops_cpu, m) { m.def("runs_width(int bytes) -> bool"); }

STABLE_TORCH_LIBRARY_IMPL(ascend_ops_cpu, CompositeExplicitAutograd, m) {
  m.impl("runs_width", boxed<&runs_width>);
}

}  // namespace ascend_ops

// Importing the module is what registers torch.ops.ascend_ops_cpu.
PyMODINIT_FUNC PyInit__C() {
  static PyMethodDef methods[] = {
      {"raise_interruption", ascend_ops::raise_interruption, METH_NOARGS, nullptr}, {}};
  static PyModuleDef module = {
      PyModuleDef_HEAD_INIT, "_C", nullptr, 0, methods, nullptr, nullptr, nullptr, nullptr};
  PyObject* created = PyModule_Create(&module);
  if (created && ascend_ops::add_result_memory(created) < 0) Py_CLEAR(created);
  return created;
}
