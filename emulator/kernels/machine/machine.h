// Runs a program, one block after another.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "kernels/machine/program.h"
#include "kernels/machine/tape.h"
#include "runtime/events.h"

namespace emulator::kernels {

// The storage of a tensor that was passed to the kernel.
struct Storage {
  std::string name;
  int64_t start, bytes;
};

struct KernelLaunch {
  std::string arguments;
  uint32_t blocks;
  // A pointer into one of these storages must stay inside it. Any other pointer must stay inside
  // its allocation.
  std::vector<Storage> storages;
};

// `count` is the number of blocks that this block stands for: 1, unless blocks are sampled.
using AfterBlock = std::function<void(int64_t block, const Tape& tape, int64_t count)>;

// Adds its counts and its accesses to the event, which holds the launch of a kernel.
void Run(const Program& program, const KernelLaunch& launch, Event& event,
         const AfterBlock& after_block = nullptr);

}  // namespace emulator::kernels
