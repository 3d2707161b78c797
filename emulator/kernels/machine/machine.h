// Runs a program, one block after another.
#pragma once

#include <string>
#include <vector>

#include "kernels/machine/program.h"

namespace emulator::kernels {

// The storage of a tensor that was passed to the kernel.
struct Storage {
  std::string name;
  int64_t start, bytes;
};

struct KernelLaunch {
  std::string arguments;
  uint32_t blocks;
  // A pointer into one of these must stay in it. Any other must stay in its allocation.
  std::vector<Storage> storages;
};

// Returns the launch's fields for the trace.
std::string Run(const Program& program, const KernelLaunch& launch);

}  // namespace emulator::kernels
