// What the parts of the emulated runtime share. The aclnn library builds on it too.
#pragma once

#include <cstddef>
#include <cstdint>
#include <sstream>
#include <stdexcept>
#include <string>

namespace emulator {

// CANN's status codes: op_errno.h in hicann/opbase, and torch_npu's rt_error_codes.h and
// hccl_types.h.
enum Status : int {
  kOk = 0,
  kHcclBadArgument = 1,
  kHcclTimeout = 9,
  kHcclPeerFailed = 21,
  kBadRuntimeArgument = 107000,
  kBadDevice = 107001,
  kNoContext = 107002,
  kForeignStream = 107003,
  kEventNotTimed = 107006,
  kEventOutsideCapture = 107024,
  kStreamNotJoined = 107025,
  kStreamIsCapturing = 107027,
  kEventIsCaptured = 107028,
  kStreamIsNotCapturing = 107029,
  kUnsafeDuringCapture = 107030,
  kDefaultStreamInCapture = 107031,
  kCaptureBeganElsewhere = 107036,
  kCaptureOfAnotherThread = 107038,
  kNullArgument = 161001,
  kBadArgument = 161002,
  kOutOfMemory = 207001,
  kNotOnThisChip = 361001,
  kInternalError = 561000,
  // "Kernel not found". torch_npu would take 207000, "not supported", as a warning and go on.
  kNotModelled = 561003,
};

struct Refusal : std::runtime_error {
  Refusal(Status status, const std::string& reason) : std::runtime_error(reason), status(status) {}
  Status status;
};

template <typename... Parts>
std::string Text(const Parts&... parts) {
  std::ostringstream text;
  (text << ... << parts);
  return text.str();
}

template <typename... Parts>
void Require(bool condition, Status status, const Parts&... reason) {
  if (!condition) throw Refusal(status, Text(reason...));
}

// diagnostics.cpp

// Leaves the message for aclGetRecentErrMsg and returns `status`.
int Fail(const std::string& call, Status status, const std::string& reason);
void ThrowInjectedFailure(const std::string& call, Status status);
// Once a call has failed in torch_npu's task queue, the queue silently drops all later work.
// Anything that would show the results of that work to the host calls this first.
void RequireTaskQueueAlive();

// Runs the body of a C entry point, turning whatever it throws into a status.
template <typename Body>
int Entry(const std::string& call, Body body, Status injected = kInternalError) {
  try {
    ThrowInjectedFailure(call, injected);
    body();
    return kOk;
  } catch (const Refusal& refusal) {
    return Fail(call, refusal.status, refusal.what());
  } catch (const std::exception& error) {
    const std::string reason = error.what();
    return Fail(call, kInternalError, reason.substr(0, reason.find('\n')));
  }
}

// handles.cpp

void OpenHandle(const void* handle, const char* kind);
void CloseHandle(const void* handle, const char* kind);
// Returns a number that no other handle ever has, even at the same address. Throws unless the
// handle is open.
uint64_t HandleSerial(const void* handle, const char* kind);

// device.cpp

enum class Chip { kA2, k950 };
constexpr int kDeviceCount = 2;

Chip CurrentChip();
const char* SocName();
int CurrentDevice();

// memory.cpp

// Memory filled with this byte is NaN in every float format and -1 in every signed integer.
constexpr int kPoison = 0xFF;

// Returns the device that owns the range, which has to lie inside one live allocation.
int RequireDeviceMemory(const void* start, size_t bytes, Status status, const std::string& what);

}  // namespace emulator
