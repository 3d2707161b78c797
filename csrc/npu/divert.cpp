// torch.ops.ascend_ops_npu.divert, which sends an ATen operator's calls in some dtypes to another
// operator.
//
// The dispatcher has no key for a dtype. The test is in C++ so that calls in other dtypes never
// enter Python.
#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

#include <algorithm>
#include <optional>

namespace ascend_ops::npu {
namespace {

constexpr auto kNpu = c10::DispatchKey::PrivateUse1;

class Diversion : public c10::OperatorKernel {
 public:
  Diversion(const c10::OperatorHandle& op, c10::DispatchKey key, c10::OperatorHandle target,
            std::vector<c10::ScalarType> dtypes)
      : original_(op.getComputedKernelForDispatchKey(key)),
        target_(std::move(target)),
        dtypes_(std::move(dtypes)) {}

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet keys, c10::Stack* stack) {
    if (Matches(torch::jit::last(*stack, op.schema().arguments().size()))) {
      target_.redispatchBoxed(c10::DispatchKeySet(kNpu), stack);
    } else {
      original_.callBoxed(op, keys, stack);
    }
  }

 private:
  bool Matches(c10::ArrayRef<c10::IValue> values) const {
    return std::ranges::any_of(values, [&](const c10::IValue& value) {
      if (value.isTensorList()) return Matches(value.toListRef());
      return value.isTensor() && value.toTensor().defined() &&
             std::ranges::count(dtypes_, value.toTensor().scalar_type()) > 0;
    });
  }

  c10::SafeKernelFunction original_;
  c10::OperatorHandle target_;
  std::vector<c10::ScalarType> dtypes_;
};

// Never destroyed: at exit, torch_npu's own kernels may be gone first.
auto& diversions = *new std::optional<torch::Library>;

// `target` has the schema of `name`.
void Divert(std::string name, std::string overload, std::string target,
            std::vector<c10::ScalarType> dtypes, bool above_autograd) {
  const auto key = above_autograd ? c10::DispatchKey::AutogradPrivateUse1 : kNpu;
  auto& dispatcher = c10::Dispatcher::singleton();
  const auto op = dispatcher.findSchemaOrThrow(name.c_str(), overload.c_str());
  auto kernel = std::make_unique<Diversion>(
      op, key, dispatcher.findSchemaOrThrow(target.c_str(), ""), std::move(dtypes));
  if (!diversions)
    diversions.emplace(torch::Library::IMPL, "aten", std::nullopt, __FILE__, __LINE__);
  diversions->impl(
      (overload.empty() ? name : name + "." + overload).c_str(),
      torch::dispatch(key, torch::CppFunction::makeFromBoxedFunctor(std::move(kernel))));
}

void EndDiversions() { diversions.reset(); }

}  // namespace

TORCH_LIBRARY_FRAGMENT(ascend_ops_npu, m) {
  m.def("divert", Divert);
  m.def("end_diversions", EndDiversions);
}

}  // namespace ascend_ops::npu
