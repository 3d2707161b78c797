// The two ways to model an aclnn call. Each gives the call's name, the source of its contract and
// the parameters of its C function, and defines both phases.
//
// A row runs an ATen operator, whose arguments it finds by the parameters' names:
//
//   ROW(aclnnNeg, "ops-math/math/neg", "neg", In<kFloats> self, Out<kSame> out)
//
// A body is phase one, after the contract's checks, and returns phase two:
//
//   ACLNN(aclnnNeg, "ops-math/math/neg", In<kFloats> self, Out<kSame> out) {
//     RequireShape(out, self.sizes());
//     return [=] { Store(out, self.neg()); };
//   }
#pragma once

#include <functional>
#include <utility>

#include "aclnn/parameters.h"
#include "runtime/runtime.h"

namespace emulator {

using Launch = std::function<void()>;
using Arguments = std::vector<Argument>;

struct Call {
  using Planner = Launch (*)(const Call&, const Arguments&);

  // `declaration` is the text of the parameters, for their names.
  Call(const char* name, Source source, const char* declaration,
       std::initializer_list<Parameter> parameters, Planner plan, const char* aten_operator);

  const char* name;
  Source source;
  std::vector<Parameter> parameters;
  std::vector<std::string> names;  // empty for a parameter without one
  Planner plan;
  const char* aten_operator;
};

class Executor;

int PhaseOne(const Call& call, std::initializer_list<RawArgument> arguments,
             uint64_t* workspace_bytes, Executor** result);
int PhaseTwo(const Call& call, void* workspace, uint64_t workspace_bytes, Executor* executor,
             const void* stream);

// row.cpp
Launch PlanRow(const Call& call, const Arguments& arguments);

template <typename Function>
struct Signature;

template <typename... Types>
struct Signature<Launch(Types...)> {
  // Never destroyed: torch_npu's threads outlive static destructors.
  static const Call* Describe(const char* name, Source source, const char* declaration,
                              Call::Planner plan, const char* aten_operator) {
    static constexpr std::initializer_list<Parameter> kParameters{Passing<Types>::kParameter...};
    return new Call(name, source, declaration, kParameters, plan, aten_operator);
  }

  template <const Call** kCall>
  static int GetWorkspaceSize(typename Passing<Types>::C... arguments, uint64_t* workspace_bytes,
                              Executor** result) {
    return PhaseOne(**kCall, {RawArgument(arguments)...}, workspace_bytes, result);
  }

  template <Launch (*kBody)(Types...)>
  static Launch PlanBody(const Call&, const Arguments& arguments) {
    return [&]<size_t... kPlaces>(std::index_sequence<kPlaces...>) {
      return kBody(Passing<Types>::Take(arguments[kPlaces])...);
    }(std::index_sequence_for<Types...>());
  }
};

}  // namespace emulator

// A macro cannot write the C signature of phase one, so its symbol is an ifunc that resolves to the
// template instance with that signature. A call from a later CANN than the emulated one resolves to
// null, so that torch_npu takes the same route as with the real release.
#define EXPORT_CALL(call, source, plan, aten_operator, ...)                                     \
  using call##Signature = Signature<Launch(__VA_ARGS__)>;                                       \
  static const Call* call##Call =                                                               \
      call##Signature::Describe(#call, source, #__VA_ARGS__, plan, aten_operator);              \
  extern "C" {                                                                                  \
  static void* call##Resolver() {                                                               \
    if (!IsInThisRelease(source)) return nullptr;                                               \
    return reinterpret_cast<void*>(&call##Signature::GetWorkspaceSize<&call##Call>);            \
  }                                                                                             \
  void call##GetWorkspaceSize() __attribute__((ifunc(#call "Resolver")));                       \
  int call(void* workspace, uint64_t workspace_bytes, Executor* executor, const void* stream) { \
    return PhaseTwo(*call##Call, workspace, workspace_bytes, executor, stream);                 \
  }                                                                                             \
  }

#define ROW(call, source, aten_operator, ...) \
  EXPORT_CALL(call, source, PlanRow, aten_operator, __VA_ARGS__)

#define ACLNN(call, source, ...)                                                         \
  static Launch call##Body(__VA_ARGS__);                                                 \
  EXPORT_CALL(call, source, call##Signature::PlanBody<call##Body>, nullptr, __VA_ARGS__) \
  static Launch call##Body(__VA_ARGS__)
