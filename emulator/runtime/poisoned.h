// Host memory that starts out as kPoison.
#pragma once

#include <cstddef>

namespace emulator {

// Returns memory aligned to 512 bytes, or null if the host is out of memory.
void* AllocatePoisoned(size_t bytes);
void FreePoisoned(void* start, size_t bytes);

}  // namespace emulator
