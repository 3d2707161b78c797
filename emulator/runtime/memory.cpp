// Device memory: poisoned host memory whose every allocation is on record.
#include <acl/acl.h>

#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
#include <optional>

#include "runtime/runtime.h"

namespace emulator {
namespace {

// Small for a card, because poisoning commits all that is allocated.
constexpr size_t kDeviceBytes = size_t{8} << 30;
constexpr size_t kAlignment = 512;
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
  void* start = nullptr;
  const bool fits = bytes <= kDeviceBytes - memory.used[device];
  Require(fits && posix_memalign(&start, kAlignment, bytes) == 0, kOutOfMemory, "no room for ",
          bytes, " bytes");
  std::memset(start, kPoison, bytes);
  memory.allocations[reinterpret_cast<uintptr_t>(start)] = {bytes, device};
  memory.used[device] += bytes;
  return start;
}

size_t Free(void* start, bool on_host) {
  std::lock_guard lock(memory.mutex);
  const auto found = memory.allocations.find(reinterpret_cast<uintptr_t>(start));
  Require(found != memory.allocations.end() && (found->second.device == kPinnedHost) == on_host,
          kBadRuntimeArgument, start, " is not the start of a live allocation of this kind");
  const auto [bytes, device] = found->second;
  memory.used[device] -= bytes;
  memory.allocations.erase(found);
  std::free(start);
  return bytes;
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

void Copy(const char* call, void* to, size_t room, const void* from, size_t bytes,
          aclrtMemcpyKind kind, const std::string& fields) {
  constexpr const char* kKinds[] = {"h2h", "h2d", "d2h", "d2d"};
  Require(kind <= ACL_MEMCPY_DEVICE_TO_DEVICE, kNotModelled, "kind ", kind, " is not modelled");
  Require(bytes <= room, kBadRuntimeArgument, bytes, " bytes do not fit in ", room);
  if (bytes == 0) return;
  RequireSide(from, bytes, kKinds[kind][0] == 'd', "the source");
  RequireSide(to, bytes, kKinds[kind][2] == 'd', "the destination");
  std::memmove(to, from, bytes);
  Trace(call, Text(", \"kind\": \"", kKinds[kind], "\", \"bytes\": ", bytes, fields));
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
  const auto allocate = [&] {
    *start = Allocate(bytes, CurrentDevice());
    Trace("aclrtMalloc", Text(", \"device\": ", CurrentDevice(), ", \"size\": ", bytes));
  };
  return Entry(__func__, allocate, kOutOfMemory);
}

aclError aclrtMallocAlign32(void** start, size_t bytes, aclrtMemMallocPolicy policy) {
  return aclrtMalloc(start, bytes, policy);
}

aclError aclrtFree(void* start) {
  return Entry(__func__, [&] { Trace("aclrtFree", Text(", \"size\": ", Free(start, false))); });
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
    *total = kDeviceBytes;
    *free = kDeviceBytes - memory.used[device];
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
  return Entry(__func__, [&] { Copy("aclrtMemcpy", to, room, from, bytes, kind, ""); });
}

aclError aclrtMemcpyAsync(void* to, size_t room, const void* from, size_t bytes,
                          aclrtMemcpyKind kind, aclrtStream stream) {
  return Entry(__func__, [&] {
    Copy("aclrtMemcpyAsync", to, room, from, bytes, kind, StreamFields(stream));
  });
}

aclError aclrtMemset(void* start, size_t room, int32_t value, size_t bytes) {
  return Entry(__func__, [&] {
    Require(bytes <= room, kBadRuntimeArgument, bytes, " bytes do not fit in ", room);
    RequireDeviceMemory(start, bytes, kBadRuntimeArgument, "the destination");
    std::memset(start, value, bytes);
    Trace("aclrtMemset", Text(", \"size\": ", bytes));
  });
}

}  // extern "C"
}  // namespace emulator
