// The registry of descriptors and executors, which catches stale handles and reports leaks.
#include <cstdio>
#include <map>
#include <mutex>
#include <unordered_map>

#include "runtime/runtime.h"

namespace emulator {
namespace {

struct Handle {
  std::string kind;
  uint64_t serial;
};

struct Handles {
  std::mutex mutex;
  std::unordered_map<const void*, Handle> open;
  uint64_t opened = 0;
};

Handles& handles = *new Handles;

auto FindHandle(const void* handle, const char* kind) {
  const auto found = handles.open.find(handle);
  Require(handle != nullptr, kNullArgument, "an ", kind, " is null");
  Require(found != handles.open.end() && found->second.kind == kind, kBadArgument, handle,
          " is not a live ", kind);
  return found;
}

__attribute__((destructor)) void ReportLeaks() {
  // A forked child may have inherited the lock from a thread that it does not have.
  std::unique_lock lock(handles.mutex, std::try_to_lock);
  if (!lock) return;
  std::map<std::string, int> leaks;
  for (const auto& [address, handle] : handles.open) ++leaks[handle.kind];
  for (const auto& [kind, count] : leaks) {
    std::fprintf(stderr, "ascend-emulate: %d %s never destroyed\n", count, kind.c_str());
  }
}

}  // namespace

void OpenHandle(const void* handle, const char* kind) {
  std::lock_guard lock(handles.mutex);
  handles.open[handle] = {kind, ++handles.opened};
}

void CloseHandle(const void* handle, const char* kind) {
  std::lock_guard lock(handles.mutex);
  handles.open.erase(FindHandle(handle, kind));
}

uint64_t HandleSerial(const void* handle, const char* kind) {
  std::lock_guard lock(handles.mutex);
  return FindHandle(handle, kind)->second.serial;
}

extern "C" int AscendEmulatorLiveHandles() {
  std::lock_guard lock(handles.mutex);
  return static_cast<int>(handles.open.size());
}

}  // namespace emulator
