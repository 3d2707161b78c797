#include "launcher.h"

#include <ATen/Context.h>
#include <ATen/ops/empty.h>
#include <acl/acl_rt.h>
#include <torch_npu/csrc/core/npu/NPUFormat.h>
#include <torch_npu/csrc/core/npu/NPUFunctions.h>
#include <torch_npu/csrc/framework/OpCommand.h>

#include <utility>

// Exported by torch_npu. Their header, op_api_common_base.h, needs Python's and op-plugin's own.
void* GetOpApiFuncAddr(const char* name);
aclrtStream GetAclStream();
void InitExecSubTheadCtx(aclrtStream stream);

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
Function* Find(const char* name) {
  return reinterpret_cast<Function*>(FindFunction(name));
}

// As declared in CANN's acl_meta.h, which torch_npu does not ship.
struct MetaApi {
  using CreateTensor = aclTensor*(const int64_t* shape, uint64_t rank, aclDataType,
                                  const int64_t* strides, int64_t offset, aclFormat,
                                  const int64_t* storage_shape, uint64_t storage_rank, void* data);
  using CreateIntArray = aclIntArray*(const int64_t* values, uint64_t size);
  using DestroyTensor = int(const aclTensor*);
  using DestroyIntArray = int(const aclIntArray*);
  using OnExecutor = int(aclOpExecutor*);

  CreateTensor* create_tensor = Find<CreateTensor>("aclCreateTensor");
  CreateIntArray* create_int_array = Find<CreateIntArray>("aclCreateIntArray");
  DestroyTensor* destroy_tensor = Find<DestroyTensor>("aclDestroyTensor");
  DestroyIntArray* destroy_int_array = Find<DestroyIntArray>("aclDestroyIntArray");
  OnExecutor* keep_executor = Find<OnExecutor>("aclSetAclOpExecutorRepeatable");
  OnExecutor* destroy_executor = Find<OnExecutor>("aclDestroyAclOpExecutor");
};

const MetaApi& Meta() {
  static const MetaApi api;
  return api;
}

aclDataType ToAclDataType(const std::string& name, at::ScalarType dtype) {
  switch (dtype) {
    case at::kHalf:
      return ACL_FLOAT16;
    case at::kBFloat16:
      return ACL_BF16;
    case at::kFloat:
      return ACL_FLOAT;
    case at::kDouble:
      return ACL_DOUBLE;
    case at::kComplexHalf:
      return ACL_COMPLEX32;
    case at::kComplexFloat:
      return ACL_COMPLEX64;
    case at::kComplexDouble:
      return ACL_COMPLEX128;
    default:
      TORCH_CHECK_TYPE(false, name, ": tensors must be float or complex, got ", dtype);
  }
}

bool HasPrivateFormat(const at::Tensor& tensor) {
  const int64_t format = at_npu::native::get_npu_format(tensor);
  return format != ACL_FORMAT_ND && format != ACL_FORMAT_NCHW && format != ACL_FORMAT_NHWC &&
         format != ACL_FORMAT_NCDHW;
}

}  // namespace

void* FindFunction(const std::string& name) {
  void* function = GetOpApiFuncAddr(name.c_str());
  TORCH_CHECK(function, OnChip(name), " is missing from the installed CANN's libopapi.so");
  return function;
}

Launch::~Launch() {
  // Phase two frees an executor. One that never got there may be destroyed once it is repeatable.
  if (executor_) {
    Meta().keep_executor(executor_);
    Meta().destroy_executor(executor_);
  }
}

const aclTensor* Launch::Describe(const at::Tensor& tensor, aclFormat format) {
  if (!device_) device_ = tensor.device();
  TORCH_CHECK_VALUE(tensor.is_privateuseone() && tensor.device() == *device_, name_,
                    ": tensors must be on one NPU, got ", tensor.device(), " and ", *device_);
  // Sizes and strides do not describe the storage of such a tensor.
  TORCH_CHECK_VALUE(!HasPrivateFormat(tensor), name_, ": tensors must not have a private format");
  const int64_t storage_elements = tensor.storage().nbytes() / tensor.itemsize();
  const aclTensor* descriptor = Meta().create_tensor(
      tensor.sizes().data(), tensor.dim(), ToAclDataType(name_, tensor.scalar_type()),
      tensor.strides().data(), tensor.storage_offset(), format, &storage_elements, 1,
      const_cast<void*>(tensor.storage().data()));
  TORCH_CHECK(descriptor, OnChip(name_), ": aclCreateTensor failed: ", RuntimeMessage());
  descriptors_.emplace_back(descriptor, Meta().destroy_tensor);
  return descriptor;
}

const aclIntArray* Launch::Convert(at::IntArrayRef values) {
  const aclIntArray* descriptor = Meta().create_int_array(values.data(), values.size());
  TORCH_CHECK(descriptor, OnChip(name_), ": aclCreateIntArray failed: ", RuntimeMessage());
  descriptors_.emplace_back(descriptor, Meta().destroy_int_array);
  return descriptor;
}

// Phase one chooses its kernels by the stream's core limits and the determinism setting.
void Launch::PrepareThread() {
  stream_ = GetAclStream();
  at_npu::native::ApplyDeterministicLevel(c10_npu::GetDeterministicLevel(),
                                          at::globalContext().deterministicAlgorithms(), true);
}

void Launch::Check(int status) const {
  TORCH_CHECK(status == 0, OnChip(name_ + "GetWorkspaceSize"), " failed with status ", status, ": ",
              RuntimeMessage());
}

void Launch::Enqueue(std::shared_ptr<Launch> launch, void* phase_two) {
  // Like the tensors, the workspace may be freed before phase two: torch_npu's allocator gives a
  // block out again only to later work on the same stream.
  const at::Tensor workspace = at::empty({static_cast<int64_t>(launch->workspace_bytes_)},
                                         at::device(*launch->device_).dtype(at::kByte));
  // When phase two fails, torch_npu raises an error with this label and the runtime's message.
  const std::string label = OnChip(launch->name_);
  at_npu::native::OpCommand::RunOpApiV2(label, [launch, phase_two, room = workspace.data_ptr()] {
    using PhaseTwo = int (*)(void*, uint64_t, aclOpExecutor*, aclrtStream);
    InitExecSubTheadCtx(launch->stream_);
    const int status = reinterpret_cast<PhaseTwo>(phase_two)(
        room, launch->workspace_bytes_, std::exchange(launch->executor_, nullptr), launch->stream_);
    // The queue keeps this function for an unknown time.
    launch->descriptors_.clear();
    return status;
  });
}

}  // namespace ascend_ops::npu
