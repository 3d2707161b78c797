// The streams' events. Each is complete as soon as it is recorded, and its time is the host's.
#include <acl/acl.h>

#include <chrono>
#include <map>
#include <mutex>
#include <optional>

#include "races/streams.h"
#include "runtime/events.h"
#include "runtime/graph.h"
#include "runtime/runtime.h"

namespace emulator {
namespace {

struct StreamEvent {
  uint32_t flags;
  // The result of the event's latest record: a time, or a position in a graph.
  std::optional<std::chrono::steady_clock::duration> time = {};
  std::optional<CapturePoint> captured = {};
  races::Point point = {};

  bool IsCaptured() const { return captured && IsStillCapturing(*captured); }
};

struct StreamEvents {
  std::mutex mutex;
  std::map<aclrtEvent, StreamEvent> live;
  uintptr_t created = 0;
};

StreamEvents& stream_events = *new StreamEvents;

template <typename Body>
int WithEvent(const char* call, aclrtEvent handle, Body body) {
  return Entry(call, [&] {
    std::lock_guard lock(stream_events.mutex);
    const auto found = stream_events.live.find(handle);
    Require(found != stream_events.live.end(), kBadRuntimeArgument, handle, " is not a live event");
    body(found->second);
  });
}

void RequireComplete(const StreamEvent& event) {
  Require(!event.IsCaptured(), kEventIsCaptured,
          "the host cannot wait for an event, or ask about it, during the capture that holds it");
  RequireTaskQueueAlive();
}

// A replay runs to its end at once, so it could not wait for work that is issued after it.
void RequireNoExternalEventInGraph(const StreamEvent& event, const void* stream) {
  Require(!(event.flags & ACL_EVENT_EXTERNAL) || !IsCapturing(stream), kNotModelled,
          "the emulator does not model external events in a graph");
}

int ReadTime(const char* call, aclrtEvent handle, std::chrono::nanoseconds& time) {
  return WithEvent(call, handle, [&](const StreamEvent& event) {
    RequireComplete(event);
    Require(event.flags & ACL_EVENT_TIME_LINE, kEventNotTimed, "the event was not made for timing");
    Require(event.time.has_value(), kEventNotTimed, "the event was not recorded outside a graph");
    time = *event.time;
  });
}

}  // namespace

extern "C" {

aclError aclrtCreateEventExWithFlag(aclrtEvent* handle, uint32_t flags) {
  std::lock_guard lock(stream_events.mutex);
  *handle = reinterpret_cast<aclrtEvent>(++stream_events.created);
  stream_events.live[*handle] = {flags};
  return kOk;
}

aclError aclrtCreateEventWithFlag(aclrtEvent* handle, uint32_t flags) {
  return aclrtCreateEventExWithFlag(handle, flags);
}

aclError aclrtDestroyEvent(aclrtEvent handle) {
  return WithEvent(__func__, handle, [&](StreamEvent&) { stream_events.live.erase(handle); });
}

aclError aclrtRecordEvent(aclrtEvent handle, aclrtStream stream) {
  return WithEvent(__func__, handle, [&](StreamEvent& event) {
    const Event record = OnStream("aclrtRecordEvent", stream);
    RequireNoExternalEventInGraph(event, stream);
    event = {.flags = event.flags, .captured = MarkCapture(stream)};
    if (!event.captured) {
      event.time = std::chrono::steady_clock::now().time_since_epoch();
      event.point = races::Mark(races::LaneOf(record));
    }
    Publish(record);
  });
}

aclError aclrtResetEvent(aclrtEvent handle, aclrtStream) {
  return WithEvent(__func__, handle, [](StreamEvent& event) { event = {event.flags}; });
}

aclError aclrtStreamWaitEvent(aclrtStream stream, aclrtEvent handle) {
  return WithEvent(__func__, handle, [&](const StreamEvent& event) {
    const Event wait = OnStream("aclrtStreamWaitEvent", stream);
    RequireNoExternalEventInGraph(event, stream);
    if (event.IsCaptured()) {
      FollowCapture(stream, *event.captured);
    } else {
      Require(!event.time || !IsCapturing(stream), kEventOutsideCapture,
              "a capturing stream cannot wait for an event that was recorded outside the capture");
      races::Follow(races::LaneOf(wait), event.point);
    }
    Publish(wait);
  });
}

aclError aclrtQueryEventStatus(aclrtEvent handle, aclrtEventRecordedStatus* status) {
  return WithEvent(__func__, handle, [&](const StreamEvent& event) {
    RequireComplete(event);
    *status = races::Poll(event.point) ? ACL_EVENT_RECORDED_STATUS_COMPLETE
                                       : ACL_EVENT_RECORDED_STATUS_NOT_READY;
  });
}

aclError aclrtQueryEventWaitStatus(aclrtEvent handle, aclrtEventWaitStatus* status) {
  *status = ACL_EVENT_WAIT_STATUS_COMPLETE;
  return WithEvent(__func__, handle, RequireComplete);
}

aclError aclrtSynchronizeEvent(aclrtEvent handle) {
  std::optional<int> device;
  const int status = WithEvent(__func__, handle, [&](const StreamEvent& event) {
    RequireComplete(event);
    races::HostFollows(event.point);
    device = event.point.lane.device;
  });
  // Publish outside the lock, since it may ask Python for the source line.
  if (status == kOk) Publish({.call = __func__, .device = device, .what = events::Wait{}});
  return status;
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
