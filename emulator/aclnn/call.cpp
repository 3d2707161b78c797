#include "aclnn/call.h"

#include <ATen/ops/from_blob.h>
#include <c10/util/accumulate.h>

#include <algorithm>
#include <cstring>
#include <memory>

#include "aclnn/legacy.h"
#include "aclnn/plain_dispatch.h"
#include "runtime/events.h"
#include "runtime/options.h"

namespace emulator {
namespace {

// No modelled call needs a workspace. Each asks for one anyway, to exercise the caller's code.
constexpr uint64_t kWorkspaceBytes = 1024;

void RequireOnCurrentDevice(const void* start, size_t bytes, const std::string& what) {
  const int device = RequireDeviceMemory(start, bytes, kBadArgument, what);
  Require(device == CurrentDevice(), kBadArgument, what, " is on device ", device,
          " but the current device is ", CurrentDevice());
}

void RequireInsideItsStorage(const std::string& name, const aclTensor& tensor) {
  if (c10::multiply_integers(tensor.shape) == 0) return;
  int64_t last = tensor.offset;
  for (size_t dim = 0; dim < tensor.shape.size(); ++dim) {
    Require(tensor.shape[dim] > 0 && tensor.strides[dim] >= 0, kBadArgument, name,
            " has a negative size or stride");
    last += (tensor.shape[dim] - 1) * tensor.strides[dim];
  }
  Require(tensor.offset >= 0 && last < tensor.storage_elements, kBadArgument, name,
          " reaches element ", last, " of a storage of ", tensor.storage_elements);
  const size_t width = c10::elementSize(ToScalarType(tensor.dtype));
  RequireOnCurrentDevice(tensor.storage, (last + 1) * width, name);
}

struct Operand {
  std::string name;
  aclTensor tensor;
  Access::Mode mode;

  int64_t Width() const { return c10::elementSize(ToScalarType(tensor.dtype)); }

  void AddTo(Footprint& footprint) const {
    footprint.Add(tensor.storage + tensor.offset * Width(), Width(), tensor.shape, tensor.strides);
  }
};

// Returns the fewest bytes that a call must move. A call that selects elements by an index or a
// mask may skip most of its largest tensor.
int64_t LeastBytes(std::string_view call, const std::vector<Operand>& tensors) {
  constexpr std::string_view kPicking[] = {
      "Gather", "Index",       "Embedding",  "Scatter", "Take",         "Put",         "Masked",
      "Roi",    "GridSampler", "Deformable", "NLLLoss", "Searchsorted", "SearchSorted"};
  // Views may be broadcast or overlap, and a byte that is read twice may come from the cache.
  Footprint read, written;
  int64_t largest = 0;
  for (const Operand& each : tensors) {
    Footprint own;
    each.AddTo(own);
    each.AddTo(each.mode == Access::kRead ? read : written);
    largest = std::max(largest, own.Bytes());
  }
  const bool picks =
      std::ranges::any_of(kPicking, [&](auto word) { return call.find(word) != call.npos; });
  return read.Bytes() + written.Bytes() - (picks ? largest : 0);
}

std::vector<const Call*>& ModelledCalls() {
  static auto& calls = *new std::vector<const Call*>;
  return calls;
}

// Returns the name of each parameter: its last word, unless that word is its type.
std::vector<std::string> ParameterNames(const std::string& declaration) {
  std::vector<std::string> parameters(1);
  int depth = 0;
  for (const char letter : declaration) {
    depth += (letter == '(') - (letter == ')');
    if (letter == ',' && depth == 0) {
      parameters.emplace_back();
    } else if (letter != ' ' || !parameters.back().empty()) {
      parameters.back() += letter;
    }
  }
  for (std::string& parameter : parameters) {
    parameter.erase(parameter.find_last_not_of(' ') + 1);
    const size_t gap = parameter.find_last_of(" >");
    parameter = gap == std::string::npos ? "" : parameter.substr(gap + 1);
  }
  return parameters;
}

template <typename Descriptor>
const Descriptor& Live(const void* handle, const std::string& name) {
  Require(handle != nullptr, kNullArgument, name, " is null");
  HandleSerial(handle, Descriptor::kKind);
  return *static_cast<const Descriptor*>(handle);
}

}  // namespace

Call::Call(const char* name, Source source, const char* declaration,
           std::initializer_list<Parameter> parameters, Planner plan, const char* aten_operator)
    : name(name),
      source(source),
      parameters(parameters),
      names(ParameterNames(declaration)),
      plan(plan),
      aten_operator(aten_operator) {
  ModelledCalls().push_back(this);
}

// Holds what phase one of a call passes to phase two.
class Executor {
 public:
  static constexpr char kKind[] = "aclOpExecutor";

