// Finds races between streams. Work runs as soon as it is issued, so vector clocks separately track
// the order that a card would guarantee. Without --races, nothing here has any effect.
#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "runtime/events.h"

namespace emulator::races {

// A stream, or one further branch of the graphs that it replays.
struct Lane {
  int device;
  uintptr_t stream;
  size_t branch = 0;

  auto operator<=>(const Lane&) const = default;
};

// For each lane, how many of its steps come before some moment.
using Clock = std::map<Lane, uint64_t>;

// The end of the work that a stream had been given at some moment.
struct Point {
  Lane lane = {};
  Clock clock = {};
};

inline Lane LaneOf(const Event& event) { return {*event.device, *event.stream}; }

Point Mark(const Lane& lane);
// Orders the lane's later work after the point.
void Follow(const Lane& lane, const Point& point);
// Orders all later work after the point, since the host has waited for it.
void HostFollows(const Point& point);
void HostFollowsDevice(int device);
// Answers the host's question whether the point has been reached.
bool Poll(const Point& point);

// Throws a refusal if the event's accesses race with earlier ones. Otherwise records them.
void Check(const Event& event);
// Forgets the accesses to freed memory, since its addresses may be reused.
void Forget(const void* start, size_t bytes);

// One replay of a graph. Its branches keep only the order in which they were captured.
class Replay {
 public:
  explicit Replay(const Lane& lane);
  ~Replay();

  // `steps` gives, for each branch, how many of its steps come before the task or are the task.
  void Check(const Event& task, size_t branch, const std::vector<uint64_t>& steps);

 private:
  const Point start_;
  Clock end_;
};

}  // namespace emulator::races
