#pragma once

#include "runtime/runtime.h"

namespace emulator {

// As Ascend/AscendNPU-IR lists them for these chips. Each cube core comes with two.
inline int VectorCores() { return CurrentChip() == Chip::k950 ? 72 : 48; }

}  // namespace emulator
