// Devices and their contexts.
#include <acl/acl.h>

#include <atomic>
#include <chrono>
#include <cstdlib>
#include <cstring>
#include <thread>

#include "runtime/cores.h"
#include "runtime/observer.h"
#include "runtime/options.h"
#include "runtime/runtime.h"

// These are null in a process without Python.
extern "C" {
__attribute__((weak)) int Py_IsInitialized();
__attribute__((weak)) int PyGILState_Check();
__attribute__((weak)) void* PyEval_SaveThread();
__attribute__((weak)) void PyEval_RestoreThread(void*);
}

namespace emulator {
namespace {

struct Context {
  int device;
  std::atomic<bool> active = false;
};

Context contexts[kDeviceCount] = {{0}, {1}};
std::atomic<int> default_device = -1;
thread_local int thread_device = -1;

void RequireDevice(int device) {
  Require(device >= 0 && device < kDeviceCount, kBadDevice, "there is no device ", device);
}

// After `backward` returns, autograd's thread still needs the GIL to free its task. If Python has
// begun to shut down by then, the process aborts. torch offers no way to wait for that thread.
void LetPythonThreadsFinish() {
  if (!Py_IsInitialized || !Py_IsInitialized() || !PyGILState_Check()) return;
  void* const thread = PyEval_SaveThread();
  std::this_thread::sleep_for(std::chrono::milliseconds(30));
  PyEval_RestoreThread(thread);
}

}  // namespace

const char* SocName() {
  static const char* const name = std::getenv("ASCEND_EMULATOR_SOC");
  return name ? name : "Ascend910B1";
}

Chip CurrentChip() {
  return std::string_view(SocName()).starts_with("Ascend950") ? Chip::k950 : Chip::kA2;
}

bool ThreadHasDevice() { return thread_device >= 0; }

int CurrentDevice() {
  if (thread_device < 0) thread_device = default_device;
  Require(thread_device >= 0, kNoContext, "this thread has not set a device");
  contexts[thread_device].active = true;
  return thread_device;
}

extern "C" {

aclError aclInit(const char* config_path) {
  // The configuration that torch_npu ships under this name makes device 0 the default.
  if (config_path && std::strstr(config_path, "acl_default.json")) default_device = 0;
  return Entry(__func__, LoadObserverIfNeeded);
}

// torch_npu calls this from an exit handler of Python.
aclError aclFinalize() {
  LetPythonThreadsFinish();
  return kOk;
}

const char* aclrtGetSocName() { return SocName(); }

aclError aclsysGetCANNVersion(aclCANNPackageName, aclCANNPackageVersion* version) {
  std::strcpy(version->version, CannVersion().c_str());
  return kOk;
}

aclError aclsysGetVersionStr(char*, char* version) {
  std::strcpy(version, CannVersion().c_str());
  return kOk;
}

aclError aclrtGetDeviceCount(uint32_t* count) {
  *count = kDeviceCount;
  return kOk;
}

// Kernels divide their work by the number of cores. The cache's size means nothing here.
aclError aclGetDeviceCapability(uint32_t, aclDeviceInfo what, int64_t* value) {
  *value = what == ACL_DEVICE_INFO_VECTOR_CORE_NUM ? VectorCores()
           : what == ACL_DEVICE_INFO_AI_CORE_NUM   ? VectorCores() / 2
                                                   : 1;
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

}  // extern "C"
}  // namespace emulator
