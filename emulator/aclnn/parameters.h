// The types of a call's parameters. Each stands for a C type. Tensor types also hold a contract.
#pragma once

#include <ATen/core/ivalue.h>

#include <optional>
#include <string>

#include "aclnn/contract.h"

namespace emulator {

// Tensors are CPU views of device memory, and undefined where an optional one was left out.
using at::Tensor;
using Tensors = std::vector<Tensor>;
struct Output : Tensor {
  aclTensor* descriptor = nullptr;
};

template <Allowed>
struct In : Tensor {};
template <Allowed>
struct Out : Output {};
template <Allowed>
struct InOut : Output {};
template <Allowed>
struct InList : Tensors {};
template <Allowed>
struct OutList : Tensors {};
template <Allowed>
struct InOutList : Tensors {};

// A null array counts as empty. Numbers and bools are passed unchanged.
using Ints = std::vector<int64_t>;
using Bools = std::vector<bool>;
using Floats = std::vector<double>;
using at::Scalar;
using OptionalScalar = std::optional<Scalar>;
using Scalars = std::vector<Scalar>;
using at::ScalarType;
using String = std::string;

struct Parameter {
  enum Kind {
    kTensor,
    kTensors,
    kInts,
    kBools,
    kFloats,
    kScalar,
    kOptionalScalar,
    kScalars,
    kDtype,
    kString,
    kNumber,
  };

  Kind kind;
  bool is_read = true;
  bool is_written = false;
  Allowed allowed = {};
};

// An argument as the caller passed it.
struct RawArgument {
  RawArgument(const void* pointer) : pointer(pointer) {}
  RawArgument(bool flag) : number(flag) {}
  RawArgument(std::floating_point auto value) : number(static_cast<double>(value)) {}
  RawArgument(std::integral auto value) : number(static_cast<int64_t>(value)) {}
  RawArgument(aclDataType dtype) : number(static_cast<int64_t>(dtype)) {}

  const void* pointer = nullptr;
  c10::IValue number;
};

// An argument that has met its contract.
struct Argument {
  c10::IValue value;
  aclTensor* descriptor = nullptr;
};

// How each type of parameter is passed in C, and taken from its argument.
template <typename Number>
struct Passing {
  using C = Number;
  static constexpr Parameter kParameter{Parameter::kNumber};
  static Number Take(const Argument& argument) {
    const Scalar number = argument.value.toScalar();
    return std::is_floating_point_v<Number> ? Number(number.toDouble()) : Number(number.toLong());
  }
};

template <typename Value, typename CType, Parameter::Kind kKind>
struct PassingValue {
  using C = CType;
  static constexpr Parameter kParameter{kKind};
  static Value Take(const Argument& argument) { return argument.value.to<Value>(); }
};

template <>
struct Passing<Ints> : PassingValue<Ints, const aclIntArray*, Parameter::kInts> {};
template <>
struct Passing<Bools> : PassingValue<Bools, const aclBoolArray*, Parameter::kBools> {};
template <>
struct Passing<Floats> : PassingValue<Floats, const aclFloatArray*, Parameter::kFloats> {};
template <>
struct Passing<Scalar> : PassingValue<Scalar, const aclScalar*, Parameter::kScalar> {};
template <>
struct Passing<OptionalScalar>
    : PassingValue<OptionalScalar, const aclScalar*, Parameter::kOptionalScalar> {};
template <>
struct Passing<Scalars> : PassingValue<Scalars, const aclScalarList*, Parameter::kScalars> {};
template <>
struct Passing<ScalarType> : PassingValue<ScalarType, aclDataType, Parameter::kDtype> {};
template <>
struct Passing<String> : PassingValue<String, const char*, Parameter::kString> {};

template <template <Allowed> typename Role, Allowed kAllowed>
struct Passing<Role<kAllowed>> {
  using Type = Role<kAllowed>;
  static constexpr bool kIsList = std::is_base_of_v<Tensors, Type>;
  template <template <Allowed> typename... Roles>
  static constexpr bool kIs = (std::is_same_v<Type, Roles<kAllowed>> || ...);

  using C = std::conditional_t<kIsList, const aclTensorList*, const aclTensor*>;
  static constexpr Parameter kParameter{kIsList ? Parameter::kTensors : Parameter::kTensor,
                                        !kIs<Out, OutList>, !kIs<In, InList>, kAllowed};
  static Type Take(const Argument& argument) {
    if constexpr (kIsList) {
      return {argument.value.toTensorVector()};
    } else if constexpr (kIs<In>) {
      return {argument.value.toTensor()};
    } else {
      return {{argument.value.toTensor(), argument.descriptor}};
    }
  }
};

}  // namespace emulator
