// Groups rows by an integer key, for the point-cloud operators. The rows with one key are a run.
// Memory grows with the number of rows and not with the range of the keys. No result depends on the
// number of threads.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <functional>
#include <numeric>
#include <span>
#include <vector>

#include "core/radix_sort.h"
#include "core/runtime.h"

namespace ascend_ops {

constexpr int64_t kMostRows = INT32_MAX;

// The rows, sorted by key. Rows with equal keys keep their order.
template <class Item = uint32_t>
class KeyRuns {
 public:
  // Sorts `rows` rows, at most kMostRows. A row is left out if `key_of(row)` is not in [0, limit).
  // Every other row is listed as `item_of(row)`. Several threads may call both functions, and may
  // call them twice for one row.
  template <class KeyOf, class ItemOf = std::identity>
  KeyRuns(int64_t rows, int64_t limit, KeyOf key_of, ItemOf item_of = {}) : items_(rows) {
    if (limit <= 2 * rows + 256) {
      count_keys(rows, limit, key_of, item_of);
    } else if (std::bit_width<uint64_t>(limit) + std::bit_width<uint64_t>(rows) <= 64) {
      sort_keys(rows, limit, key_of, item_of, OneWord(std::bit_width<uint64_t>(rows)));
    } else {
      sort_keys(rows, limit, key_of, item_of, TwoWords());
    }
  }

  int64_t count() const { return keys_.size(); }
  int64_t key(int64_t run) const { return keys_[run]; }
  std::span<const int64_t> keys() const { return keys_; }
  // Returns where each run begins in `items`, and where the last one ends.
  std::span<const uint32_t> starts() const { return starts_; }
  std::span<const Item> items() const { return {items_.get(), starts_.back()}; }
  std::span<const Item> operator[](int64_t run) const {
    return {items_.get() + starts_[run], items_.get() + starts_[run + 1]};
  }

 private:
  // Two ways to keep a key with its row while they are sorted.
  struct OneWord {
    using Entry = uint64_t;
    explicit OneWord(int row_bits) : row_bits(row_bits) {}
    Entry entry(uint64_t key, int64_t row) const { return key << row_bits | row; }
    uint64_t key(Entry entry) const { return entry >> row_bits; }
    int64_t row(Entry entry) const { return entry & ((uint64_t{1} << row_bits) - 1); }
    int row_bits;
  };

  struct TwoWords {
    using Entry = Keyed;
    Entry entry(uint64_t key, int64_t row) const { return {key, row}; }
    uint64_t key(Entry entry) const { return entry.key; }
    int64_t row(Entry entry) const { return entry.index; }
  };

  template <class KeyOf, class ItemOf>
  void count_keys(int64_t rows, int64_t limit, KeyOf key_of, ItemOf item_of) {
    const std::vector<uint32_t> ends =
        counting_sort<uint32_t>(items_.get(), rows, limit, key_of, item_of);
    keys_.resize(limit), starts_.resize(limit + 1);
    int64_t runs = 0;
    for (int64_t key = 0, start = 0; key < limit; start = ends[key++]) {
      keys_[runs] = key, starts_[runs + 1] = ends[key];
      runs += ends[key] != start;
    }
    keys_.resize(runs), starts_.resize(runs + 1);
  }

