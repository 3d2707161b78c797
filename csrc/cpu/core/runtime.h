// Threads and scratch memory.
#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <new>

#ifdef __linux__
#include <sys/mman.h>
#endif

#include "core/array.h"

namespace ascend_ops {

// The program that links the kernels defines the next three functions. `run_workers` calls
// `worker(i)` for each i below `count`, on as many threads, and rethrows an exception from any.
int64_t thread_count();
void run_workers(int64_t count, const std::function<void(int64_t)>& worker);

// Throws if the user has interrupted the call, for example with Ctrl-C. It may be slow.
void throw_if_interrupted();

// A kernel that may run long calls `check` often, outside its parallel parts.
class Interruptions {
 public:
  void check() {
    if (Clock::now() - checked_ < std::chrono::milliseconds(100)) return;
    throw_if_interrupted();
    checked_ = Clock::now();
  }

 private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point checked_ = Clock::now();
};

// Returns how many threads are worth waking for about `work` simple operations.
inline int64_t threads_for(double work) {
  constexpr double kWorkPerThread = 32768;
  if (work < 2 * kWorkPerThread) return 1;
  return static_cast<int64_t>(std::min<double>(work / kWorkPerThread, thread_count()));
}

// Hands out task numbers, so that a slow or busy core takes fewer.
class TaskQueue {
 public:
  explicit TaskQueue(int64_t count) : count_(count) {}

  bool take(int64_t& task) {
    task = next_.fetch_add(1, std::memory_order_relaxed);
    return task < count_;
  }

 private:
  const int64_t count_;
  std::atomic<int64_t> next_{0};
};

// Runs `worker(queue)` once per thread, for work that keeps scratch memory between its tasks.
template <class Worker>
void parallel_workers(int64_t tasks, int64_t threads, Worker&& worker) {
  if (tasks == 0) return;
  TaskQueue queue(tasks);
  threads = std::min(threads, tasks);
  if (threads <= 1) return worker(queue);
  run_workers(threads, [&](int64_t) { worker(queue); });
}

// Runs `body(begin, end)` over [0, count), where one item costs about `cost` simple operations.
// The split is fixed, like torch's, so that a thread finds its share in its own cache.
template <class Body>
void parallel_ranges(int64_t count, double cost, Body&& body) {
  const int64_t threads = std::min(count, threads_for(count * cost));
  if (threads <= 1) return body(0, count);
  const int64_t step = ceil_div(count, threads);
  run_workers(ceil_div(count, step),
              [&](int64_t i) { body(i * step, std::min(count, (i + 1) * step)); });
}

constexpr uintptr_t kHugePage = 2 << 20;

// Filling fresh memory is mostly page faults, and huge pages make those 512 times fewer.
inline void prefer_huge_pages([[maybe_unused]] void* data, [[maybe_unused]] int64_t bytes) {
#ifdef MADV_HUGEPAGE
  if (bytes < static_cast<int64_t>(2 * kHugePage)) return;
  const auto address = reinterpret_cast<uintptr_t>(data);
  const uintptr_t begin = (address + kHugePage - 1) & ~(kHugePage - 1);
  const uintptr_t end = (address + bytes) & ~(kHugePage - 1);
  madvise(reinterpret_cast<void*>(begin), end - begin, MADV_HUGEPAGE);  // only advice, so may fail
#endif
}

// Uninitialised memory that starts on a cache line.
template <class T>
class Scratch {
 public:
  explicit Scratch(int64_t count) : data_(static_cast<T*>(operator new(count * sizeof(T), kLine))) {
    prefer_huge_pages(data_, count * sizeof(T));
  }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() { operator delete(data_, kLine); }

  T* get() const { return data_; }
  T& operator[](int64_t index) const { return data_[index]; }

 private:
  static constexpr std::align_val_t kLine{64};
  T* data_;
};

}  // namespace ascend_ops
