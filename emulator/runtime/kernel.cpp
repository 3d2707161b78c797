// Loading and launching kernels. A binary is what kernels/toolchain.py writes: the kernel's IR.
#include <acl/acl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string_view>
#include <thread>
#include <utility>
#include <variant>

#include "estimate/estimator.h"
#include "kernels/machine/machine.h"
#include "runtime/events.h"
#include "runtime/options.h"
#include "runtime/runtime.h"

namespace emulator {
namespace {

constexpr std::string_view kBinaryStart = "{\"ascend-emulate\"";
constexpr uint32_t kMostBlocks = 65535;

// Runs Python in another process, because this thread must never wait for the GIL.
std::string AskPython(const char* module, const std::string& binary) {
  const std::unique_ptr<FILE, int (*)(FILE*)> input(
      fdopen(memfd_create("kernel", MFD_CLOEXEC), "w"), fclose);
  Require(input && fputs(binary.c_str(), input.get()) >= 0 && fflush(input.get()) == 0,
          kInternalError, "cannot write it to a file in memory");
  const std::string command = Text("\"$ASCEND_EMULATOR_PYTHON\" -m ascend_emulator.", module,
                                   " /proc/", getpid(), "/fd/", fileno(input.get()));
  FILE* pipe = popen(command.c_str(), "re");
  Require(pipe != nullptr, kInternalError, "cannot start its translation");
  std::string output;
  for (int letter; (letter = getc(pipe)) != EOF;) output += static_cast<char>(letter);
  Require(pclose(pipe) == 0, kNotModelled, output.empty() ? "its translation failed" : output);
  return output;
}

// A translation takes longer than most launches, so it is kept for later processes.
std::string Translation(const std::string& binary) {
  const char* folder = std::getenv("ASCEND_EMULATOR_PROGRAMS");
  if (!folder) return AskPython("kernels", binary);
  const char* stage = std::getenv("ASCEND_EMULATOR_KERNEL_STAGE");
  const size_t hash = std::hash<std::string>()(Text(stage ? stage : "", binary));
  const std::string path = Text(folder, "/", binary.size(), "-", hash);
  std::string program;
  // The file ends in a null byte, so that a partly written file is never used.
  if (std::ifstream kept(path); std::getline(kept, program, '\0') && !kept.eof()) return program;
  program = AskPython("kernels", binary);
  const std::string draft = Text(path, ".", getpid(), ".", std::this_thread::get_id());
  std::ofstream(draft) << program << '\0';
  std::rename(draft.c_str(), path.c_str());  // A cache that is read-only just keeps nothing.
  return program;
}

class Kernel {
 public:
  Kernel(std::string name, std::string binary) : name(name), binary_(std::move(binary)) {}

  // Translated at the first launch, since an autotuner loads many kernels that it never launches.
  const kernels::Program& program() {
    std::lock_guard lock(mutex_);
    if (!program_) program_.emplace(Translation(binary_));
    return *program_;
  }

  void Run(const kernels::KernelLaunch& launch, Event& event) {
    if (!Estimates()) return kernels::Run(program(), launch, event);
    Time& time = std::get<events::Launch>(event.what).time;
    if (const auto* reason = std::get_if<NoEstimate>(&host_build())) {
      time = *reason;
      return kernels::Run(program(), launch, event);
    }
    estimate::Estimator estimator(std::get<estimate::HostBuild>(host_build()), launch);
    kernels::Run(program(), launch, event,
                 std::bind_front(&estimate::Estimator::AddBlock, &estimator));
    time = estimator.Finish(name);
  }

  const std::string name;

 private:
  using HostBuild = std::variant<estimate::HostBuild, NoEstimate>;

  const HostBuild& host_build() {
    const std::string& why_not_final = program().why_not_final;
    std::lock_guard lock(mutex_);
    if (host_build_) return *host_build_;
    try {
      Require(CurrentChip() != Chip::k950, kNotModelled, "the costs of the 950 are not known");
      Require(why_not_final.empty(), kNotModelled, "it ran in the linalg stage: ", why_not_final);
      return host_build_.emplace(estimate::HostBuild(AskPython("estimate", binary_)));
    } catch (const Refusal& refusal) {
      return host_build_.emplace(NoEstimate{refusal.what()});
    }
  }

  std::mutex mutex_;
  std::string binary_;
  std::optional<kernels::Program> program_;
  std::optional<HostBuild> host_build_;
};

// What a function handle stands for.
struct Launchable {
  std::shared_ptr<Kernel> kernel;
  // kernels/hooks.py makes a handle for one launch, with what only Python knows.
  std::optional<std::thread::id> described_by = {};
  std::vector<kernels::Storage> storages = {};
  int64_t buffer_bytes = 0;
};

struct Loaded {
  std::mutex mutex;
  std::map<void*, std::string> binaries;
  std::map<void*, Launchable> functions;
  uintptr_t created = 0;