  template <class KeyOf, class ItemOf, class Packing>
  void sort_keys(int64_t rows, uint64_t limit, KeyOf key_of, ItemOf item_of, Packing packing) {
    using Entry = typename Packing::Entry;
    const Scratch<Entry> entries(rows), spare(rows);
    // The first pass takes the lowest bits, and drops the rows that are left out.
    const int bits = std::bit_width(limit - 1);
    const uint64_t buckets = uint64_t{1} << ceil_div(bits, ceil_div(bits, 11));
    const auto bucket_of = [=](int64_t row) {
      const uint64_t key = key_of(row);
      return key < limit ? key & (buckets - 1) : buckets;
    };
    const auto entry_of = [=](int64_t row) { return packing.entry(key_of(row), row); };
    const int64_t listed =
        counting_sort<uint32_t>(entries.get(), rows, buckets, bucket_of, entry_of).back();
    const Entry* const sorted =
        radix_sort(entries.get(), spare.get(), listed, (uint64_t{1} << bits) - buckets,
                   [=](Entry entry) { return packing.key(entry); });

    const auto starts_run = [=](int64_t i) {
      return i == 0 || packing.key(sorted[i]) != packing.key(sorted[i - 1]);
    };
    constexpr int64_t kBlock = 4096;
    std::vector<int64_t> runs_before(ceil_div(listed, kBlock) + 1);
    const auto each_block = [&](const std::function<void(int64_t, int64_t, int64_t)>& body) {
      parallel_ranges(runs_before.size() - 1, 2 * kBlock, [&](int64_t block, int64_t end) {
        for (; block < end; ++block)
          body(block, block * kBlock, std::min(listed, (block + 1) * kBlock));
      });
    };
    each_block([&](int64_t block, int64_t i, int64_t end) {
      int64_t runs = 0;
      for (; i < end; ++i) runs += starts_run(i), items_[i] = item_of(packing.row(sorted[i]));
      runs_before[block + 1] = runs;
    });
    std::partial_sum(runs_before.begin(), runs_before.end(), runs_before.begin());
    keys_.resize(runs_before.back()), starts_.resize(runs_before.back() + 1);
    starts_.back() = listed;
    each_block([&](int64_t block, int64_t i, int64_t) {
      // Every row writes, but only the first row of a run advances. A branch would mispredict.
      for (int64_t run = runs_before[block], end = runs_before[block + 1]; run < end; ++i) {
        keys_[run] = packing.key(sorted[i]), starts_[run] = i;
        run += starts_run(i);
      }
    });
  }

  Scratch<Item> items_;
  std::vector<int64_t> keys_;
  std::vector<uint32_t> starts_;
};

// Divides the runs among threads, even if one run has nearly all the rows. A long run is cut into
// pieces of a fixed length, whose results are joined afterwards.
class RunTasks {
 public:
  static constexpr int64_t kPiece = 4096;

  explicit RunTasks(std::span<const uint32_t> starts) : starts_(starts) {
    for (int64_t run = 0, runs = starts.size() - 1; run < runs;) {
      if (const int64_t length = starts[run + 1] - starts[run]; length > kPiece) {
        long_runs_.push_back({run, pieces_, pieces_ + ceil_div(length, kPiece)});
        for (int64_t first = starts[run]; first < starts[run + 1]; first += kPiece)
          tasks_.push_back({pieces_++, first, std::min<int64_t>(first + kPiece, starts[run + 1])});
        ++run;
      } else {
        const auto past =
            std::upper_bound(starts.begin() + run, starts.end(), starts[run] + kPiece);
        tasks_.push_back({kWholeRuns, run, past - starts.begin() - 1});
        run = tasks_.back().end;
      }
    }
  }

  int64_t pieces() const { return pieces_; }

  // A row costs about `cost` simple operations. Calls `whole(first_run, end_run)` for short runs,
  // `piece(number, first_item, end_item)` for long ones, and then `join(run, first_piece,
  // end_piece)`.
  void run(double cost, const std::function<void(int64_t, int64_t)>& whole,
           const std::function<void(int64_t, int64_t, int64_t)>& piece,
           const std::function<void(int64_t, int64_t, int64_t)>& join) const {
    parallel_workers(tasks_.size(), threads_for(cost * starts_.back()), [&](TaskQueue& queue) {
      for (int64_t i; queue.take(i);) {
        const auto [number, first, end] = tasks_[i];
        number == kWholeRuns ? whole(first, end) : piece(number, first, end);
      }
    });
    parallel_workers(long_runs_.size(), threads_for(cost * pieces_), [&](TaskQueue& queue) {
      for (int64_t i; queue.take(i);)
        join(long_runs_[i].number, long_runs_[i].first, long_runs_[i].end);
    });
  }

 private:
  static constexpr int64_t kWholeRuns = -1;

  struct Range {
    int64_t number, first, end;
  };

  std::span<const uint32_t> starts_;
  std::vector<Range> tasks_, long_runs_;
  int64_t pieces_ = 0;
};

}  // namespace ascend_ops
