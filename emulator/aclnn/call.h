// Turns a typed body into the two C functions of an aclnn call.
//
//   ACLNN(aclnnNeg, In self, Out out) {
//     RequireShape(out, self.sizes());          // phase one, after the contract's checks
//     return [=] { Store(out, self.neg()); };   // phase two
//   }
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <tuple>

#include "aclnn/contract.h"
#include "runtime/runtime.h"

namespace emulator {

// The types of a body's parameters. Tensors are CPU views of device memory, and undefined
// where the caller left an optional one out.
using In = at::Tensor;
struct Out : at::Tensor {
  aclTensor* descriptor = nullptr;
};
using InList = std::vector<In>;
using OutList = std::vector<Out>;
using Ints = std::vector<int64_t>;
using Bools = std::vector<bool>;
using at::Scalar;
using OptionalScalar = std::optional<Scalar>;
using at::ScalarType;

using Launch = std::function<void()>;

// What phase one hands to phase two.
class Executor {
 public:
  static constexpr char kKind[] = "aclOpExecutor";

  explicit Executor(const char* call) : contract_(ContractFor(call)) {}

  // One for each type of parameter, from the C argument that stands for it.
  void Accept(In& in, const aclTensor* tensor);
  void Accept(Out& out, aclTensor* tensor);
  void Accept(InList& in, const aclTensorList* list);
  void Accept(OutList& out, const aclTensorList* list);
  void Accept(Ints& values, const aclIntArray* array);
  void Accept(Bools& values, const aclBoolArray* array);
  void Accept(Scalar& value, const aclScalar* scalar);
  void Accept(OptionalScalar& value, const aclScalar* scalar);
  void Accept(ScalarType& value, aclDataType dtype) { value = ToScalarType(dtype); }
  template <typename Number>
  void Accept(Number& value, Number number) {
    value = number;
  }

  void Plan(const std::function<Launch()>& body);
  void Run(const char* call, void* workspace, uint64_t workspace_bytes, const void* stream);

  bool repeatable = false;

 private:
  struct Use {
    const Operand* operand;
    const aclTensor* tensor;
    uint64_t serial;
  };

  const Operand& NextOperand();
  at::Tensor View(const Operand& operand, const aclTensor* tensor, int64_t& traffic);

  const Contract& contract_;
  size_t operands_taken_ = 0;
  std::vector<Use> uses_;
  int64_t bytes_read_ = 0;
  int64_t bytes_written_ = 0;
  Launch launch_;
};

int PhaseOne(const char* call, uint64_t* workspace_bytes, Executor** result,
             const std::function<void(Executor&)>& plan);
int PhaseTwo(const char* call, void* workspace, uint64_t workspace_bytes, Executor* executor,
             const void* stream);

// The C type that stands for each type of parameter.
template <typename Number>
struct CType {
  using Type = Number;
};
template <>
struct CType<In> {
  using Type = const aclTensor*;
};
template <>
struct CType<Out> {
  using Type = aclTensor*;
};
template <>
struct CType<InList> {
  using Type = const aclTensorList*;
};
template <>
struct CType<OutList> {
  using Type = const aclTensorList*;
};
template <>
struct CType<Ints> {
  using Type = const aclIntArray*;
};
template <>
struct CType<Bools> {
  using Type = const aclBoolArray*;
};
template <>
struct CType<Scalar> {
  using Type = const aclScalar*;
};
template <>
struct CType<OptionalScalar> {
  using Type = const aclScalar*;
};
template <>
struct CType<ScalarType> {
  using Type = aclDataType;
};

template <typename Parameter>
Parameter Accepted(Executor& executor, typename CType<Parameter>::Type argument) {
  Parameter parameter;
  executor.Accept(parameter, argument);
  return parameter;
}

// Shared by all calls with one signature, which keeps the build short.
template <typename... Parameters>
int PlanCall(const char* call, Launch (*body)(Parameters...), uint64_t* workspace_bytes,
             Executor** result, typename CType<Parameters>::Type... arguments) {
  return PhaseOne(call, workspace_bytes, result, [&](Executor& executor) {
    // Braces evaluate left to right, which is the order of the contract's operands.
    const std::tuple<Parameters...> parameters{Accepted<Parameters>(executor, arguments)...};
    executor.Plan([&] { return std::apply(body, parameters); });
  });
}

template <const char* kCall, auto kBody>
struct Exported;

template <const char* kCall, typename... Parameters, Launch (*kBody)(Parameters...)>
struct Exported<kCall, kBody> {
  static int GetWorkspaceSize(typename CType<Parameters>::Type... arguments,
                              uint64_t* workspace_bytes, Executor** result) {
    return PlanCall(kCall, kBody, workspace_bytes, result, arguments...);
  }
};

}  // namespace emulator

// A macro cannot spell the C signature of phase one, so its symbol is an ifunc that resolves to
// the template instance which has that signature.
#define ACLNN(call, ...)                                                                        \
  static constexpr char call##Name[] = #call;                                                   \
  static Launch call##Body(__VA_ARGS__);                                                        \
  extern "C" {                                                                                  \
  static void* call##Resolver() {                                                               \
    return reinterpret_cast<void*>(&Exported<call##Name, call##Body>::GetWorkspaceSize);        \
  }                                                                                             \
  void call##GetWorkspaceSize() __attribute__((ifunc(#call "Resolver")));                       \
  int call(void* workspace, uint64_t workspace_bytes, Executor* executor, const void* stream) { \
    return PhaseTwo(#call, workspace, workspace_bytes, executor, stream);                       \
  }                                                                                             \
  }                                                                                             \
  static Launch call##Body(__VA_ARGS__)
