// What the machine records of a block's run, so that the estimator can replay it.
#pragma once

#include <cstdint>
#include <vector>

namespace emulator::kernels {

// The values are the compiler's numbers for the pipes.
enum Pipe { kScalarPipe = 0, kVectorPipe = 1, kLoadPipe = 4, kStorePipe = 5, kAllPipes = 6 };

struct ScalarLoad {
  uint64_t address, bits;
};

// The values that the kernel's own scalar code has loaded, in order. Together with the arguments,
// they determine the kernel's control flow.
using Tape = std::vector<ScalarLoad>;

}  // namespace emulator::kernels
