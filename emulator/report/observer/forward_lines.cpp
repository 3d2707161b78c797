#include "report/observer/forward_lines.h"

#include <map>
#include <mutex>

namespace emulator {
namespace {

// A long run creates ever more nodes, and needs only those of its latest steps.
constexpr size_t kMostRemembered = 1 << 20;

struct Forwards {
  std::mutex mutex;
  std::map<uint64_t, std::map<int64_t, const Origin*>> by_thread;
};

Forwards& forwards = *new Forwards;

}  // namespace

void RememberForward(uint64_t thread, int64_t sequence, const Origin* origin) {
  std::lock_guard lock(forwards.mutex);
  auto& origins = forwards.by_thread[thread];
  // An operator that creates no node leaves its sequence number to the next, so the last one wins.
  origins[sequence] = origin;
  if (origins.size() > kMostRemembered) origins.erase(origins.begin());
}

const Origin* FindForward(uint64_t thread, int64_t sequence) {
  std::lock_guard lock(forwards.mutex);
  const auto& origins = forwards.by_thread[thread];
  // One operator may make several nodes, as writing to a view does.
  const auto next = origins.upper_bound(sequence);
  return next == origins.begin() ? nullptr : std::prev(next)->second;
}

}  // namespace emulator