  Executor(const Call& call, std::initializer_list<RawArgument> raw_arguments);
  void Run(const Call& call, void* workspace, uint64_t workspace_bytes, const void* stream);

  bool repeatable = false;

 private:
  struct Use {
    std::string name;
    const aclTensor* tensor;
    uint64_t serial;
    Access::Mode mode;
  };

  c10::IValue Accept(const std::string& name, const Parameter& parameter, const RawArgument& raw);
  Tensor View(const std::string& name, const Parameter& parameter, const void* handle);

  const Call& call_;
  std::vector<Use> uses_;
  int64_t bytes_read_ = 0;
  int64_t bytes_written_ = 0;
  bool on_ai_cpu_ = false;
  Launch launch_;
};

Executor::Executor(const Call& call, std::initializer_list<RawArgument> raw_arguments)
    : call_(call) {
  Require(IsOnThisChip(call.source), kNotOnThisChip, "this chip does not have the call");
  const Release first = FirstRelease(call.source);
  Require(first <= CannRelease(), kNotOnThisChip, "this chip has the call only from CANN ",
          first.first, ".", first.second, ", and --cann is ", CannVersion());
  Arguments arguments;
  arguments.reserve(raw_arguments.size());
  uses_.reserve(raw_arguments.size());
  for (const RawArgument& raw : raw_arguments) {
    const size_t place = arguments.size();
    const std::string& name = call.names[place];
    arguments.push_back({Accept(name.empty() ? "argument " + std::to_string(place + 1) : name,
                                call.parameters[place], raw),
                         static_cast<aclTensor*>(const_cast<void*>(raw.pointer))});
  }
  try {
    launch_ = call.plan(call, arguments);
  } catch (const c10::Error& error) {
    // Phase one reads only shapes, so an error from ATen means a bad argument.
    throw Refusal(kBadArgument, error.what_without_backtrace());
  }
  // As in CANN, a call with nothing to write succeeds, even if ATen would reject its empty tensors.
  if (bytes_written_ == 0) launch_ = [] {};
}

c10::IValue Executor::Accept(const std::string& name, const Parameter& parameter,
                             const RawArgument& raw) {
  const void* const handle = raw.pointer;
  switch (parameter.kind) {
    case Parameter::kTensor:
      return View(name, parameter, handle);
    case Parameter::kTensors: {
      Tensors views;
      if (handle == nullptr && parameter.allowed.optional) return views;
      for (const aclTensor* tensor : Live<aclTensorList>(handle, name).tensors) {
        views.push_back(View(name, parameter, tensor));
      }
      return views;
    }
    case Parameter::kInts:
      return handle ? Live<aclIntArray>(handle, name).values : Ints();
    case Parameter::kBools:
      return handle ? Live<aclBoolArray>(handle, name).values : Bools();
    case Parameter::kFloats:
      return handle ? Live<aclFloatArray>(handle, name).values : Floats();
    case Parameter::kOptionalScalar:
      if (handle == nullptr) return {};
      [[fallthrough]];
    case Parameter::kScalar:
      return Live<aclScalar>(handle, name).value;
    case Parameter::kScalars: {
      Scalars values;
      for (const aclScalar* scalar : Live<aclScalarList>(handle, name).scalars) {
        values.push_back(Live<aclScalar>(scalar, name).value);
      }
      return values;
    }
    case Parameter::kDtype:
      return ToScalarType(static_cast<aclDataType>(raw.number.toInt()));
    case Parameter::kString:
      return String(handle ? static_cast<const char*>(handle) : "");
    case Parameter::kNumber:
      break;
  }
  return raw.number;
}

Tensor Executor::View(const std::string& name, const Parameter& parameter, const void* handle) {
  if (handle == nullptr && parameter.allowed.optional) return {};
  const aclTensor& tensor = Live<aclTensor>(handle, name);
  uses_.push_back({name, &tensor, HandleSerial(handle, aclTensor::kKind),
                   parameter.is_written ? Access::kWrite : Access::kRead});
  CheckTensor(name, parameter.allowed, tensor, uses_.front().tensor->dtype);
  on_ai_cpu_ |= SendsToAiCpu(parameter.allowed, tensor.dtype);
  RequireInsideItsStorage(name, tensor);
  const ScalarType dtype = ToScalarType(tensor.dtype);
  char* first = tensor.storage + tensor.offset * c10::elementSize(dtype);
  const Tensor view = at::from_blob(first, tensor.shape, tensor.strides, dtype);
  (parameter.is_written ? bytes_written_ : bytes_read_) += view.nbytes();
  return view;
}

void Executor::Run(const Call& call, void* workspace, uint64_t workspace_bytes,
                   const void* stream) {
  Require(&call == &call_, kBadArgument, "the executor is for ", call_.name);
  // A graph outlives the descriptors, so it needs copies of them.
  std::vector<Operand> tensors;
  tensors.reserve(uses_.size());
  for (const auto& [name, tensor, serial, mode] : uses_) {
    Require(HandleSerial(tensor, aclTensor::kKind) == serial, kBadArgument, name,
            " was destroyed between the phases");
    tensors.push_back({name, *tensor, mode});
  }
  Require(workspace != nullptr, kNullArgument, "the workspace is null");
  Require(workspace_bytes >= kWorkspaceBytes, kBadArgument, "the workspace is too small");
  events::Launch counts{.read = bytes_read_, .written = bytes_written_, .on_ai_cpu = on_ai_cpu_};
  if (!tensors.empty()) counts.dtype = c10::toString(ToScalarType(tensors.front().tensor.dtype));
  if (Estimates()) counts.time = BoundFromBytes(LeastBytes(call.name, tensors));
  Issue(call.name, stream, [=, tensors = std::move(tensors), launch = launch_](Event& event) {
    for (const Operand& each : tensors) RequireInsideItsStorage(each.name, each.tensor);
    RequireOnCurrentDevice(workspace, workspace_bytes, "the workspace");
    std::memset(workspace, kPoison, workspace_bytes);
    const PlainDispatch plain{};
    launch();
    event.what = counts;
    if (!ChecksRaces()) return;
    for (const Operand& each : tensors) each.AddTo(event.Touch(each.name, each.mode));
    event.Touch("the workspace", Access::kWrite).Add(workspace, workspace_bytes);
  });
}

int PhaseOne(const Call& call, std::initializer_list<RawArgument> arguments,
             uint64_t* workspace_bytes, Executor** result) {
  return Entry(std::string(call.name) + "GetWorkspaceSize", [&] {
    Require(workspace_bytes && result, kNullArgument, "workspaceSize or executor is null");
    const PlainDispatch plain{};
    OpenHandle(*result = new Executor(call, arguments), Executor::kKind);
    *workspace_bytes = kWorkspaceBytes;
  });
}

int PhaseTwo(const Call& call, void* workspace, uint64_t workspace_bytes, Executor* executor,
             const void* stream) {
  // As in CANN, phase two uses up the executor whether or not it succeeds.
  std::unique_ptr<Executor> used_up;
  try {
    HandleSerial(executor, Executor::kKind);
  } catch (const Refusal& refusal) {
    return Fail(call.name, refusal.status, refusal.what());
  }
  if (!executor->repeatable) {
    CloseHandle(executor, Executor::kKind);
    used_up.reset(executor);
  }
  return Entry(call.name, [&] { executor->Run(call, workspace, workspace_bytes, stream); });
}

// The names of the calls that are modelled on either chip, each followed by a space.
extern "C" const char* AscendEmulatorModelledCalls() {
  thread_local std::string names;
  names.clear();
  for (const Call* call : ModelledCalls()) names += Text(call->name, " ");
  for (const auto& [name, model] : LegacyOperators()) names += Text(name, " ");
  return names.c_str();
}

extern "C" int aclSetAclOpExecutorRepeatable(Executor* executor) {
  return Entry(__func__, [&] {
    HandleSerial(executor, Executor::kKind);
    executor->repeatable = true;
  });
}

extern "C" int aclDestroyAclOpExecutor(Executor* executor) {
  return Entry(__func__, [&] {
    HandleSerial(executor, Executor::kKind);
    Require(executor->repeatable, kBadArgument, "the executor was not made repeatable");
    CloseHandle(executor, Executor::kKind);
    delete executor;
  });
}

}  // namespace emulator
