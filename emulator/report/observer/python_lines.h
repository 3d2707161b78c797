// Finds the program's line on the calling thread's Python stack.
#pragma once

#include "runtime/observer.h"

namespace emulator {

// Returns null if the thread runs no Python outside torch. Takes the GIL.
const Origin* AskPython();
// Returns the same lines, marked as the origin of backward work.
const Origin* BackwardOf(const Origin* forward);

}  // namespace emulator
