// Device memory: host memory that is filled with kPoison, and whose allocations are all tracked.
#include <acl/acl.h>

#include <array>
#include <cstring>
#include <map>
#include <mutex>
#include <optional>

#include "races/streams.h"
#include "runtime/events.h"
#include "runtime/graph.h"
#include "runtime/options.h"
#include "runtime/poisoned.h"
#include "runtime/runtime.h"

namespace emulator {
namespace {

constexpr int kPinnedHost = -1;

struct Allocation {
  size_t bytes;
  int device;
};

struct Memory {
  std::mutex mutex;
  std::map<uintptr_t, Allocation> allocations;
  std::map<int, size_t> used;
};

Memory& memory = *new Memory;

// The allocation around `pointer`, with `bytes` counted from the pointer on.
std::optional<Allocation> Remainder(const void* pointer) {
  const auto address = reinterpret_cast<uintptr_t>(pointer);
  std::lock_guard lock(memory.mutex);
  const auto next = memory.allocations.upper_bound(address);
  if (next == memory.allocations.begin()) return std::nullopt;
  const auto& [start, allocation] = *std::prev(next);
  if (address - start >= allocation.bytes) return std::nullopt;
  return Allocation{allocation.bytes - (address - start), allocation.device};
}

void* Allocate(size_t bytes, int device) {
  Require(bytes > 0, kBadRuntimeArgument, "the size is 0");
  std::lock_guard lock(memory.mutex);
  size_t& used = memory.used[device];
  const bool fits = device == kPinnedHost || bytes <= DeviceBytes() - used;
  void* start = fits ? AllocatePoisoned(bytes) : nullptr;
  Require(start != nullptr, kOutOfMemory, "no room for ", bytes, " bytes");
  memory.allocations[reinterpret_cast<uintptr_t>(start)] = {bytes, device};
  used += bytes;
  if (device != kPinnedHost) {
    Publish({.call = "aclrtMalloc", .device = device, .what = events::Allocation{bytes, used}});
  }
  return start;
}

void Free(void* start, bool on_host) {
  std::lock_guard lock(memory.mutex);
  const auto found = memory.allocations.find(reinterpret_cast<uintptr_t>(start));
  Require(found != memory.allocations.end() && (found->second.device == kPinnedHost) == on_host,
          kBadRuntimeArgument, start, " is not the start of a live allocation of this kind");
  const auto [bytes, device] = found->second;
  const size_t used = memory.used[device] -= bytes;
  memory.allocations.erase(found);
  races::Forget(start, bytes);
  FreePoisoned(start, bytes);
  if (!on_host) {
    Publish({.call = "aclrtFree", .device = device, .what = events::Allocation{bytes, used}});
  }
}

void RequireSide(const void* start, size_t bytes, bool on_device, const char* what) {
  if (on_device) {
    RequireDeviceMemory(start, bytes, kBadRuntimeArgument, what);
    return;
  }
  const auto found = Remainder(start);
  Require(!found || found->device == kPinnedHost, kBadRuntimeArgument, what,
          " is device memory, but the kind of copy says host");
}

struct Copy {
  Copy(void* to, size_t room, const void* from, size_t bytes, aclrtMemcpyKind kind)
      : to(to), from(from), bytes(bytes) {
    Require(kind <= ACL_MEMCPY_DEVICE_TO_DEVICE, kNotModelled, "kind ", kind, " is not modelled");
    Require(bytes <= room, kBadRuntimeArgument, bytes, " bytes do not fit in ", room);
    direction = std::array{"h2h", "h2d", "d2h", "d2d"}[kind];
  }

  void operator()(Event& event) const {
    RequireSide(from, bytes, direction[0] == 'd', "the source");
    RequireSide(to, bytes, direction[2] == 'd', "the destination");
    std::memmove(to, from, bytes);
    events::Copy copy{direction, bytes};
    if (Estimates() && copy.direction == "d2d") copy.time = BoundFromBytes(2 * bytes);
    event.what = copy;
    // The runtime does not see when pageable memory is freed and reused, so it ignores such
    // addresses.
    if (Remainder(from)) event.Touch("the source", Access::kRead).Add(from, bytes);
    if (Remainder(to)) event.Touch("the destination", Access::kWrite).Add(to, bytes);
  }

