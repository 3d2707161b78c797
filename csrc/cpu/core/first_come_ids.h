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
      : FirstComeIds(std::min<int64_t>(most, entries.size())) {
    // A second thread numbers the later half on its own. It cannot know which keys are wanted, so
    // it needs room for all of them. That pays only if `most` is not much smaller.
    const int64_t half = entries.size() / 2;
    if (threads_for(half) == 1 || half > 4 * most) {
      clear_and_add(entries);
      return;
    }
    FirstComeIds later(half);
    run_workers(2, [&](int64_t is_later) {
      is_later ? later.clear_and_add(entries.last(half))
               : clear_and_add(entries.first(entries.size() - half));
    });
    // Each of its distinct keys then stands for all the entries that have it.
    Entry* const joined = later.keys_.get() + kFirst;
    add({joined, joined + later.count()}, [&](int64_t id) { return later.length(id); });
    parallel_ranges(half, 2, [=, rest = entries.last(half).data()](int64_t i, int64_t end) {
      for (; i < end; ++i) {
        const auto [id, rank] = rest[i].place;
        // The id of kNoKey is -1. The key at that index is kNoKey, which reads as the same id.
        const auto first = joined[int32_t(id)].place;
        rest[i].place = {first.id, first.rank + rank};
      }
    });
  }

  int64_t count() const { return next_ - kFirst; }
  uint64_t key(int64_t id) const { return keys_[kFirst + id].key; }
  uint32_t length(int64_t id) const { return lengths_[kFirst + id]; }

 private:
  // The table holds ids plus kFirst.
  static constexpr uint32_t kEmpty = 0, kLeftOut = 1, kFirst = 2;

  explicit FirstComeIds(int64_t most)
      : full_(kFirst + most),
        slots_(std::bit_ceil<uint64_t>(3 * most + 4)),
        table_(slots_),
        keys_(full_),
        lengths_(full_) {}

  auto hash() const {
    return [salt = salt_, shift = std::countl_zero(slots_ - 1)](uint64_t key) {
      key = (key ^ salt) * 0x9e3779b97f4a7c15;
      return (key ^ key >> 32) * 0x9e3779b97f4a7c15 >> shift;
    };
  }

  void clear_and_add(std::span<Entry> entries) {
    std::fill_n(table_.get(), slots_, kEmpty);
    std::fill_n(lengths_.get(), full_, 0);
    table_[hash()(kNoKey)] = kLeftOut, keys_[kLeftOut].key = kNoKey;
    add(entries, [](int64_t) { return 1; });
  }

  // Entry `i` counts as `times(i)` entries.
  template <class Times>
  void add(std::span<Entry> entries, Times times) {
    uint32_t *const table = table_.get(), *const lengths = lengths_.get();
    Entry* const keys = keys_.get();
    const auto home_of = hash();
    const uint64_t last_slot = slots_ - 1;
    const uint32_t full = full_;
    uint32_t next = next_;

    constexpr size_t kBlock = 256, kAhead = 16;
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
        const uint64_t key = keys[kEmpty].key = block[i].key;
        uint64_t at = homes[i];
        while (keys[table[at]].key != key) at = (at + 1) & last_slot;
        uint32_t id = table[at];
        if (next < full) {
          const uint32_t is_new = id == kEmpty;
          table[at] = id |= next & -is_new;
          keys[next].key = key, next += is_new;
        }
        ids[i] = id;
      }
      for (size_t i = 0; i < block.size(); ++i) {
        const uint32_t rank = lengths[ids[i]];
        lengths[ids[i]] = rank + times(first + i);
        block[i].place = {ids[i] - kFirst, rank};
      }
    }
    next_ = next;
  }

  const uint32_t full_;
  const uint64_t slots_;
  // No result depends on the hash. The salt changes it, so no input is slow in every call.
  const uint64_t salt_ = std::chrono::steady_clock::now().time_since_epoch().count();
  const Scratch<uint32_t> table_;
  const Scratch<Entry> keys_;
  const Scratch<uint32_t> lengths_;
  uint32_t next_ = kFirst;
};

}  // namespace ascend_ops
