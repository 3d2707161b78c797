// Installed headers that most bindings read. setup.py compiles them once, ahead of the bindings.
#include <torch/csrc/stable/library.h>
#include <torch/csrc/stable/tensor.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <span>