  void* to;
  const void* from;
  size_t bytes;
  const char* direction;
};

void Fill(Event& event, void* start, size_t room, int value, size_t bytes) {
  Require(bytes <= room, kBadRuntimeArgument, bytes, " bytes do not fit in ", room);
  RequireDeviceMemory(start, bytes, kBadRuntimeArgument, "the destination");
  std::memset(start, value, bytes);
  event.what = events::Fill{bytes};
  event.Touch("the destination", Access::kWrite).Add(start, bytes);
}

}  // namespace

int RequireDeviceMemory(const void* start, size_t bytes, Status status, const std::string& what) {
  const auto found = Remainder(start);
  Require(found && found->device != kPinnedHost, status, what, " at ", start,
          " is not in device memory");
  Require(bytes <= found->bytes, status, what, " runs ", bytes - found->bytes,
          " bytes past the end of its allocation");
  return found->device;
}

extern "C" {

aclError aclrtMalloc(void** start, size_t bytes, aclrtMemMallocPolicy) {
  return Entry(__func__, [&] { *start = Allocate(bytes, CurrentDevice()); }, kOutOfMemory);
}

aclError aclrtMallocAlign32(void** start, size_t bytes, aclrtMemMallocPolicy policy) {
  return aclrtMalloc(start, bytes, policy);
}

aclError aclrtFree(void* start) {
  return Entry(__func__, [&] { Free(start, false); });
}

aclError aclrtMallocHost(void** start, size_t bytes) {
  return Entry(__func__, [&] { *start = Allocate(bytes, kPinnedHost); }, kOutOfMemory);
}

aclError aclrtFreeHost(void* start) {
  return Entry(__func__, [&] { Free(start, true); });
}

aclError aclrtGetMemInfo(aclrtMemAttr, size_t* free, size_t* total) {
  return Entry(__func__, [&] {
    const int device = CurrentDevice();
    std::lock_guard lock(memory.mutex);
    *total = DeviceBytes();
    *free = DeviceBytes() - memory.used[device];
  });
}

// Unlike aclrtGetMemInfo it needs no current device, which Inductor's compiling processes lack.
aclError aclrtGetDeviceInfo(uint32_t, aclrtDevAttr attribute, int64_t* value) {
  return Entry(__func__, [&] {
    Require(attribute == ACL_DEV_ATTR_TOTAL_GLOBAL_MEM_SIZE, kNotModelled,
            "the emulator does not model attribute ", attribute);
    *value = DeviceBytes();
  });
}

aclError aclrtPointerGetAttributes(const void* pointer, aclrtPtrAttributes* attributes) {
  *attributes = {.location = {0, ACL_MEM_LOCATION_TYPE_UNREGISTERED}};
  if (const auto found = Remainder(pointer); found && found->device == kPinnedHost) {
    attributes->location.type = ACL_MEM_LOCATION_TYPE_HOST;
  } else if (found) {
    attributes->location = {static_cast<uint32_t>(found->device), ACL_MEM_LOCATION_TYPE_DEVICE};
  }
  return kOk;
}

aclError aclrtMemcpy(void* to, size_t room, const void* from, size_t bytes, aclrtMemcpyKind kind) {
  return Entry(__func__, [&] {
    const Copy copy(to, room, from, bytes, kind);
    RequireNoStrictCapture();
    RequireTaskQueueAlive();
    if (bytes == 0) return;
    Event event{"aclrtMemcpy"};
    copy(event);
    Publish(event);
  });
}

aclError aclrtMemcpyAsync(void* to, size_t room, const void* from, size_t bytes,
                          aclrtMemcpyKind kind, aclrtStream stream) {
  return Entry(__func__, [&] {
    const Copy copy(to, room, from, bytes, kind);
    if (bytes == 0) return;
    const bool captured = IsCapturing(stream);
    const auto require_lasting_memory = [=] {
      Require(!captured || (Remainder(from) && Remainder(to)), kBadRuntimeArgument,
              "a graph can copy only device memory and pinned host memory that are allocated");
    };
    require_lasting_memory();
    Issue("aclrtMemcpyAsync", stream, [=](Event& event) {
      require_lasting_memory();
      copy(event);
    });
  });
}

aclError aclrtMemset(void* start, size_t room, int32_t value, size_t bytes) {
  return Entry(__func__, [&] {
    RequireNoStrictCapture();
    Event event{"aclrtMemset"};
    Fill(event, start, room, value, bytes);
    Publish(event);
  });
}

aclError aclrtMemsetAsync(void* start, size_t room, int32_t value, size_t bytes,
                          aclrtStream stream) {
  return Entry(__func__, [&] {
    Issue("aclrtMemsetAsync", stream,
          [=](Event& event) { Fill(event, start, room, value, bytes); });
  });
}

}  // extern "C"
}  // namespace emulator
