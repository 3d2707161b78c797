#include "races/streams.h"

#include <algorithm>
#include <list>
#include <mutex>
#include <tuple>

#include "runtime/options.h"
#include "runtime/runtime.h"

namespace emulator::races {
namespace {

// torch_npu's allocators and HCCL's watchdog poll events all the time. If the answer were "done" at
// once, the host would seem to wait for everything, and that would hide most races.
constexpr int kPollsUntilDone = 32;

struct Visit {
  uint64_t step;
  std::string call;
  const Origin* origin;
  bool replayed;
  Access access;
};

// A later visit with the same key races with everything that the earlier one races with, so it can
// replace the earlier one.
using VisitKey = std::tuple<Access::Mode, uintptr_t, uint64_t>;

VisitKey KeyOf(const Access& access) {
  uint64_t hash = 0;
  for (const auto& [start, end] : access.footprint.Ranges()) {
    hash = ((hash ^ start) * 0x9E3779B97F4A7C15 ^ end) * 0x9E3779B97F4A7C15;
  }
  return {access.mode, access.footprint.Ranges().front().start, hash};
}

struct History {
  Clock clock;
  std::list<Visit> visits;  // oldest first, and only those that the host has not waited for
  std::map<VisitKey, std::list<Visit>::iterator> by_key;
  uint64_t done = 0;  // steps that a poll would find complete
  int polls = 0;

  void Add(Visit visit) {
    const auto [place, is_new] = by_key.try_emplace(KeyOf(visit.access));
    if (!is_new) visits.erase(place->second);
    place->second = visits.insert(visits.end(), std::move(visit));
  }

