// Keeps the memory of large results that were freed, for later results of the same size.
//
// malloc returns a large block to the system, which clears every page before its next use. The
// clearing can take longer than the kernel that fills the block.
#pragma once

#include <algorithm>
#include <cstddef>
#include <list>
#include <mutex>
#include <new>
#include <utility>

namespace ascend_ops {

class BlockCache {
 public:
  static constexpr size_t kSmallest = 4 << 20, kMostKept = 256 << 20;

  void* take(size_t bytes) {
    if (bytes >= kSmallest && bytes <= kMostKept) {
      const std::lock_guard lock(mutex);
      Size& size = note_request(bytes);
      if (size.kept) return pop(size) + 1;
    }
    return new (operator new(sizeof(Header) + bytes, kAlignment)) Header{bytes, nullptr} + 1;
  }

  void give_back(void* data) {
    Header* const block = static_cast<Header*>(data) - 1;
    const std::lock_guard lock(mutex);
    const auto size = std::ranges::find(sizes_, block->bytes, &Size::bytes);
    if (size != sizes_.end()) size->was_dropped = true;
    if (size == sizes_.end() || !size->recurs) return release(block);
    block->next = std::exchange(size->kept, block);
    kept_bytes_ += block->bytes;
    for (auto oldest = sizes_.rbegin(); kept_bytes_ > kMostKept;) {
      oldest->kept ? release(pop(*oldest)) : void(++oldest);
    }
  }

  void clear() {
    const std::lock_guard lock(mutex);
    while (!sizes_.empty()) forget_oldest();
  }

  size_t kept_bytes() {
    const std::lock_guard lock(mutex);
    return kept_bytes_;
  }

  std::mutex mutex;  // public, so that fork handlers can hold it

 private:
  static constexpr size_t kMostSizes = 32;
  static constexpr std::align_val_t kAlignment{64};

  // Lies just before a block's data.
  struct alignas(64) Header {
    size_t bytes;
    Header* next;
  };

  struct Size {
    size_t bytes;
    bool was_dropped = false;
    bool recurs = false;  // requested again after a drop, so caching this size pays
    Header* kept = nullptr;
  };

  Size& note_request(size_t bytes) {
    const auto known = std::ranges::find(sizes_, bytes, &Size::bytes);
    if (known == sizes_.end()) {
      sizes_.push_front({bytes});
      if (sizes_.size() > kMostSizes) forget_oldest();
    } else {
      known->recurs = known->was_dropped;
      sizes_.splice(sizes_.begin(), sizes_, known);
    }
    return sizes_.front();
  }

  void forget_oldest() {
    while (sizes_.back().kept) release(pop(sizes_.back()));
    sizes_.pop_back();
  }

  Header* pop(Size& size) {
    kept_bytes_ -= size.bytes;
    return std::exchange(size.kept, size.kept->next);
  }

  static void release(Header* block) { operator delete(block, kAlignment); }

  std::list<Size> sizes_;  // most recently requested first
  size_t kept_bytes_ = 0;
};

}  // namespace ascend_ops