  template <typename Item>
  void* Add(std::map<void*, Item>& items, Item item) {
    std::lock_guard lock(mutex);
    return items.emplace(reinterpret_cast<void*>(++created), std::move(item)).first->first;
  }

  template <typename Item>
  Item Find(const std::map<void*, Item>& items, void* handle) {
    std::lock_guard lock(mutex);
    Require(items.contains(handle), kBadRuntimeArgument, handle, " was not loaded");
    return items.at(handle);
  }
};

Loaded& loaded = *new Loaded;
thread_local bool failure_for_python = false;

}  // namespace

extern "C" {

aclError aclrtBinaryLoadFromData(const void* data, size_t bytes, const aclrtBinaryLoadOptions*,
                                 aclrtBinHandle* handle) {
  return Entry(__func__, [&] {
    const std::string binary(static_cast<const char*>(data), bytes);
    Require(binary.starts_with(kBinaryStart), kNotModelled,
            "the emulator runs only Triton kernels that were compiled under it");
    *handle = loaded.Add(loaded.binaries, binary);
  });
}

aclError aclrtBinaryGetFunction(const aclrtBinHandle binary, const char* name,
                                aclrtFuncHandle* handle) {
  return Entry(__func__, [&] {
    const auto kernel = std::make_shared<Kernel>(name, loaded.Find(loaded.binaries, binary));
    *handle = loaded.Add(loaded.functions, {kernel});
  });
}

aclError AscendEmulatorDescribeLaunch(aclrtFuncHandle* handle, int64_t buffer_bytes, size_t count,
                                      const char* const* names, const int64_t* starts,
                                      const int64_t* sizes) {
  return Entry(__func__, [&] {
    Launchable launch{loaded.Find(loaded.functions, *handle).kernel,
                      std::this_thread::get_id(),
                      {},
                      buffer_bytes};
    for (size_t i = 0; i < count; ++i) launch.storages.push_back({names[i], starts[i], sizes[i]});
    *handle = loaded.Add(loaded.functions, launch);
  });
}

// Named by its symbol, since the headers of torch_npu 2.10.0 lack the placeholders' type.
aclError LaunchKernel(aclrtFuncHandle, uint32_t, aclrtStream, aclrtLaunchKernelCfg*, void*, size_t,
                      void*, size_t) __asm__("aclrtLaunchKernelWithHostArgs");

aclError LaunchKernel(aclrtFuncHandle handle, uint32_t blocks, aclrtStream stream,
                      aclrtLaunchKernelCfg*, void* arguments, size_t bytes, void*,
                      size_t placeholders) {
  constexpr const char* kName = "aclrtLaunchKernelWithHostArgs";
  bool python_waits = false;
  const int status = Entry(kName, [&] {
    const Launchable function = loaded.Find(loaded.functions, handle);
    python_waits = function.described_by == std::this_thread::get_id();
    if (std::lock_guard lock(loaded.mutex); function.described_by) loaded.functions.erase(handle);
    Require(placeholders == 0, kNotModelled, "the emulator does not model placeholders");
    const kernels::KernelLaunch launch{
        {static_cast<char*>(arguments), bytes}, blocks, function.storages};
    const auto named = [kernel = function.kernel](const auto& step) {
      try {
        return step();
      } catch (const Refusal& refusal) {
        throw Refusal(refusal.status, Text("kernel ", kernel->name, ": ", refusal.what()));
      }
    };
    const std::string stage = named([&] {
      Require(blocks >= 1 && blocks <= kMostBlocks, kBadRuntimeArgument, blocks,
              " blocks are not between 1 and ", kMostBlocks);
      return function.kernel->program().stage;
    });
    Issue("aclrtLaunchKernelWithHostArgs", stream, [=, kernel = function.kernel](Event& event) {
      event.what = events::Launch{
          .kernel = events::Kernel{kernel->name, stage, blocks, function.buffer_bytes}};
      named([&] { kernel->Run(launch, event); });
    });
  });
  // Without its task queue, torch_npu crashes on a failed launch: it throws with the GIL released.
  failure_for_python = python_waits && status != kOk;
  return python_waits ? kOk : status;
}

const char* AscendEmulatorLaunchFailure() {
  return std::exchange(failure_for_python, false) ? aclGetRecentErrMsg() : nullptr;
}

// Cores signal each other through this address. The emulator runs one core at a time, and needs
// none.
aclError aclrtGetHardwareSyncAddr(void** address) {
  *address = nullptr;
  return kOk;
}

}  // extern "C"
}  // namespace emulator
