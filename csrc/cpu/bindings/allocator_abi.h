// The layout of c10::Allocator, which torch.UntypedStorage takes by its address.
//
// The stable ABI cannot give a resizable storage a custom deleter. Declaring the layout here links
// to nothing outside that ABI, so the module loads with any torch. Python passes the allocator only
// to the releases that are known to have this layout.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

namespace ascend_ops::torch_abi {

using Deleter = void (*)(void*);

struct DataPtr {
  void* data;
  std::unique_ptr<void, Deleter> context;
  int8_t device_type = 0, device_index = -1;  // the CPU
};

struct Allocator {
  virtual ~Allocator() = default;
  virtual DataPtr allocate(size_t bytes) = 0;
  virtual bool is_simple_data_ptr(const DataPtr& pointer) const = 0;
  virtual Deleter raw_deleter() const = 0;
  virtual void copy_data(void* to, const void* from, size_t bytes) const = 0;
};

}  // namespace ascend_ops::torch_abi
