// One aclnn call, on torch_npu's current stream. Phase one (GetWorkspaceSize) plans the call, and
// phase two launches it.
#pragma once

#include <ATen/core/Tensor.h>
#include <acl/acl_base.h>

#include <forward_list>
#include <memory>
#include <string>
#include <vector>

#include "abi.h"

struct aclOpExecutor;

namespace ascend_ops::npu {

// Throws if the installed CANN lacks the function.
void* FindFunction(const std::string& name);

// Owns the call's descriptors and its executor.
class Launch {
 public:
  explicit Launch(const std::string& name) : name_(name) {}
  Launch(const Launch&) = delete;
  ~Launch();

  // Each of these converts a value to the C argument that aclnn takes.
  const void* Tensor(const at::Tensor& tensor, aclFormat format);
  const void* TensorList(at::TensorList tensors, aclFormat format);
  const void* Scalar(const at::Scalar& value);
  const void* ScalarList(at::ArrayRef<at::Scalar> values);
  const void* IntArray(at::IntArrayRef values);
  const void* FloatArray(at::ArrayRef<float> values);
  const void* BoolArray(at::ArrayRef<bool> values);
  const char* String(const std::string& text) { return strings_.emplace_front(text).c_str(); }

  void Plan(void* phase_one, CArguments& arguments);
  // Hands phase two to torch_npu, which runs it at once or on its task queue.
  static void Enqueue(std::shared_ptr<Launch> launch, void* phase_two, c10::Device device);

 private:
  using Descriptor = std::unique_ptr<const void, int (*)(const void*)>;
  template <typename... Parameters>
  class Factory;

  template <typename... Parameters>
  const void* Create(const Factory<Parameters...>& factory, auto... arguments);
  const void* ListOfLast(size_t count, const Factory<const void* const*, uint64_t>& factory);

  const std::string name_;
  std::vector<Descriptor> descriptors_;
  std::forward_list<std::string> strings_;
  aclrtStream stream_ = nullptr;
  uint64_t workspace_bytes_ = 0;
  aclOpExecutor* executor_ = nullptr;
};

}  // namespace ascend_ops::npu
