// Runs a ROW: passes its arguments to an ATen operator by name, and stores the results in order.
#include <ATen/core/dispatch/Dispatcher.h>

#include <algorithm>

#include "aclnn/shapes.h"

namespace emulator {
namespace {

c10::OperatorHandle FindOperator(const std::string& name) {
  const size_t dot = name.find('.');
  const std::string overload = dot == std::string::npos ? "" : name.substr(dot + 1);
  const auto found =
      c10::Dispatcher::singleton().findSchema({"aten::" + name.substr(0, dot), overload});
  Require(found.has_value(), kInternalError, "its row names ", name, ", which ATen does not have");
  return *found;
}

// For each of the operator's arguments, the parameter that gives it, if any.
std::vector<std::optional<size_t>> Pair(const Call& call, const c10::FunctionSchema& schema) {
  std::vector<std::optional<size_t>> places(schema.arguments().size());
  for (size_t place = 0; place < call.names.size(); ++place) {
    if (!call.parameters[place].is_read || call.names[place].empty()) continue;
    const auto index = schema.argumentIndexWithName(call.names[place]);
    Require(index.has_value(), kInternalError, "its row has ", call.names[place], ", unlike ",
            schema);
    places[*index] = place;
  }
  for (size_t index = 0; index < places.size(); ++index) {
    const c10::Argument& wanted = schema.arguments()[index];
    Require(places[index] || wanted.default_value() || wanted.type()->cast<c10::OptionalType>(),
            kInternalError, "its row lacks ", wanted.name(), " of ", schema);
  }
  return places;
}

// ATen's pointwise operators already compute in float32, and round scalars as CANN does.
c10::IValue ForAten(const c10::IValue& value, const Allowed& allowed, c10::TypePtr type,
                    bool is_pointwise) {
  if (const auto optional = type->cast<c10::OptionalType>()) {
    const bool is_absent = value.isNone() || (value.isTensor() && !value.toTensor().defined()) ||
                           (value.isList() && value.toListRef().empty());
    if (is_absent) return {};
    type = optional->getElementType();
  }
  const auto converted = [&](const Tensor& tensor) {
    if (allowed.converted != ScalarType::Undefined) return tensor.to(allowed.converted);
    return is_pointwise ? tensor : Widened(tensor);
  };
  if (value.isTensor()) return converted(value.toTensor());
  if (value.isTensorList()) {
    Tensors tensors = value.toTensorVector();
    std::ranges::transform(tensors, tensors.begin(), converted);
    return tensors;
  }
  if (type->kind() == c10::TypeKind::FloatType) return value.toScalar().toDouble();
  if (type->kind() == c10::TypeKind::BoolType) return value.toScalar().toBool();
  if (type->kind() == c10::TypeKind::IntType) return value.toScalar().toLong();
  return value;
}

void StoreResult(const c10::IValue& out, const c10::IValue& result, bool is_pointwise) {
  if (out.isTensorList()) {
    const Tensors outs = out.toTensorVector(), results = result.toTensorVector();
    RequireArgument(outs.size() == results.size(), "a list has ", outs.size(), " tensors where ",
                    results.size(), " are needed");
    for (size_t i = 0; i < outs.size(); ++i) Store(outs[i], results[i]);
  } else if (out.toTensor().defined() && result.toTensor().defined()) {
    const ScalarType from = result.toTensor().scalar_type(), to = out.toTensor().scalar_type();
    RequireArgument(!is_pointwise || c10::canCast(from, to), "a result of dtype ", from,
                    " cannot be cast to ", to);
    Store(out.toTensor(), result.toTensor());
  }
}

}  // namespace

Launch PlanRow(const Call& call, const Arguments& arguments) {
  const c10::OperatorHandle aten = FindOperator(call.aten_operator);
  const auto places = Pair(call, aten.schema());
  const bool is_pointwise = aten.hasTag(at::Tag::pointwise);
  Tensors inputs;
  std::vector<c10::IValue> outs;
  for (size_t place = 0; place < arguments.size(); ++place) {
    const c10::IValue& value = arguments[place].value;
    const bool is_tensor = value.isTensor() && value.toTensor().defined();
    if (call.parameters[place].is_read && is_tensor) inputs.push_back(value.toTensor());
    if (call.parameters[place].is_written) outs.push_back(value);
  }
  Require(outs.size() <= aten.schema().returns().size(), kInternalError,
          "its row has more outputs than ", aten.schema());
  if (is_pointwise) RequireShape(outs.at(0).toTensor(), BroadcastShape(inputs));

  return [=, &call] {
    torch::jit::Stack stack;
    for (size_t index = 0; index < places.size(); ++index) {
      const c10::Argument& wanted = aten.schema().arguments()[index];
      if (const auto place = places[index]) {
        stack.push_back(ForAten(arguments[*place].value, call.parameters[*place].allowed,
                                wanted.type(), is_pointwise));
      } else {
        stack.push_back(wanted.default_value().value_or(c10::IValue()));
      }
    }
    aten.callBoxed(stack);
    for (size_t i = 0; i < outs.size(); ++i) StoreResult(outs[i], stack[i], is_pointwise);
  };
}

}  // namespace emulator
