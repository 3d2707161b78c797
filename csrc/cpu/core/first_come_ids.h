// Gives each distinct key of a list an id, in the order in which the keys first appear.
//
// KeyRuns would need a second pass to find that order. A hash table finds it at once, and is faster
// on one thread than the sort is on two. Its memory grows linearly with the number of keys.
#pragma once

#include <algorithm>
#include <bit>
#include <chrono>
#include <cstdint>
#include <span>

#include "core/runtime.h"

namespace ascend_ops {

class FirstComeIds {
 public:
  static constexpr uint64_t kNoKey = ~uint64_t{0};

  // The constructor overwrites each key with its id and its rank, which is the number of earlier
  // entries with the same key.
  union Entry {
    uint64_t key;
    struct {
      uint32_t id, rank;
    } place;
  };

  // Takes at most 2^30 entries. Only the first `most` distinct keys are numbered. Later keys and
  // kNoKey get an id that is larger than all others.
  FirstComeIds(std::span<Entry> entries, int64_t most)
      : most_(std::min<int64_t>(most, entries.size())),
        keys_(kFirst + most_),
        lengths_(kFirst + most_) {
    const uint64_t size = std::bit_ceil<uint64_t>(3 * most_ + 4);
    const Scratch<uint32_t> scratch(size);
    uint32_t *const table = scratch.get(), *const lengths = lengths_.get();
    uint64_t* const keys = keys_.get();
    std::fill_n(table, size, kEmpty);
    std::fill_n(lengths, kFirst + most_, 0);
    // No result depends on the hash. The salt changes it, so no input is slow in every call.
    const uint64_t salt = std::chrono::steady_clock::now().time_since_epoch().count();
    const auto home_of = [salt, shift = std::countl_zero(size - 1)](uint64_t key) {
      key = (key ^ salt) * 0x9e3779b97f4a7c15;
      return (key ^ key >> 32) * 0x9e3779b97f4a7c15 >> shift;
    };
    table[home_of(kNoKey)] = kLeftOut, keys[kLeftOut] = kNoKey;

    constexpr size_t kBlock = 256, kAhead = 16;
    uint32_t next = kFirst;
    const uint32_t full = kFirst + most_;
    for (size_t first = 0; first < entries.size(); first += kBlock) {
      const std::span<Entry> block =
          entries.subspan(first, std::min(kBlock, entries.size() - first));
      uint32_t homes[kBlock], ids[kBlock];
      for (size_t i = 0; i < block.size(); ++i)
        __builtin_prefetch(table + (homes[i] = home_of(block[i].key)));
      for (size_t i = 0; i < block.size(); ++i) {
        if (i + kAhead < block.size()) {
          const uint32_t coming = table[homes[i + kAhead]];
          __builtin_prefetch(keys + coming), __builtin_prefetch(lengths + coming);
        }
        // With this store an empty slot matches every key, so the search needs only one comparison.
        const uint64_t key = keys[kEmpty] = block[i].key;
        uint64_t at = homes[i];
        while (keys[table[at]] != key) at = (at + 1) & (size - 1);
        uint32_t id = table[at];
        if (next < full) {
          const uint32_t is_new = id == kEmpty;
          table[at] = id |= next & -is_new;
          keys[next] = key, next += is_new;
        }
        ids[i] = id;
      }
      for (size_t i = 0; i < block.size(); ++i)
        block[i].place = {ids[i] - kFirst, lengths[ids[i]]++};
    }
    count_ = next - kFirst;
  }

  int64_t count() const { return count_; }
  uint64_t key(int64_t id) const { return keys_[kFirst + id]; }
  uint32_t length(int64_t id) const { return lengths_[kFirst + id]; }

 private:
  // The table holds ids plus kFirst.
  static constexpr uint32_t kEmpty = 0, kLeftOut = 1, kFirst = 2;

  int64_t most_, count_;
  Scratch<uint64_t> keys_;
  Scratch<uint32_t> lengths_;
};

}  // namespace ascend_ops
