// The interface through which non-maximum suppression searches the boxes that it has kept.
#pragma once

#include <cstdint>
#include <functional>
#include <span>

namespace ascend_ops {

// Says whether any of the boxes `others`, at most 16, overlaps `box` too much.
using OverlapsAny = std::function<bool(std::span<const int64_t> others, int64_t box)>;

// A callback that kernels call often. It throws to interrupt the kernel.
using Check = std::function<void()>;

// A growing subset of some numbered boxes.
class BoxIndex {
 public:
  virtual ~BoxIndex() = default;
  virtual void add(int64_t box) = 0;
  // Returns whether `overlaps` holds for `box` and any box that was added.
  virtual bool has_overlap(int64_t box, const OverlapsAny& overlaps) const = 0;
};

}  // namespace ascend_ops
