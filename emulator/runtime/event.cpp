// Events. Each is complete as soon as it is recorded, and its time is the host's.
#include <acl/acl.h>

#include <chrono>
#include <map>
#include <mutex>
#include <optional>

#include "runtime/graph.h"
#include "runtime/runtime.h"

namespace emulator {
namespace {

struct Event {
  uint32_t flags;
  // What its last record left: a time, or a place in a graph.
  std::optional<std::chrono::steady_clock::duration> time = {};
  std::optional<CapturePoint> captured = {};

  bool IsCaptured() const { return captured && IsStillCapturing(*captured); }
};

struct Events {
  std::mutex mutex;
  std::map<aclrtEvent, Event> live;
  uintptr_t created = 0;
};

Events& events = *new Events;

template <typename Body>
int WithEvent(const char* call, aclrtEvent handle, Body body) {
  return Entry(call, [&] {
    std::lock_guard lock(events.mutex);
    const auto found = events.live.find(handle);
    Require(found != events.live.end(), kBadRuntimeArgument, handle, " is not a live event");
    body(found->second);
  });
}

void RequireComplete(const Event& event) {
  Require(!event.IsCaptured(), kEventIsCaptured,
          "the host cannot wait for an event, or ask about it, during the capture that holds it");
  RequireTaskQueueAlive();
}

// A replay runs to its end at once, so it could not wait for work that is issued after it.
void RequireNoExternalEventInGraph(const Event& event, const void* stream) {
  Require(!(event.flags & ACL_EVENT_EXTERNAL) || !IsCapturing(stream), kNotModelled,
          "the emulator does not model external events in a graph");
}

int ReadTime(const char* call, aclrtEvent handle, std::chrono::nanoseconds& time) {
  return WithEvent(call, handle, [&](const Event& event) {
    RequireComplete(event);
    Require(event.flags & ACL_EVENT_TIME_LINE, kEventNotTimed, "the event was not made for timing");
    Require(event.time.has_value(), kEventNotTimed, "the event was not recorded outside a graph");
    time = *event.time;
  });
}

}  // namespace

extern "C" {

aclError aclrtCreateEventExWithFlag(aclrtEvent* handle, uint32_t flags) {
  std::lock_guard lock(events.mutex);
  *handle = reinterpret_cast<aclrtEvent>(++events.created);
  events.live[*handle] = {flags};
  return kOk;
}

aclError aclrtCreateEventWithFlag(aclrtEvent* handle, uint32_t flags) {
  return aclrtCreateEventExWithFlag(handle, flags);
}

aclError aclrtDestroyEvent(aclrtEvent handle) {
  return WithEvent(__func__, handle, [&](Event&) { events.live.erase(handle); });
}

aclError aclrtRecordEvent(aclrtEvent handle, aclrtStream stream) {
  return WithEvent(__func__, handle, [&](Event& event) {
    const std::string fields = StreamFields(stream);
    RequireNoExternalEventInGraph(event, stream);
    event = {.flags = event.flags, .captured = MarkCapture(stream)};
    if (!event.captured) event.time = std::chrono::steady_clock::now().time_since_epoch();
    Trace("aclrtRecordEvent", fields);
  });
}

aclError aclrtResetEvent(aclrtEvent handle, aclrtStream) {
  return WithEvent(__func__, handle, [](Event& event) { event = {event.flags}; });
}

aclError aclrtStreamWaitEvent(aclrtStream stream, aclrtEvent handle) {
  return WithEvent(__func__, handle, [&](const Event& event) {
    const std::string fields = StreamFields(stream);
    RequireNoExternalEventInGraph(event, stream);
    if (event.IsCaptured()) {
      FollowCapture(stream, *event.captured);
    } else {
      Require(!event.time || !IsCapturing(stream), kEventOutsideCapture,
              "a capturing stream cannot wait for an event that was recorded outside the capture");
    }
    Trace("aclrtStreamWaitEvent", fields);
  });
}

aclError aclrtQueryEventStatus(aclrtEvent handle, aclrtEventRecordedStatus* status) {
  *status = ACL_EVENT_RECORDED_STATUS_COMPLETE;
  return WithEvent(__func__, handle, RequireComplete);
}

aclError aclrtQueryEventWaitStatus(aclrtEvent handle, aclrtEventWaitStatus* status) {
  *status = ACL_EVENT_WAIT_STATUS_COMPLETE;
  return WithEvent(__func__, handle, RequireComplete);
}

aclError aclrtSynchronizeEvent(aclrtEvent handle) {
  return WithEvent(__func__, handle, RequireComplete);
}

aclError aclrtEventElapsedTime(float* milliseconds, aclrtEvent start, aclrtEvent end) {
  std::chrono::nanoseconds started, ended;
  if (const int status = ReadTime(__func__, start, started)) return status;
  if (const int status = ReadTime(__func__, end, ended)) return status;
  *milliseconds = std::chrono::duration<float, std::milli>(ended - started).count();
  return kOk;
}

aclError aclrtEventGetTimestamp(aclrtEvent handle, uint64_t* microseconds) {
  std::chrono::nanoseconds time{};
  const int status = ReadTime(__func__, handle, time);
  *microseconds = std::chrono::duration_cast<std::chrono::microseconds>(time).count();
  return status;
}

}  // extern "C"
}  // namespace emulator
