// From torch 2.16 on, every C++ exception reaches Python as a RuntimeError. So a kernel's message
// begins with the name of its Python type, which ops/library/cpu.py then raises.
#pragma once

#include <torch/csrc/stable/library.h>

#include <new>
#include <stdexcept>
#include <string>

namespace ascend_ops {

// Wraps a function for m.impl.
template <auto kFunction>
void boxed(StableIValue* stack, uint64_t inputs, uint64_t outputs) {
  try {
    TORCH_BOX(kFunction)(stack, inputs, outputs);
  } catch (const std::out_of_range& error) {
    throw std::runtime_error(std::string("IndexError: ") + error.what());
  } catch (const std::logic_error& error) {
    throw std::runtime_error(std::string("ValueError: ") + error.what());
  } catch (const std::bad_alloc& error) {
    throw std::runtime_error(std::string("MemoryError: ") + error.what());
  }
}

}  // namespace ascend_ops
