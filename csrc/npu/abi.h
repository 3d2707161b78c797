// Calls a C function whose signature is known only at run time.
//
// On Linux, x86-64 and aarch64 pass numbers and pointers alike: floats fill one set of registers,
// all else fills another, and whatever finds its set full takes the next 8 bytes of the stack. A
// function ignores the registers and stack beyond its own, so one wide call serves any signature.
#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <utility>

namespace ascend_ops::npu {

class CArguments {
 public:
  // More than the 127 parameters that the C standard guarantees.
  static constexpr size_t kMost = 128;

  // Passes an integer of any width. The value must be in the range of the parameter's type.
  void AddInteger(int64_t value) {
    (integers_used_ < kIntegerRegisters ? integers_[integers_used_++] : NextOnStack()) = value;
  }
  void AddPointer(const void* value) { AddInteger(reinterpret_cast<intptr_t>(value)); }
  void AddDouble(double value) { AddFloatBits(std::bit_cast<int64_t>(value)); }
  void AddFloat(float value) { AddFloatBits(std::bit_cast<uint32_t>(value)); }

  int Call(void* function) const {
    return Call(function, std::make_index_sequence<kIntegerRegisters>(),
                std::make_index_sequence<kFloatRegisters>(), std::make_index_sequence<kMost>());
  }

 private:
#if defined(__linux__) && defined(__x86_64__)
  static constexpr size_t kIntegerRegisters = 6;
#elif defined(__linux__) && defined(__AARCH64EL__)
  static constexpr size_t kIntegerRegisters = 8;
#else
#error "CANN exists for Linux on x86-64 and aarch64 only"
#endif
  static constexpr size_t kFloatRegisters = 8;

  template <typename Type, size_t>
  using Repeat = Type;

  template <size_t... kInteger, size_t... kFloat, size_t... kStack>
  int Call(void* function, std::index_sequence<kInteger...>, std::index_sequence<kFloat...>,
           std::index_sequence<kStack...>) const {
    using Widest =
        int(Repeat<int64_t, kInteger>..., Repeat<double, kFloat>..., Repeat<int64_t, kStack>...);
    return reinterpret_cast<Widest*>(function)(
        integers_[kInteger]..., std::bit_cast<double>(floats_[kFloat])..., stack_[kStack]...);
  }

  void AddFloatBits(int64_t bits) {
    (floats_used_ < kFloatRegisters ? floats_[floats_used_++] : NextOnStack()) = bits;
  }
  int64_t& NextOnStack() { return stack_.at(stack_used_++); }

  std::array<int64_t, kIntegerRegisters> integers_{};
  std::array<int64_t, kFloatRegisters> floats_{};
  std::array<int64_t, kMost> stack_{};
  size_t integers_used_ = 0;
  size_t floats_used_ = 0;
  size_t stack_used_ = 0;
};

}  // namespace ascend_ops::npu
