// Checks that a kernel accesses only the tensors that it was given.
#pragma once

#include <set>
#include <string>
#include <utility>

#include "kernels/machine/machine.h"
#include "kernels/machine/views.h"
#include "runtime/events.h"

namespace emulator::kernels {

// Returns a message such as "it reads bytes 0 to 8 of NAME, which has 4".
std::string Overrun(Access::Mode mode, int64_t first, int64_t bytes, const std::string& name,
                    int64_t size);

// `origin` is the pointer that an address was derived from.
class GlobalMemory {
 public:
  // Fails unless every storage is on the current device.
  GlobalMemory(const KernelLaunch& launch, Event& event);

  void RequireInBounds(int64_t origin, const View& view, Access::Mode mode);
  // Records the access for the check of races between streams.
  void Touch(int64_t origin, const View& view, Access::Mode mode);
  // Returns a text such as "byte 4 of the storage of x".
  std::string NameOfByte(int64_t origin, int64_t address) const;

 private:
  const Storage* StorageOf(int64_t origin) const;

  const KernelLaunch& launch_;
  Event& event_;
  std::set<std::pair<const Storage*, bool>> warned_;  // the bool is true for a read
};

}  // namespace emulator::kernels
