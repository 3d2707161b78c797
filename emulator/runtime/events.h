// What a call did, as one typed event. The trace, the report and the check of races read these.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "races/footprint.h"
#include "runtime/estimate.h"
#include "runtime/observer.h"

namespace emulator {
namespace events {

struct Kernel {
  std::string name, stage;
  int64_t blocks;
  int64_t buffer_bytes;
  int64_t transfers = 0, bursts = 0, vector_elements = 0, scalar_elements = 0;
};

// An aclnn call, a legacy operator or a kernel.
struct Launch {
  int64_t read = 0, written = 0;
  std::string dtype = {};  // of a call's first tensor
  bool on_ai_cpu = false;
  std::optional<Kernel> kernel = {};
  Time time = {};
};

struct Copy {
  std::string direction;  // h2h, h2d, d2h or d2d
  size_t bytes;
  Time time = {};
};

struct Fill {
  size_t bytes;
};

struct Collective {
  size_t sent, received;
};

// The host waits for the device.
struct Wait {
  WaitReason reason = CurrentWaitReason();
};

// The operator that the event names computes on the CPU.
struct Fallback {};

// A device's tensors take more memory than ever before.
struct TensorPeak {
  size_t bytes;
};

// Memory is allocated or freed.
struct Allocation {
  size_t bytes;
  size_t in_use;  // on the device, afterwards
};

// A graph is complete.
struct Capture {
  size_t tasks;
};

struct Determinism {
  int64_t level;
};

struct Failure {
  int status;
};

}  // namespace events

struct Access {
  enum Mode { kRead, kWrite, kAtomic };

  std::string name;  // of the argument
  Mode mode;
  Footprint footprint = {};
};

struct Event {
  std::string call;
  std::optional<int> device = {};
  std::optional<uintptr_t> stream = {};  // 0 is the device's default stream
  std::variant<std::monostate, events::Launch, events::Copy, events::Fill, events::Collective,
               events::Wait, events::Fallback, events::TensorPeak, events::Allocation,
               events::Capture, events::Determinism, events::Failure>
      what = {};
  // Only the check of races reads these, so work may leave them out when that is off.
  std::vector<Access> accesses = {};
  bool replayed = false;
  const Origin* origin = nullptr;

  // Adds an access and returns its footprint, to be filled in. It is valid until the next call.
  Footprint& Touch(const std::string& name, Access::Mode mode);
};

// Passes the event to all its readers. Throws a refusal if the event is part of a race.
void Publish(Event event);

// An event on `stream`, which has to belong to the current device.
Event OnStream(const std::string& call, const void* stream);

// Does the work of a stream, and describes it in the event. A graph may keep the function, so it
// must own everything that it uses and check that its memory is still allocated.
using Work = std::function<void(Event&)>;

// Runs `work` and publishes its event: now or, if the stream is capturing, at each replay.
void Issue(const std::string& call, const void* stream, Work work);

}  // namespace emulator
