// Records which source line created each node of autograd's graphs.
#pragma once

#include <cstdint>

#include "runtime/observer.h"

namespace emulator {

// A node is identified by its thread's number and its sequence number in that thread.
void RememberForward(uint64_t thread, int64_t sequence, const Origin* origin);
const Origin* FindForward(uint64_t thread, int64_t sequence);

}  // namespace emulator
