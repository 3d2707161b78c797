#include "launch.h"

#include <ATen/Context.h>
#include <ATen/ops/empty.h>
#include <acl/acl_rt.h>

#include <utility>

#include "torch_npu.h"

namespace ascend_ops::npu {
namespace {

std::string OnChip(const std::string& name) {
  const char* chip = aclrtGetSocName();
  return name + " on " + (chip ? chip : "an unknown chip");
}

std::string RuntimeMessage() {
  const char* message = aclGetRecentErrMsg();
  return message ? message : "the runtime gave no message";
}

template <typename Function>
Function* Find(const std::string& name) {
  return reinterpret_cast<Function*>(FindFunction(name));
}

// Phase one chooses its kernels by this setting.
void ApplyDeterminism() {
  if (at_npu::native::ApplyDeterministicLevel && c10_npu::GetDeterministicLevel) {
    at_npu::native::ApplyDeterministicLevel(c10_npu::GetDeterministicLevel(),
                                            at::globalContext().deterministicAlgorithms(), true);
  } else {
    TORCH_CHECK(SetExecConfig, "this release of torch_npu sets determinism in an unknown way");
    SetExecConfig();
  }
}

}  // namespace

void* FindFunction(const std::string& name) {
  void* function = GetOpApiFuncAddr(name.c_str());
  TORCH_CHECK(function, OnChip(name), " is missing from the installed CANN's libopapi.so");
  return function;
}

// The aclCreate and aclDestroy functions of one kind of descriptor. They are declared in CANN's
// acl_meta.h, which torch_npu does not ship.
template <typename... Parameters>
class Launch::Factory {
 public:
  explicit Factory(const std::string& kind)
      : name("aclCreate" + kind),
        create(Find<const void*(Parameters...)>(name)),
        destroy(Find<int(const void*)>("aclDestroy" + kind)) {}

  const std::string name;
  const void* (*const create)(Parameters...);
  int (*const destroy)(const void*);
};

template <typename... Parameters>
const void* Launch::Create(const Factory<Parameters...>& factory, auto... arguments) {
  Descriptor descriptor(factory.create(arguments...), factory.destroy);
  TORCH_CHECK(descriptor, OnChip(name_), ": ", factory.name, " failed: ", RuntimeMessage());
  return descriptors_.emplace_back(std::move(descriptor)).get();
}

const void* Launch::ListOfLast(size_t count, const Factory<const void* const*, uint64_t>& factory) {
  const size_t first = descriptors_.size() - count;
  std::vector<const void*> members;
  for (size_t i = 0; i < count; ++i) members.push_back(descriptors_[first + i].get());
  const void* list = Create(factory, members.data(), count);
  // A list destroys its members.
  for (size_t i = 0; i < count; ++i) descriptors_[first + i].release();
  return list;
}

Launch::~Launch() {
  // Phase two frees the executor. If phase two never ran, the executor must be made repeatable
  // before it can be destroyed.
  if (!executor_) return;
  for (const char* step : {"aclSetAclOpExecutorRepeatable", "aclDestroyAclOpExecutor"}) {
    if (void* function = GetOpApiFuncAddr(step)) {
      reinterpret_cast<int (*)(aclOpExecutor*)>(function)(executor_);
    }
  }
}

const void* Launch::Tensor(const at::Tensor& tensor, aclFormat format) {
  static const Factory<const int64_t*, uint64_t, aclDataType, const int64_t*, int64_t, aclFormat,
                       const int64_t*, uint64_t, const void*>
      kFactory("Tensor");
  const int64_t storage_elements = tensor.storage().nbytes() / tensor.itemsize();
  return Create(kFactory, tensor.sizes().data(), tensor.dim(), ConvertType(tensor.scalar_type()),
                tensor.strides().data(), tensor.storage_offset(), format, &storage_elements, 1,
                tensor.storage().data());
}

const void* Launch::TensorList(at::TensorList tensors, aclFormat format) {
  static const Factory<const void* const*, uint64_t> kFactory("TensorList");
  if (tensors.empty()) return nullptr;  // as torch_npu passes it
  for (const at::Tensor& tensor : tensors) Tensor(tensor, format);
  return ListOfLast(tensors.size(), kFactory);
}

const void* Launch::Scalar(const at::Scalar& value) {
  static const Factory<const void*, aclDataType> kFactory("Scalar");
  return Create(kFactory, value.data_ptr(), ConvertType(value.type()));
}

const void* Launch::ScalarList(at::ArrayRef<at::Scalar> values) {
  static const Factory<const void* const*, uint64_t> kFactory("ScalarList");
  for (const at::Scalar& value : values) Scalar(value);
  return ListOfLast(values.size(), kFactory);
}

const void* Launch::IntArray(at::IntArrayRef values) {
  static const Factory<const int64_t*, uint64_t> kFactory("IntArray");
  return Create(kFactory, values.data(), values.size());
}

const void* Launch::FloatArray(at::ArrayRef<float> values) {
  static const Factory<const float*, uint64_t> kFactory("FloatArray");
  return Create(kFactory, values.data(), values.size());
}

const void* Launch::BoolArray(at::ArrayRef<bool> values) {
  static const Factory<const bool*, uint64_t> kFactory("BoolArray");
  return Create(kFactory, values.data(), values.size());
}

void Launch::Plan(void* phase_one, CArguments& arguments) {
  stream_ = GetAclStream();  // also applies the stream's core limits to this thread
  ApplyDeterminism();
  aclOpExecutor* executor = nullptr;
  arguments.AddPointer(&workspace_bytes_);
  arguments.AddPointer(&executor);
  const int status = arguments.Call(phase_one);
  TORCH_CHECK(status == 0, OnChip(name_ + "GetWorkspaceSize"), " failed with status ", status, ": ",
              RuntimeMessage());
  executor_ = executor;
}

void Launch::Enqueue(std::shared_ptr<Launch> launch, void* phase_two, c10::Device device) {
  // Like the tensors, the workspace may be freed before phase two: torch_npu's allocator gives a
  // block out again only to later work on the same stream.
  const at::Tensor workspace = at::empty({static_cast<int64_t>(launch->workspace_bytes_)},
                                         at::device(device).dtype(at::kByte));
  RunAclCall(OnChip(launch->name_), [launch, phase_two, room = workspace.data_ptr()] {
    using PhaseTwo = int (*)(void*, uint64_t, aclOpExecutor*, aclrtStream);
    InitExecSubTheadCtx(launch->stream_);
    const int status = reinterpret_cast<PhaseTwo>(phase_two)(
        room, launch->workspace_bytes_, std::exchange(launch->executor_, nullptr), launch->stream_);
    // Free the descriptors now, because the queue keeps this function for an unknown time.
    launch->descriptors_.clear();
    return status;
  });
}

}  // namespace ascend_ops::npu
