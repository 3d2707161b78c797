// Follows torch's operators through its RecordFunction callbacks, as its profiler does. That
// gives each event its line, each wait its cause, and shows the fallbacks to the CPU.
#define NDEBUG  // as torch is built: RecordFunction has another layout without it

#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/record_function.h>
#include <c10/core/CachingDeviceAllocator.h>
#include <c10/util/ScopeExit.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <mutex>
#include <string_view>

#include "report/observer/forward_lines.h"
#include "report/observer/python_lines.h"
#include "runtime/options.h"
#include "runtime/runtime.h"

// Defined by torch_npu. Runs `call` on the current device's task queue.
void RunAclCall(const std::string& label, const std::function<int()>& call);

namespace emulator {
namespace {

constexpr c10::DeviceType kNpu = c10::DeviceType::PrivateUse1;

bool IsOneOf(std::string_view name, std::initializer_list<std::string_view> names) {
  return std::ranges::find(names, name) != names.end();
}

// An operator or a step of autograd's engine that is in progress.
struct Frame : at::ObserverContext {
  enum Transfer { kNone, kDownload, kUpload };

  std::optional<c10::OperatorName> op;  // only for an operator that involves an NPU
  const Origin* origin = nullptr;
  bool is_engine_step = false;
  Transfer transfer = kNone;  // of a copy_
  bool has_downloaded = false, has_fallen_back = false;

