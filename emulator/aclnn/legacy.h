// How to model an operator of the legacy route, which goes through CANN's operator compiler. Such
// an operator has one phase, and returns its results in the order of its outputs:
//
//   LEGACY(Neg, kFloats) { return {-call.Input(0)}; }
//
// The second argument is the dtypes that its first input may have.
#pragma once

#include "aclnn/shapes.h"
#include "runtime/aclop.h"

namespace emulator {

struct LegacyCall {
  Tensors inputs;  // in no private format, and undefined where one was left out
  const aclopAttr* attributes;

  const Tensor& Input(size_t place) const {
    Require(place < inputs.size() && inputs[place].defined(), kNullArgument, "input ", place,
            " is missing");
    return inputs[place];
  }

  Tensor OptionalInput(size_t place) const {
    return place < inputs.size() ? inputs[place] : Tensor();
  }

  Ints IntsInput(size_t place) const;

  template <typename Value>
  const Value& Attribute(const char* name) const {
    RequireArgument(attributes && attributes->values.contains(name) &&
                        std::holds_alternative<Value>(attributes->values.at(name)),
                    "the attribute ", name, " is missing or has another type");
    return std::get<Value>(attributes->values.at(name));
  }
};

struct LegacyOperator {
  Allowed dtypes;
  Tensors (*run)(const LegacyCall&);
};

// The keys are the operators' names in the trace, such as aclopDynamicRNN.
std::map<std::string, LegacyOperator>& LegacyOperators();

}  // namespace emulator

#define LEGACY(type, dtypes)                                                         \
  static Tensors aclop##type(const LegacyCall&);                                     \
  [[maybe_unused]] static const auto aclop##type##Entry =                            \
      LegacyOperators().emplace("aclop" #type, LegacyOperator{dtypes, aclop##type}); \
  static Tensors aclop##type(const LegacyCall& call)
