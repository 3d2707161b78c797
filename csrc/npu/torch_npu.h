// The functions that libtorch_npu.so exports for launching, in every release from 2.10.0 on.
// torch_npu's own headers for them need Python's and op-plugin's headers, and move between
// releases.
#pragma once

#include <ATen/core/Tensor.h>
#include <acl/acl_base.h>

#include <functional>
#include <string>

void* GetOpApiFuncAddr(const char* name);
aclrtStream GetAclStream();
void InitExecSubTheadCtx(aclrtStream stream);
// Runs `call` at once or on the task queue. If it fails, the error has `label` and CANN's message.
void RunAclCall(const std::string& label, const std::function<int()>& call);
aclDataType ConvertType(at::ScalarType dtype);

namespace at_npu::native {
int64_t get_npu_format(const at::Tensor& tensor);
}

// A release of torch_npu has either SetExecConfig or the other two functions.
[[gnu::weak]] void SetExecConfig();
namespace at_npu::native {
[[gnu::weak]] void ApplyDeterministicLevel(int64_t level, bool enabled, bool is_aclnn);
}
namespace c10_npu {
[[gnu::weak]] uint32_t GetDeterministicLevel();
}
