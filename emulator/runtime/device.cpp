// Devices, contexts, streams and events. Work runs when it is issued, so nothing ever waits.
#include <acl/acl.h>

#include <atomic>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>

#include "runtime/runtime.h"

namespace emulator {
namespace {

constexpr char kCannVersion[] = "9.1.0";

struct Context {
  int device;
  std::atomic<bool> active = false;
};

struct Streams {
  std::mutex mutex;
  // A stream's handle is its number, and the null handle is the device's default stream.
  std::map<uintptr_t, int> device_of;
  uintptr_t created = 0;
};

Context contexts[kDeviceCount] = {{0}, {1}};
Streams& streams = *new Streams;
std::atomic<int> default_device = -1;
thread_local int thread_device = -1;

void RequireDevice(int device) {
  Require(device >= 0 && device < kDeviceCount, kBadDevice, "there is no device ", device);
}

int DeviceOf(const void* stream) {
  if (stream == nullptr) return CurrentDevice();
  std::lock_guard lock(streams.mutex);
  const auto found = streams.device_of.find(reinterpret_cast<uintptr_t>(stream));
  Require(found != streams.device_of.end(), kForeignStream, stream, " is not a live stream");
  return found->second;
}

int Synchronize(const char* call, const void* stream) {
  return Entry(call, [&] { Trace(call, Text(", \"device\": ", DeviceOf(stream))); });
}

}  // namespace

const char* SocName() {
  static const char* const name = std::getenv("ASCEND_EMULATOR_SOC");
  return name ? name : "Ascend910B1";
}

Chip CurrentChip() {
  return std::string(SocName()).starts_with("Ascend950") ? Chip::k950 : Chip::kA2;
}

int CurrentDevice() {
  if (thread_device < 0) thread_device = default_device;
  Require(thread_device >= 0, kNoContext, "this thread has not set a device");
  contexts[thread_device].active = true;
  return thread_device;
}

std::string StreamFields(const void* stream) {
  const int device = DeviceOf(stream);
  Require(device == CurrentDevice(), kForeignStream, "the stream belongs to device ", device,
          " but the current device is ", CurrentDevice());
  return Text(", \"device\": ", device, ", \"stream\": ", reinterpret_cast<uintptr_t>(stream));
}

extern "C" {

aclError aclInit(const char* config_path) {
  // The configuration that torch_npu ships under this name makes device 0 the default.
  if (config_path && std::strstr(config_path, "acl_default.json")) default_device = 0;
  return Entry(__func__, [] {});
}

aclError aclFinalize() { return kOk; }

const char* aclrtGetSocName() { return SocName(); }

aclError aclsysGetCANNVersion(aclCANNPackageName, aclCANNPackageVersion* version) {
  std::strcpy(version->version, kCannVersion);
  return kOk;
}

aclError aclsysGetVersionStr(char*, char* version) {
  std::strcpy(version, kCannVersion);
  return kOk;
}

aclError aclrtGetDeviceCount(uint32_t* count) {
  *count = kDeviceCount;
  return kOk;
}

// Core counts and the cache size. The emulator has one of each and claims no card's figures.
aclError aclGetDeviceCapability(uint32_t, aclDeviceInfo, int64_t* value) {
  *value = 1;
  return kOk;
}

aclError aclrtSetDevice(int32_t device) {
  return Entry(__func__, [&] {
    RequireDevice(device);
    thread_device = device;
    contexts[device].active = true;
  });
}

aclError aclrtGetDevice(int32_t* device) {
  // torch_npu asks this to learn whether a device is set, so "no" leaves no error message.
  if (thread_device < 0 && default_device < 0) return kNoContext;
  *device = CurrentDevice();
  return kOk;
}

aclError aclrtResetDevice(int32_t device) {
  return Entry(__func__, [&] {
    RequireDevice(device);
    contexts[device].active = false;
  });
}

aclError aclrtGetPrimaryCtxState(int32_t device, uint32_t*, int32_t* active) {
  return Entry(__func__, [&] {
    RequireDevice(device);
    *active = contexts[device].active;
  });
}

aclError aclrtGetCurrentContext(aclrtContext* context) {
  return Entry(__func__, [&] { *context = &contexts[CurrentDevice()]; });
}

aclError aclrtSetCurrentContext(aclrtContext context) {
  return Entry(__func__, [&] {
    Require(context != nullptr, kNoContext, "the context is null");
    thread_device = static_cast<Context*>(context)->device;
  });
}

aclError aclrtDeviceCanAccessPeer(int32_t* can_access, int32_t, int32_t) {
  *can_access = 1;
  return kOk;
}

aclError aclrtDeviceEnablePeerAccess(int32_t device, uint32_t) {
  return Entry(__func__, [&] { RequireDevice(device); });
}

aclError aclrtCreateStream(aclrtStream* stream) {
  return Entry(__func__, [&] {
    const int device = CurrentDevice();
    std::lock_guard lock(streams.mutex);
    streams.device_of[++streams.created] = device;
    *stream = reinterpret_cast<aclrtStream>(streams.created);
  });
}

aclError aclrtCreateStreamWithConfig(aclrtStream* stream, uint32_t, uint32_t) {
  return aclrtCreateStream(stream);
}

aclError aclrtDestroyStream(aclrtStream stream) {
  std::lock_guard lock(streams.mutex);
  return streams.device_of.erase(reinterpret_cast<uintptr_t>(stream)) ? kOk : kForeignStream;
}

aclError aclrtDestroyStreamForce(aclrtStream stream) { return aclrtDestroyStream(stream); }

aclError aclrtStreamQuery(aclrtStream, aclrtStreamStatus* status) {
  *status = ACL_STREAM_STATUS_COMPLETE;
  return kOk;
}

aclError aclrtSynchronizeStream(aclrtStream stream) { return Synchronize(__func__, stream); }

aclError aclrtSynchronizeStreamWithTimeout(aclrtStream stream, int32_t) {
  return Synchronize(__func__, stream);
}

aclError aclrtSynchronizeDevice() { return Synchronize(__func__, nullptr); }

aclError aclrtSynchronizeDeviceWithTimeout(int32_t) { return Synchronize(__func__, nullptr); }

aclError aclrtCreateEventExWithFlag(aclrtEvent* event, uint32_t) {
  static std::atomic<uintptr_t> created = 0;
  *event = reinterpret_cast<aclrtEvent>(++created);
  return kOk;
}

aclError aclrtCreateEventWithFlag(aclrtEvent* event, uint32_t flag) {
  return aclrtCreateEventExWithFlag(event, flag);
}

aclError aclrtRecordEvent(aclrtEvent, aclrtStream stream) {
  return Entry(__func__, [&] { Trace("aclrtRecordEvent", StreamFields(stream)); });
}

aclError aclrtStreamWaitEvent(aclrtStream stream, aclrtEvent) {
  return Entry(__func__, [&] { Trace("aclrtStreamWaitEvent", StreamFields(stream)); });
}

aclError aclrtQueryEventStatus(aclrtEvent, aclrtEventRecordedStatus* status) {
  *status = ACL_EVENT_RECORDED_STATUS_COMPLETE;
  return kOk;
}

aclError aclrtQueryEventWaitStatus(aclrtEvent, aclrtEventWaitStatus* status) {
  *status = ACL_EVENT_WAIT_STATUS_COMPLETE;
  return kOk;
}

aclError aclrtSynchronizeEvent(aclrtEvent) { return kOk; }
aclError aclrtResetEvent(aclrtEvent, aclrtStream) { return kOk; }
aclError aclrtDestroyEvent(aclrtEvent) { return kOk; }

}  // extern "C"
}  // namespace emulator
