#include "bindings/result_memory.h"

#include <pthread.h>

#include <cstring>

#include "bindings/allocator_abi.h"
#include "core/block_cache.h"

namespace ascend_ops {
namespace {

// The cache and the allocator are never destroyed, since a tensor may outlive static objects.
BlockCache& cache = *new BlockCache;

struct ResultAllocator final : torch_abi::Allocator {
  static void give_back(void* data) { cache.give_back(data); }

  torch_abi::DataPtr allocate(size_t bytes) override {
    void* const data = bytes ? cache.take(bytes) : nullptr;
    return {data, {data, give_back}};
  }
  bool is_simple_data_ptr(const torch_abi::DataPtr& pointer) const override {
    return pointer.data == pointer.context.get();
  }
  torch_abi::Deleter raw_deleter() const override { return nullptr; }
  void copy_data(void* to, const void* from, size_t bytes) const override {
    std::memcpy(to, from, bytes);
  }
};

torch_abi::Allocator* const allocator = new ResultAllocator;

PyObject* result_allocator(PyObject*, PyObject*) { return PyLong_FromVoidPtr(allocator); }

PyObject* kept_bytes(PyObject*, PyObject*) { return PyLong_FromSize_t(cache.kept_bytes()); }

PyObject* empty_cache(PyObject*, PyObject*) {
  cache.clear();
  Py_RETURN_NONE;
}

}  // namespace

int add_result_memory(PyObject* module) {
  // A forked child must not inherit a lock that another thread holds. The child also drops the
  // cached blocks, since each page would be copied at its first write.
  pthread_atfork([] { cache.mutex.lock(); }, [] { cache.mutex.unlock(); },
                 [] { cache.mutex.unlock(), cache.clear(); });
  static PyMethodDef functions[] = {{"result_allocator", result_allocator, METH_NOARGS, nullptr},
                                    {"kept_bytes", kept_bytes, METH_NOARGS, nullptr},
                                    {"empty_cache", empty_cache, METH_NOARGS, nullptr},
                                    {}};
  return PyModule_AddFunctions(module, functions);
}

}  // namespace ascend_ops