  bool IsStock() const {
    return op && (op->name.starts_with("aten::") || op->name.starts_with("npu::"));
  }
  bool ReadsNumber() const {
    return IsOneOf(op->name, {"aten::item", "aten::_local_scalar_dense", "aten::is_nonzero"});
  }
  bool OnlyCopies() const {
    return IsOneOf(op->name, {"aten::copy_", "aten::to", "aten::_to_copy", "aten::_to_cpu",
                              "aten::_copy_from", "aten::_copy_from_and_resize", "aten::type_as"});
  }
};

struct ThreadState {
  std::vector<Frame*> frames;  // outermost first
  int engine_steps = 0;
  // The origin of the latest node. The engine sums and stores gradients after the node has
  // returned.
  const Origin* backward = nullptr;
  // On a task queue's thread, the origin of the tasks that it is running.
  std::optional<const Origin*> queued;
  bool is_sending = false;
};

// Never destroyed: operators still run while a thread's destructors do.
ThreadState& ThisThread() {
  thread_local ThreadState* const state = new ThreadState;
  return *state;
}

bool InvolvesNpu(const c10::IValue& value) {
  if (value.isTensor()) return value.toTensor().defined() && value.toTensor().is_privateuseone();
  if (value.isDevice()) return value.toDevice().type() == kNpu;
  return value.isList() && std::ranges::any_of(value.toListRef(), InvolvesNpu);
}

const Origin* FindOrigin(bool may_ask_python) {
  const ThreadState& thread = ThisThread();
  if (!NeedsLines()) return nullptr;
  if (thread.queued) return *thread.queued;
  if (thread.engine_steps > 0 && thread.backward) return thread.backward;
  const Frame* innermost = thread.frames.empty() ? nullptr : thread.frames.back();
  // Any other operator may be written in Python, and have lines of its own.
  if (innermost && (innermost->IsStock() || !may_ask_python)) return innermost->origin;
  return may_ask_python ? AskPython() : nullptr;
}

bool IsSetTo(const char* variable, std::string_view value) {
  return std::getenv(variable) && std::getenv(variable) == value;
}

bool BlocksEachLaunch() { return IsSetTo("ASCEND_LAUNCH_BLOCKING", "1"); }

bool HasDynamicShape(const Frame* frame) {
  // This operator's result has a fixed shape, but it turns a mask into indices.
  if (frame->op->name == "aten::_index_put_impl_") return true;
  const auto op = c10::Dispatcher::singleton().findSchema(*frame->op);
  return op && op->hasTag(at::Tag::dynamic_output_shape);
}

const char* CauseOfWait(const std::vector<const Frame*>& operators) {
  const auto any = [&](auto holds) { return std::ranges::any_of(operators, holds); };
  const Frame::Transfer transfer = operators.back()->transfer;
  if (any(&Frame::has_fallen_back)) return "a fallback to the CPU";
  if (transfer == Frame::kUpload) return "a blocking upload";
  if (any(HasDynamicShape)) return "a size that depends on data";
  if (any(&Frame::ReadsNumber)) return ".item()";
  if (transfer == Frame::kDownload) return "a copy to the host";
  return BlocksEachLaunch() ? "ASCEND_LAUNCH_BLOCKING" : "a call to synchronize";
}

WaitReason FindWaitReason() {
  std::vector<const Frame*> operators;
  for (const Frame* frame : ThisThread().frames) {
    if (frame->op) operators.push_back(frame);
  }
  if (operators.empty()) return {"a call to synchronize"};
  return {CauseOfWait(operators), operators.front()->op->name};
}

void FallBack(Frame& frame) {
  if (!std::exchange(frame.has_fallen_back, true)) PublishFallback(c10::toString(*frame.op));
}

// The dispatcher's fallback starts with _to_cpu. Some of torch_npu's own kernels fall back by hand:
// they download their inputs and upload the result.
void NoticeFallback(const std::vector<Frame*>& outer, const Frame& frame) {
  const auto working = std::find_if(outer.rbegin(), outer.rend(), [](const Frame* each) {
    return !each->op || !each->OnlyCopies();
  });
  if (working == outer.rend() || !(*working)->op) return;
  Frame& worker = **working;
  if (frame.op->name == "aten::_to_cpu") FallBack(worker);
  if (!worker.IsStock()) return;
  if (frame.transfer == Frame::kDownload) worker.has_downloaded = true;
  if (frame.transfer == Frame::kUpload && worker.has_downloaded) FallBack(worker);
}

bool HasTaskQueue() {
  static const bool has = !IsSetTo("TASK_QUEUE_ENABLE", "0") && !BlocksEachLaunch();
  return has;
}

// torch_npu opens a record just before it queues a task. We queue our own task first, which tells
// the queue's thread the origin of the next one.
void SendOriginAhead(std::string_view name) {
  ThreadState& thread = ThisThread();
  // The allocator queues events under its lock. A failed queue would throw its error to us.
  if (name.ends_with("_event") || !HasTaskQueue() || !ThreadHasDevice() || thread.queued ||
      TaskQueueMayHaveFailed())
    return;
  const Origin* origin = FindOrigin(true);
  thread.is_sending = true;
  const auto done = c10::make_scope_exit([&] { thread.is_sending = false; });
  RunAclCall("ascend-emulate", [origin, sender = &thread] {
    if (&ThisThread() != sender) ThisThread().queued = origin;
    return 0;
  });
}

void NoticeTensorPeak() {
  static const bool is_wanted = !ReportFolder().empty();
  if (!is_wanted || !ThreadHasDevice()) return;
  auto* allocator = dynamic_cast<c10::DeviceAllocator*>(c10::GetAllocator(kNpu));
  if (!allocator || !allocator->initialized()) return;
  static std::atomic<int64_t> peaks[kDeviceCount];
  const int device = CurrentDevice();
  const int64_t peak = allocator->getDeviceStats(device).allocated_bytes[0].peak;
  if (peak > peaks[device]) PublishTensorPeak(device, peaks[device] = peak);
}

std::unique_ptr<at::ObserverContext> Enter(const at::RecordFunction& record) {
  ThreadState& thread = ThisThread();
  if (thread.is_sending) return nullptr;
  if (record.scope() == at::RecordScope::BACKWARD_FUNCTION) {
    if (record.seqNr() >= 0)
      thread.backward = BackwardOf(FindForward(record.forwardThreadId(), record.seqNr()));
    return nullptr;
  }
  const std::string_view name = record.name();
  const auto inputs = record.inputs();
  const bool is_engine_step = name.starts_with("autograd::engine::evaluate_function");
  // A factory such as hann_window may fall back without any tensor.
  if (!is_engine_step && name != "aten::_to_cpu" && !std::ranges::any_of(inputs, InvolvesNpu)) {
    if (NeedsLines() && inputs.empty() && !record.operator_name()) SendOriginAhead(name);
    return nullptr;
  }
  auto frame = std::make_unique<Frame>();
  frame->is_engine_step = is_engine_step;
  thread.engine_steps += is_engine_step;
  if (!is_engine_step) {
    frame->op = record.operator_name();
    frame->origin = FindOrigin(true);
  }
  if (frame->origin && record.seqNr() >= 0)
    RememberForward(record.threadId(), record.seqNr(), frame->origin);
  if (name == "aten::copy_" && InvolvesNpu(inputs[0]) != InvolvesNpu(inputs[1])) {
    frame->transfer = InvolvesNpu(inputs[0]) ? Frame::kUpload : Frame::kDownload;
  }
  if (frame->op) NoticeFallback(thread.frames, *frame);
  thread.frames.push_back(frame.get());
  return frame;
}

void Leave(const at::RecordFunction&, at::ObserverContext* context) {
  if (!context) return;
  ThreadState& thread = ThisThread();
  const auto* frame = static_cast<Frame*>(context);
  const size_t depth = thread.frames.size();
  if (frame->IsStock() && (depth < 2 || !thread.frames[depth - 2]->IsStock())) NoticeTensorPeak();
  thread.engine_steps -= frame->is_engine_step;
  std::erase(thread.frames, frame);
}

struct Subscription {
  std::mutex mutex;
  int users = 0;
  at::CallbackHandle handle;
};

Subscription& subscription = *new Subscription;
constexpr Observer kObserver{FindOrigin, FindWaitReason};

}  // namespace

extern "C" {

void AscendEmulatorStartObserving() {
  std::lock_guard lock(subscription.mutex);
  if (subscription.users++ > 0) return;
  subscription.handle = at::addGlobalCallback(
      at::RecordFunctionCallback(Enter, Leave)
          .needsInputs(true)
          .scopes({at::RecordScope::FUNCTION, at::RecordScope::BACKWARD_FUNCTION}));
  SetObserver(&kObserver);
}

void AscendEmulatorStopObserving() {
  std::lock_guard lock(subscription.mutex);
  if (--subscription.users > 0) return;
  SetObserver(nullptr);
  at::removeCallback(subscription.handle);
}

}  // extern "C"
}  // namespace emulator
