// The text of tl.device_print.
#pragma once

#include <string>

#include "kernels/machine/views.h"

namespace emulator::kernels {

// Formats the lanes as a number, or as nested lists in brackets.
std::string Printed(const Lane* lanes, const Shape& shape, Type type, bool hexadecimal);

}  // namespace emulator::kernels
