// Turns tensors into Arrays, and checks everything that the kernels need for memory safety. The
// shape rules give users better messages, but torch.ops can be called without them.
#pragma once

#include <torch/csrc/stable/library.h>
#include <torch/csrc/stable/tensor.h>

#include <initializer_list>

#include "core/array.h"

namespace ascend_ops {

using torch::stable::Tensor;

constexpr int64_t kAnySize = -1;

// One tensor argument of one operator. Each check throws std::invalid_argument or returns *this.
class Argument {
 public:
  Argument(const char* op, const char* name, const Tensor& tensor);

  // Wraps a tensor that the kernel will write.
  static Argument output(const char* op, const char* name, const Tensor& tensor);

  const Argument& floating() const;
  const Argument& dtype(std::initializer_list<Dtype> allowed) const;
  const Argument& shape(std::span<const int64_t> expected) const;
  const Argument& shape(std::initializer_list<int64_t> expected) const;
  const Argument& contiguous() const;
  const Argument& flat_planes() const;  // of a 4-d tensor
  const Argument& require(bool holds, const char* requirement) const;

  operator Array() const { return array_; }

 private:
  Argument(const char* op, const char* name, const Tensor& tensor, bool written);

  const char* op_;
  const char* name_;
  const Tensor& tensor_;
  Array array_{};
};

// Throws unless this CPU can run vectors of this many bytes.
void require_width(int64_t bytes);

// Returns the kernels of a family (see families/) for vectors of `bytes` bytes. The kernels do not
// check their arguments.
template <class Family>
const Family& kernels_of_width(int64_t bytes) {
  require_width(bytes);
#ifdef __x86_64__
  if (bytes == 32) return Family::k32;
  if (bytes == 64) return Family::k64;
#endif
  return Family::k16;
}

}  // namespace ascend_ops