  std::list<Visit>::iterator Drop(std::list<Visit>::iterator visit) {
    by_key.erase(KeyOf(visit->access));
    return visits.erase(visit);
  }
};

struct State {
  std::mutex mutex;
  std::map<Lane, History> lanes;
  Clock host;
};

State& state = *new State;

uint64_t StepsOf(const Clock& clock, const Lane& lane) {
  const auto found = clock.find(lane);
  return found == clock.end() ? 0 : found->second;
}

void Join(Clock& clock, const Clock& other) {
  for (const auto& [lane, steps] : other) clock[lane] = std::max(clock[lane], steps);
}

std::string Describe(const Visit& visit, const Lane* lane) {
  constexpr const char* kVerbs[] = {" reads ", " writes ", " atomically updates "};
  return Text(visit.call, kVerbs[visit.access.mode], visit.access.name,
              lane ? Text(" on stream ", lane->stream, " of device ", lane->device) : " at once",
              visit.replayed ? Text(", in branch ", lane->branch, " of a graph") : "",
              visit.origin ? Text(" (", visit.origin->Text(), ")") : "");
}

// The remaining functions need the lock held.

void HostLearns(const Clock& clock) {
  Join(state.host, clock);
  for (auto& [lane, history] : state.lanes) {
    const uint64_t known = StepsOf(state.host, lane);
    while (!history.visits.empty() && history.visits.front().step <= known) {
      history.Drop(history.visits.begin());
    }
  }
}

void RequireNoRace(const Visit& visit, const Lane* own, const Clock& clock) {
  const Access& access = visit.access;
  for (const auto& [lane, history] : state.lanes) {
    const uint64_t ordered = StepsOf(clock, lane);
    for (auto other = history.visits.rbegin(); other != history.visits.rend(); ++other) {
      if (other->step <= ordered) break;
      if (access.mode == other->access.mode && access.mode != Access::kWrite) continue;
      const int64_t shared = access.footprint.SharedBytes(other->access.footprint);
      if (shared == 0) continue;
      throw Refusal(kInternalError,
                    Text("a race between streams, on ", shared, " bytes: ", Describe(visit, own),
                         ", and does not wait for this earlier work: ", Describe(*other, &lane),
                         ". If both use one tensor, add wait_stream or an event. If the earlier "
                         "tensor was freed and its memory reused, add record_stream."));
    }
  }
}

// A null `lane` means an access by the host, which ends before any further work is issued.
void CheckAt(const Event& event, const Lane* lane, const Clock& clock) {
  const auto* launch = std::get_if<events::Launch>(&event.what);
  const std::string call = launch && launch->kernel ? "kernel " + launch->kernel->name : event.call;
  std::vector<Visit> visits;
  for (const Access& access : event.accesses) {
    if (access.footprint.Ranges().empty()) continue;
    visits.push_back({lane ? clock.at(*lane) : 0, call, event.origin, event.replayed, access});
    RequireNoRace(visits.back(), lane, clock);
  }
  if (!lane) return;
  for (Visit& visit : visits) state.lanes[*lane].Add(std::move(visit));
}

}  // namespace

Point Mark(const Lane& lane) {
  if (!ChecksRaces()) return {lane};
  std::lock_guard lock(state.mutex);
  return {lane, state.lanes[lane].clock};
}

void Follow(const Lane& lane, const Point& point) {
  if (!ChecksRaces()) return;
  std::lock_guard lock(state.mutex);
  Clock& clock = state.lanes[lane].clock;
  Join(clock, point.clock);
  ++clock[lane];  // The wait is a step, which a poll may find incomplete.
}

void HostFollows(const Point& point) {
  if (!ChecksRaces()) return;
  std::lock_guard lock(state.mutex);
  HostLearns(point.clock);
}

void HostFollowsDevice(int device) {
  if (!ChecksRaces()) return;
  std::lock_guard lock(state.mutex);
  Clock all;
  for (const auto& [lane, history] : state.lanes) {
    if (lane.device == device) Join(all, history.clock);
  }
  HostLearns(all);
}

bool Poll(const Point& point) {
  if (!ChecksRaces()) return true;
  std::lock_guard lock(state.mutex);
  const auto is_known = [](const auto& steps) {
    return steps.second <= StepsOf(state.host, steps.first);
  };
  History& history = state.lanes[point.lane];
  if (std::ranges::all_of(point.clock, is_known)) return true;
  if (StepsOf(point.clock, point.lane) > history.done) {
    if (++history.polls < kPollsUntilDone) return false;
    history.polls = 0;
    history.done = StepsOf(history.clock, point.lane);
  }
  HostLearns(point.clock);
  return true;
}

void Check(const Event& event) {
  if (!ChecksRaces() || event.accesses.empty()) return;
  std::lock_guard lock(state.mutex);
  if (!event.stream) return CheckAt(event, nullptr, {});
  const Lane lane = LaneOf(event);
  Clock& clock = state.lanes[lane].clock;
  ++clock[lane];
  CheckAt(event, &lane, clock);
}

void Forget(const void* start, size_t bytes) {
  if (!ChecksRaces()) return;
  Footprint freed;
  freed.Add(start, bytes);
  std::lock_guard lock(state.mutex);
  for (auto& [lane, history] : state.lanes) {
    for (auto visit = history.visits.begin(); visit != history.visits.end();) {
      visit = freed.SharedBytes(visit->access.footprint) ? history.Drop(visit) : std::next(visit);
    }
  }
}

Replay::Replay(const Lane& lane) : start_(Mark(lane)) {}

Replay::~Replay() { Follow(start_.lane, {start_.lane, end_}); }

void Replay::Check(const Event& task, size_t branch, const std::vector<uint64_t>& steps) {
  if (!ChecksRaces()) return;
  Clock clock = start_.clock;
  Lane lane = start_.lane;
  for (lane.branch = 0; lane.branch < steps.size(); ++lane.branch)
    clock[lane] += steps[lane.branch];
  lane.branch = branch;
  Join(end_, clock);
  std::lock_guard lock(state.mutex);
  CheckAt(task, &lane, clock);
}

}  // namespace emulator::races
