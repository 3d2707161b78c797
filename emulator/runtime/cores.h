#pragma once

#include "runtime/runtime.h"

namespace emulator {

// The counts are from Ascend/AscendNPU-IR. Each cube core comes with two vector cores.
inline int VectorCores() { return CurrentChip() == Chip::k950 ? 72 : 48; }

}  // namespace emulator
