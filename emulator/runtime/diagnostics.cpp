// Error messages and injected failures.
#include "runtime/diagnostics.h"

#include <acl/acl.h>
#include <sys/prctl.h>

#include <atomic>
#include <cstdio>
#include <mutex>
#include <optional>
#include <set>
#include <utility>

#include "runtime/events.h"
#include "runtime/runtime.h"

namespace emulator {
namespace {

struct Diagnostics {
  std::mutex mutex;
  std::multiset<std::string> injected;
  std::optional<std::string> queue_failure;
  std::atomic<bool> failed_in_queue = false;
  Failures failures;
};

// Never destroyed, like all state here: torch_npu's threads outlive static destructors.
Diagnostics& diagnostics = *new Diagnostics;
thread_local std::string recent_error;

bool OnThread(const std::string& name) {
  char own[16] = {};
  prctl(PR_GET_NAME, own);
  return name == own;
}

}  // namespace

int Fail(const std::string& call, Status status, const std::string& reason) {
  const bool can_be_added = status == kNotModelled && !call.starts_with("aclrtLaunchKernel");
  const char* advice =
      can_be_added ? ". To model it, see \"Adding a call\": docs/adding-a-call.md" : "";
  Publish({.call = call, .what = events::Failure{status}});
  recent_error = Text("ascend-emulate: ", call, " on ", SocName(), ": ", reason, advice);
  if (OnThread("acl_thread")) diagnostics.failed_in_queue = true;
  std::lock_guard lock(diagnostics.mutex);
  diagnostics.failures = {diagnostics.failures.count + 1, Text(call, ": ", reason, advice)};
  return status;
}

Failures FailuresSoFar() {
  std::lock_guard lock(diagnostics.mutex);
  return diagnostics.failures;
}

bool TaskQueueMayHaveFailed() { return diagnostics.failed_in_queue; }

void ThrowInjectedFailure(const std::string& call, Status status) {
  std::lock_guard lock(diagnostics.mutex);
  const auto found = diagnostics.injected.find(call);
  if (found == diagnostics.injected.end()) return;
  diagnostics.injected.erase(found);
  throw Refusal(status, "injected failure");
}

void RequireTaskQueueAlive() {
  // An error in HCCL's watchdog would abort the process before the program sees the first one.
  if (OnThread("hccl_watchdog_t")) return;
  std::lock_guard lock(diagnostics.mutex);
  Require(!diagnostics.queue_failure, kInternalError,
          "torch_npu has dropped all work since a queued call failed. Restart the process, or set "
          "TASK_QUEUE_ENABLE=0 to go on after errors. The failure was: ",
          diagnostics.queue_failure.value_or(""));
}

extern "C" {

// As in CANN, the message belongs to the calling thread and reading it clears it.
const char* aclGetRecentErrMsg() {
  thread_local std::string returned;
  returned = std::exchange(recent_error, "");
  // The queue's thread asks for the message only when it gives up, and not after every failed call.
  if (OnThread("acl_thread")) {
    std::lock_guard lock(diagnostics.mutex);
    if (!diagnostics.queue_failure) diagnostics.queue_failure = returned;
    returned = *diagnostics.queue_failure;  // The thread asks twice, and raises the second answer.
  }
  return returned.empty() ? nullptr : returned.c_str();
}

// The body of every symbol that torch_npu needs and the emulator does not model.
int AscendEmulatorUnmodelled(const char* call) {
  const int status = Fail(call, kNotModelled, "the emulator does not model this call");
  // Not every caller looks at the status.
  std::fprintf(stderr, "%s\n", recent_error.c_str());
  return status;
}

void AscendEmulatorFailNext(const char* call) {
  std::lock_guard lock(diagnostics.mutex);
  diagnostics.injected.insert(call);
}

}  // extern "C"
}  // namespace emulator
