#include "aclnn/call.h"

#include <ATen/ops/from_blob.h>
#include <c10/core/impl/LocalDispatchKeySet.h>
#include <c10/util/accumulate.h>

#include <cstring>

namespace emulator {
namespace {

// No body needs a workspace. Each call asks for one so that the caller's handling of it runs.
constexpr uint64_t kWorkspaceBytes = 1024;

// A body may run on the user's thread, whose autocast, autograd and modes are not the device's.
struct PlainDispatch : c10::impl::ForceDispatchKeyGuard {
  PlainDispatch()
      : ForceDispatchKeyGuard(c10::default_included_set,
                              c10::default_excluded_set | c10::autograd_dispatch_keyset) {}
};

void RequireOnCurrentDevice(const void* start, size_t bytes, const std::string& what) {
  const int device = RequireDeviceMemory(start, bytes, kBadArgument, what);
  Require(device == CurrentDevice(), kBadArgument, what, " is on device ", device,
          " but the current device is ", CurrentDevice());
}

void RequireInsideItsStorage(const char* name, const aclTensor& tensor) {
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

}  // namespace

const Operand& Executor::NextOperand() {
  Require(operands_taken_ < contract_.operands.size(), kInternalError,
          "its body takes more tensors than its contract lists");
  return contract_.operands[operands_taken_++];
}

at::Tensor Executor::View(const Operand& operand, const aclTensor* tensor, int64_t& traffic) {
  if (tensor == nullptr && operand.optional) return {};
  Require(tensor != nullptr, kNullArgument, operand.name, " is null");
  uses_.push_back({&operand, tensor, HandleSerial(tensor, aclTensor::kKind)});
  CheckOperand(operand, *tensor, uses_.front().tensor->dtype);
  RequireInsideItsStorage(operand.name, *tensor);
  const at::ScalarType dtype = ToScalarType(tensor->dtype);
  char* first = tensor->storage + tensor->offset * c10::elementSize(dtype);
  const at::Tensor view = at::from_blob(first, tensor->shape, tensor->strides, dtype);
  traffic += view.nbytes();
  return view;
}

void Executor::Accept(In& in, const aclTensor* tensor) {
  in = View(NextOperand(), tensor, bytes_read_);
}

void Executor::Accept(Out& out, aclTensor* tensor) {
  out = {View(NextOperand(), tensor, bytes_written_), tensor};
}

void Executor::Accept(InList& in, const aclTensorList* list) {
  const Operand& operand = NextOperand();
  HandleSerial(list, aclTensorList::kKind);
  for (const aclTensor* tensor : list->tensors) in.push_back(View(operand, tensor, bytes_read_));
}

void Executor::Accept(OutList& out, const aclTensorList* list) {
  const Operand& operand = NextOperand();
  HandleSerial(list, aclTensorList::kKind);
  for (const aclTensor* tensor : list->tensors) {
    out.push_back({View(operand, tensor, bytes_written_)});
  }
}

void Executor::Accept(Ints& values, const aclIntArray* array) {
  if (array == nullptr) return;
  HandleSerial(array, aclIntArray::kKind);
  values = array->values;
}

void Executor::Accept(Bools& values, const aclBoolArray* array) {
  HandleSerial(array, aclBoolArray::kKind);
  values = array->values;
}

void Executor::Accept(Scalar& value, const aclScalar* scalar) {
  HandleSerial(scalar, aclScalar::kKind);
  value = scalar->value;
}

void Executor::Accept(OptionalScalar& value, const aclScalar* scalar) {
  if (scalar != nullptr) Accept(value.emplace(), scalar);
}

void Executor::Plan(const std::function<Launch()>& body) {
  Require(operands_taken_ == contract_.operands.size(), kInternalError,
          "its body takes fewer tensors than its contract lists");
  try {
    launch_ = body();
  } catch (const c10::Error& error) {
    // Phase one reads only shapes, so what ATen objects to is an argument.
    throw Refusal(kBadArgument, error.what_without_backtrace());
  }
}

void Executor::Run(const char* call, void* workspace, uint64_t workspace_bytes,
                   const void* stream) {
  Require(std::strcmp(call, contract_.call) == 0, kBadArgument, "the executor is for ",
          contract_.call);
  const std::string stream_fields = StreamFields(stream);
  for (const auto& [operand, tensor, serial] : uses_) {
    Require(HandleSerial(tensor, aclTensor::kKind) == serial, kBadArgument, operand->name,
            " was destroyed between the phases");
    RequireInsideItsStorage(operand->name, *tensor);
  }
  Require(workspace != nullptr, kNullArgument, "the workspace is null");
  Require(workspace_bytes >= kWorkspaceBytes, kBadArgument, "the workspace is too small");
  RequireOnCurrentDevice(workspace, workspace_bytes, "the workspace");
  std::memset(workspace, kPoison, workspace_bytes);
  launch_();
  Trace(call, Text(stream_fields, ", \"read\": ", bytes_read_, ", \"written\": ", bytes_written_));
}

int PhaseOne(const char* call, uint64_t* workspace_bytes, Executor** result,
             const std::function<void(Executor&)>& plan) {
  return Entry(Text(call, "GetWorkspaceSize"), [&] {
    Require(workspace_bytes && result, kNullArgument, "workspaceSize or executor is null");
    const PlainDispatch plain;
    auto executor = std::make_unique<Executor>(call);
    plan(*executor);
    *workspace_bytes = kWorkspaceBytes;
    OpenHandle(*result = executor.release(), Executor::kKind);
  });
}

int PhaseTwo(const char* call, void* workspace, uint64_t workspace_bytes, Executor* executor,
             const void* stream) {
  // As in CANN, phase two uses up the executor whether or not it succeeds.
  std::unique_ptr<Executor> used_up;
  try {
    HandleSerial(executor, Executor::kKind);
  } catch (const Refusal& refusal) {
    return Fail(call, refusal.status, refusal.what());
  }
  if (!executor->repeatable) {
    CloseHandle(executor, Executor::kKind);
    used_up.reset(executor);
  }
  const PlainDispatch plain;
  return Entry(call, [&] { executor->Run(call, workspace, workspace_bytes, stream); });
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
