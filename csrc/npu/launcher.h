// Launches an aclnn operator on torch_npu's current stream:
//
//   static const Aclnn<Nd, Nd, int64_t> kExample("aclnnExample");  // the C signature
//   kExample(input, out, 3);
//
// The signature is spelled out because a symbol found at run time carries none: a double passed
// for a float would corrupt the call silently.
#pragma once

#include <ATen/core/Tensor.h>
#include <acl/acl_base.h>
#include <c10/core/DeviceGuard.h>

#include <memory>
#include <optional>
#include <string>
#include <type_traits>
#include <vector>

struct aclTensor;
struct aclIntArray;
struct aclOpExecutor;

namespace ascend_ops::npu {

// A tensor argument, with the format that the operator demands for it.
template <aclFormat kFormat>
struct Formatted {
  Formatted(const at::Tensor& tensor) : tensor(tensor) {}
  const at::Tensor& tensor;
};
using Nd = Formatted<ACL_FORMAT_ND>;
using Nchw = Formatted<ACL_FORMAT_NCHW>;

// Throws if the installed CANN lacks the function.
void* FindFunction(const std::string& name);

// One call on its way through both phases. It owns the descriptors and the executor.
class Launch {
 public:
  explicit Launch(const std::string& name) : name_(name) {}
  Launch(const Launch&) = delete;
  ~Launch();

  // Each gives the C argument that stands for its own.
  template <aclFormat kFormat>
  const aclTensor* Convert(Formatted<kFormat> argument) {
    return Describe(argument.tensor, kFormat);
  }
  const aclIntArray* Convert(at::IntArrayRef values);
  template <typename Number>
    requires std::is_arithmetic_v<Number>
  Number Convert(Number value) {
    return value;
  }

  template <typename... CArguments>
  void Plan(void* phase_one, CArguments... arguments) {
    using PhaseOne = int (*)(CArguments..., uint64_t*, aclOpExecutor**);
    PrepareThread();
    aclOpExecutor* executor = nullptr;
    Check(reinterpret_cast<PhaseOne>(phase_one)(arguments..., &workspace_bytes_, &executor));
    executor_ = executor;
  }

  // Hands phase two to torch_npu, which runs it at once or on its task queue.
  static void Enqueue(std::shared_ptr<Launch> launch, void* phase_two);

 private:
  const aclTensor* Describe(const at::Tensor& tensor, aclFormat format);
  void PrepareThread();
  void Check(int status) const;

  const std::string name_;
  std::optional<c10::Device> device_;
  std::vector<std::shared_ptr<const void>> descriptors_;
  aclrtStream stream_ = nullptr;
  uint64_t workspace_bytes_ = 0;
  aclOpExecutor* executor_ = nullptr;
};

// The first parameter is a tensor, and the call runs on its device.
template <typename First, typename... Rest>
class Aclnn {
 public:
  explicit Aclnn(const std::string& name)
      : name_(name),
        phase_one_(FindFunction(name + "GetWorkspaceSize")),
        phase_two_(FindFunction(name)) {}

  void operator()(First first, Rest... rest) const {
    const c10::DeviceGuard on_its_device(first.tensor.device());
    auto launch = std::make_shared<Launch>(name_);
    launch->Plan(phase_one_, launch->Convert(first), launch->Convert(rest)...);
    Launch::Enqueue(std::move(launch), phase_two_);
  }

 private:
  const std::string name_;
  void* const phase_one_;
  void* const phase_two_;
};

}  // namespace ascend_ops::npu
