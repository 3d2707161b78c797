// What only the program above torch_npu knows about an event: its source line, and why it waits.
// The library in report/observer finds these, and is loaded only when something needs it.
#pragma once

#include <cstddef>
#include <string>

namespace emulator {

struct SourceLine {
  std::string file;
  int number = 0;  // 0 if there is no such line

  auto operator<=>(const SourceLine&) const = default;
};

// Each is made once and never destroyed, so its address identifies it.
struct Origin {
  SourceLine line;    // the innermost line outside torch
  SourceLine caller;  // the innermost line of user code, if `line` is in a library
  bool is_backward = false;

  auto operator<=>(const Origin&) const = default;
  std::string Text() const;
};

struct WaitReason {
  std::string cause;
  std::string inside;  // the operator that the program called, if any
};

// Both functions describe the calling thread.
struct Observer {
  // Asking Python takes the GIL, which is safe only where torch_npu holds none of its own locks.
  const Origin* (*origin)(bool may_ask_python);
  WaitReason (*wait_reason)();
};

// For the runtime.

void LoadObserverIfNeeded();
const Origin* CurrentOrigin(bool may_ask_python);
WaitReason CurrentWaitReason();

// For the observer.

bool NeedsLines();  // Counting fallbacks needs no source lines.
void SetObserver(const Observer* observer);
void PublishFallback(const std::string& operator_name);
void PublishTensorPeak(int device, size_t bytes);
bool TaskQueueMayHaveFailed();
bool ThreadHasDevice();

}  // namespace emulator
