// Walks N strided operands together, in as few and as long runs as their layouts allow.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <stdexcept>

namespace ascend_ops {

template <int N>
class LoopNest {
 public:
  using Offsets = std::array<int64_t, N>;

  struct Loop {
    int64_t size;
    Offsets strides;
  };

  // Loops of size 1 are dropped, so this is enough for any tensor whose size fits int64.
  static constexpr int kMaxLoops = 64;

  void add(int64_t size, Offsets strides) {
    if (size == 1) return;
    if (depth_ == kMaxLoops) throw std::invalid_argument("too many dimensions");
    loops_[depth_++] = {size, strides};
    count_ *= size;
  }

  // Puts operand 0's densest loop innermost, and fuses neighbours. Call once, after `add`.
  void simplify() {
    // As unsigned, the stride 0 of an expanded dimension sorts last.
    const auto key = [](const Loop& loop) { return static_cast<uint64_t>(loop.strides[0] - 1); };
    std::sort(loops_, loops_ + depth_, [&](auto& a, auto& b) { return key(a) < key(b); });
    if (depth_ == 0) loops_[depth_++] = {1, {}};
    int last = 0;
    for (int i = 1; i < depth_; ++i) {
      if (continues(loops_[last], loops_[i])) {
        loops_[last].size *= loops_[i].size;
      } else {
        loops_[++last] = loops_[i];
      }
    }
    depth_ = last + 1;
  }

  int64_t count() const { return count_; }
  const Loop& inner() const { return loops_[0]; }

  // Takes the innermost loop out of a simplified nest, for a caller that walks it by itself.
  Loop take_inner() {
    const Loop inner = loops_[0];
    std::copy(loops_ + 1, loops_ + depth_, loops_);
    if (--depth_ == 0) loops_[depth_++] = {1, {}};
    count_ /= inner.size;
    return inner;
  }

  class Cursor {
   public:
    Cursor(const LoopNest& nest, int64_t position) : nest_(nest) {
      for (int i = 0; i < nest.depth_; ++i) {
        index_[i] = 0;
        if (position == 0) continue;  // avoids the division on short slices
        move(i, position % nest.loops_[i].size);
        position /= nest.loops_[i].size;
      }
    }

    int64_t offset(int operand) const { return offsets_[operand]; }
    int64_t left_in_run() const { return nest_.inner().size - index_[0]; }

    // `steps` is at most left_in_run().
    void advance(int64_t steps) {
      move(0, steps);
      for (int i = 0; i + 1 < nest_.depth_ && index_[i] == nest_.loops_[i].size; ++i) {
        move(i, -index_[i]);
        move(i + 1, 1);
      }
    }

   private:
    void move(int loop, int64_t steps) {
      index_[loop] += steps;
      for (int n = 0; n < N; ++n) offsets_[n] += steps * nest_.loops_[loop].strides[n];
    }

    const LoopNest& nest_;
    Offsets offsets_{};
    int64_t index_[kMaxLoops];
  };

 private:
  static bool continues(const Loop& inner, const Loop& outer) {
    for (int n = 0; n < N; ++n) {
      if (outer.strides[n] != inner.strides[n] * inner.size) return false;
    }
    return true;
  }

  Loop loops_[kMaxLoops];
  int depth_ = 0;
  int64_t count_ = 1;
};

}  // namespace ascend_ops
