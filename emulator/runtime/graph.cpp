// Graph capture and replay. The rules are those of hicann/runtime: src/runtime/feature/aclgraph
// and docs/zh/dev_guide/04-0[12]*.md.
#include "runtime/graph.h"

#include <acl/acl.h>

#include <algorithm>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "races/streams.h"
#include "runtime/diagnostics.h"
#include "runtime/events.h"
#include "runtime/runtime.h"
#include "runtime/trace.h"

namespace emulator {
namespace {

struct Task {
  Event event;  // as it is before the work fills it in
  Work work;
  // The task's branch of the graph, and for each branch the number of steps up to and including the
  // task.
  size_t branch;
  std::vector<uint64_t> steps;
};

struct Graph {
  uintptr_t number;  // also its handle
  int device;
  const void* origin;
  aclmdlRICaptureMode mode;
  std::thread::id thread;
  // In the order of issue, in which every wait is already satisfied.
  std::vector<Task> tasks = {};
  // The streams that are in the capture. Empty once it has ended.
  std::map<const void*, Progress> members = {};
  // All streams that have been in the capture, in the order in which they joined.
  std::vector<const void*> branches = {};
  uint64_t earlier_failures = FailuresSoFar().count;
};

struct Graphs {
  std::mutex mutex;
  std::map<uintptr_t, std::shared_ptr<Graph>> by_number;
  std::map<const void*, std::shared_ptr<Graph>> by_capturing_stream;
  uintptr_t created = 0;
};

Graphs& graphs = *new Graphs;
thread_local aclmdlRICaptureMode thread_mode = ACL_MODEL_RI_CAPTURE_MODE_GLOBAL;

// These three need the lock held.

std::shared_ptr<Graph> CaptureOf(const void* stream) {
  const auto found = graphs.by_capturing_stream.find(stream);
  return found == graphs.by_capturing_stream.end() ? nullptr : found->second;
}

std::shared_ptr<Graph> FindGraph(uintptr_t number) {
  const auto found = graphs.by_number.find(number);
  Require(found != graphs.by_number.end(), kBadRuntimeArgument, number, " is not a live graph");
  return found->second;
}

Progress& Advance(Graph& graph, const void* stream) {
  if (!graph.members.contains(stream)) graph.branches.push_back(stream);
  Progress& progress = graph.members[stream];
  ++progress[stream];
  return progress;
}

std::shared_ptr<Graph> FinishedGraph(aclmdlRI handle) {
  std::lock_guard lock(graphs.mutex);
  const auto graph = FindGraph(reinterpret_cast<uintptr_t>(handle));
  Require(graph->members.empty(), kStreamIsCapturing, "the graph is still being captured");
  return graph;
}

template <typename Predicate>
bool AnyCapture(Predicate matches) {
  std::lock_guard lock(graphs.mutex);
  return std::ranges::any_of(graphs.by_capturing_stream,
                             [&](const auto& entry) { return matches(*entry.second); });
}

}  // namespace

void Issue(const std::string& call, const void* stream, Work work) {
  Event event = OnStream(call, stream);
  event.origin = CurrentOrigin(true);
  {
    std::lock_guard lock(graphs.mutex);
    if (const auto graph = CaptureOf(stream)) {
      Progress progress = Advance(*graph, stream);
      Task task{event, std::move(work)};
      for (const void* branch : graph->branches) {
        if (branch == stream) task.branch = task.steps.size();
        task.steps.push_back(progress[branch]);
      }
      graph->tasks.push_back(std::move(task));
      return;
    }
  }
  work(event);
  Publish(std::move(event));
}

bool IsCapturing(const void* stream) {
  std::lock_guard lock(graphs.mutex);
  return CaptureOf(stream) != nullptr;
}

bool IsCapturingOnDevice(int device) {
  return AnyCapture([&](const Graph& graph) { return graph.device == device; });
}

void RequireNoStrictCapture() {
  if (thread_mode == ACL_MODEL_RI_CAPTURE_MODE_RELAXED) return;
  const auto forbids = [](const Graph& graph) {
    if (graph.thread == std::this_thread::get_id()) {
      return graph.mode != ACL_MODEL_RI_CAPTURE_MODE_RELAXED;
    }
    return graph.mode == ACL_MODEL_RI_CAPTURE_MODE_GLOBAL && thread_mode == graph.mode;
  };
  Require(!AnyCapture(forbids), kUnsafeDuringCapture,
          "a synchronous copy or fill is not allowed during graph capture");
}

std::optional<CapturePoint> MarkCapture(const void* stream) {
  std::lock_guard lock(graphs.mutex);
  const auto graph = CaptureOf(stream);
  if (!graph) return std::nullopt;
  return CapturePoint{graph->number, Advance(*graph, stream)};
}

bool IsStillCapturing(const CapturePoint& point) {
  return AnyCapture([&](const Graph& graph) { return graph.number == point.graph; });
}

void FollowCapture(const void* stream, const CapturePoint& point) {
  Require(stream != nullptr, kDefaultStreamInCapture, "the default stream cannot be captured");
  std::lock_guard lock(graphs.mutex);
  const auto graph = FindGraph(point.graph);
  Require(graphs.by_capturing_stream.try_emplace(stream, graph).first->second == graph,
          kEventOutsideCapture, "the event belongs to the capture of another graph");
  Progress& progress = Advance(*graph, stream);
  for (const auto& [other, tasks] : point.progress) {
    progress[other] = std::max(progress[other], tasks);
  }
}

extern "C" {

aclError aclmdlRICaptureBegin(aclrtStream stream, aclmdlRICaptureMode mode) {
  return Entry(__func__, [&] {
    const Event event = OnStream("aclmdlRICaptureBegin", stream);
    Require(stream != nullptr, kDefaultStreamInCapture, "the default stream cannot be captured");
    std::lock_guard lock(graphs.mutex);
    Require(!CaptureOf(stream), kStreamIsCapturing, "the stream is already capturing");
    const auto graph = std::make_shared<Graph>(
        Graph{++graphs.created, CurrentDevice(), stream, mode, std::this_thread::get_id()});
    graphs.by_number[graph->number] = graphs.by_capturing_stream[stream] = graph;
    Advance(*graph, stream);
    Publish(event);
  });
}

aclError aclmdlRICaptureGetInfo(aclrtStream stream, aclmdlRICaptureStatus* status,
                                aclmdlRI* handle) {
  std::lock_guard lock(graphs.mutex);
  const auto graph = CaptureOf(stream);
  if (status)
    *status = graph ? ACL_MODEL_RI_CAPTURE_STATUS_ACTIVE : ACL_MODEL_RI_CAPTURE_STATUS_NONE;
  if (handle) *handle = reinterpret_cast<aclmdlRI>(graph ? graph->number : 0);
  return kOk;
}

aclError aclmdlRICaptureEnd(aclrtStream stream, aclmdlRI* handle) {
  return Entry(__func__, [&] {
    Event event = OnStream("aclmdlRICaptureEnd", stream);
    std::lock_guard lock(graphs.mutex);
    const auto graph = CaptureOf(stream);
    Require(graph != nullptr, kStreamIsNotCapturing, "the stream is not capturing");
    Require(graph->origin == stream, kCaptureBeganElsewhere, "the capture began on another stream");

    // From here on the capture is over, and a failure leaves no graph.
    auto members = std::exchange(graph->members, {});
    for (const auto& [member, progress] : members) graphs.by_capturing_stream.erase(member);
    graphs.by_number.erase(graph->number);
    Require(graph->mode == ACL_MODEL_RI_CAPTURE_MODE_RELAXED ||
                graph->thread == std::this_thread::get_id(),
            kCaptureOfAnotherThread, "the capture began on another thread");
    // A call that fails cuts the captured code short, often before it joins its streams.
    RequireTaskQueueAlive();
    const Failures failures = FailuresSoFar();
    for (auto& [member, progress] : members) {
      Require(
          members[stream][member] == progress[member] || failures.count == graph->earlier_failures,
          kStreamNotJoined,
          "the capture is incomplete, since a call in it failed: ", failures.last);
      Require(members[stream][member] == progress[member], kStreamNotJoined, "stream ",
              reinterpret_cast<uintptr_t>(member),
              " entered the capture, but the capturing stream has not waited for all its work");
    }
    graphs.by_number[graph->number] = graph;
    *handle = reinterpret_cast<aclmdlRI>(graph->number);
    event.what = events::Capture{graph->tasks.size()};
    Publish(event);
  });
}

aclError aclmdlRICaptureThreadExchangeMode(aclmdlRICaptureMode* mode) {
  std::swap(*mode, thread_mode);
  return kOk;
}

aclError aclmdlRIGetId(aclmdlRI handle, uint32_t* id) {
  *id = static_cast<uint32_t>(reinterpret_cast<uintptr_t>(handle));
  return kOk;
}

aclError aclmdlRIExecuteAsync(aclmdlRI handle, aclrtStream stream) {
  return Entry(__func__, [&] {
    const auto graph = FinishedGraph(handle);
    Require(!IsCapturing(stream), kStreamIsCapturing, "a capturing stream cannot replay a graph");
    Require(graph->device == CurrentDevice(), kForeignStream, "the graph belongs to device ",
            graph->device, " but the current device is ", CurrentDevice());
    RequireTaskQueueAlive();
    const Event start = OnStream("aclmdlRIExecuteAsync", stream);
    Publish(start);
    races::Replay replay(races::LaneOf(start));
    for (const Task& task : graph->tasks) {
      try {
        Event event = task.event;
        event.replayed = true;
        task.work(event);
        Trace(event);
        replay.Check(event, task.branch, task.steps);
      } catch (const Refusal& refusal) {
        throw Refusal(refusal.status, Text("the graph's ", task.event.call, ": ", refusal.what()));
      }
    }
  });
}

aclError aclmdlRIDestroy(aclmdlRI handle) {
  return Entry(__func__, [&] {
    const auto graph = FinishedGraph(handle);
    std::lock_guard lock(graphs.mutex);
    graphs.by_number.erase(graph->number);
  });
}

}  // extern "C"
}  // namespace emulator
