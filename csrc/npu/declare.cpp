// torch.ops.ascend_ops_npu.declare, which makes an operator of any aclnn call.
//
// ops/library/aclnn.py has checked each argument against its kind. This file checks the properties
// of tensors that would be slower to read from Python.
#include <c10/core/DeviceGuard.h>
#include <c10/util/SmallVector.h>
#include <torch/library.h>

#include <algorithm>
#include <map>
#include <mutex>

#include "launch.h"
#include "torch_npu.h"

namespace ascend_ops::npu {
namespace {

struct Passing {
  const c10::IValue& value;
  aclFormat format;
  Launch& launch;
  CArguments& arguments;
};

template <typename Element>
c10::SmallVector<Element, 8> Elements(const c10::IValue& list) {
  c10::SmallVector<Element, 8> elements;
  for (const c10::IValue& element : list.toListRef()) elements.push_back(element.to<Element>());
  return elements;
}

using Pass = void (*)(Passing);

// How each kind of argument is passed to C. The keys are those of ops/library/aclnn_kinds.py.
const std::map<std::string, Pass> kPasses = {
    {"Tensor",
     [](Passing p) { p.arguments.AddPointer(p.launch.Tensor(p.value.toTensor(), p.format)); }},
    {"Tensor[]",
     [](Passing p) {
       p.arguments.AddPointer(p.launch.TensorList(Elements<at::Tensor>(p.value), p.format));
     }},
    {"Scalar", [](Passing p) { p.arguments.AddPointer(p.launch.Scalar(p.value.toScalar())); }},
    {"Scalar[]",
     [](Passing p) { p.arguments.AddPointer(p.launch.ScalarList(Elements<at::Scalar>(p.value))); }},
    {"int[]",
     [](Passing p) { p.arguments.AddPointer(p.launch.IntArray(Elements<int64_t>(p.value))); }},
    {"float[]",
     [](Passing p) { p.arguments.AddPointer(p.launch.FloatArray(Elements<float>(p.value))); }},
    {"bool[]",
     [](Passing p) { p.arguments.AddPointer(p.launch.BoolArray(Elements<bool>(p.value))); }},
    {"str", [](Passing p) { p.arguments.AddPointer(p.launch.String(p.value.toStringRef())); }},
    {"dtype", [](Passing p) { p.arguments.AddInteger(ConvertType(p.value.toScalarType())); }},
    {"bool", [](Passing p) { p.arguments.AddInteger(p.value.toBool()); }},
    {"integer", [](Passing p) { p.arguments.AddInteger(p.value.toInt()); }},
    {"float", [](Passing p) { p.arguments.AddFloat(p.value.toDouble()); }},
    {"double", [](Passing p) { p.arguments.AddDouble(p.value.toDouble()); }},
};

struct Parameter {
  std::string name;
  Pass pass;
  aclFormat format;
};

bool HasPrivateFormat(const at::Tensor& tensor) {
  const int64_t format = at_npu::native::get_npu_format(tensor);
  return format != ACL_FORMAT_ND && format != ACL_FORMAT_NCHW && format != ACL_FORMAT_NHWC &&
         format != ACL_FORMAT_NCDHW;
}

class Call : public c10::OperatorKernel {
 public:
  Call(const std::string& name, std::vector<Parameter> parameters)
      : name_(name),
        parameters_(std::move(parameters)),
        phase_one_(FindFunction(name + "GetWorkspaceSize")),
        phase_two_(FindFunction(name)) {}

  void operator()(const c10::OperatorHandle&, c10::DispatchKeySet, torch::jit::Stack* stack) {
    const at::ArrayRef<c10::IValue> values = torch::jit::last(*stack, parameters_.size());
    const c10::Device device = CheckTensors(values);
    const c10::DeviceGuard on_its_device(device);
    auto launch = std::make_shared<Launch>(name_);
    CArguments arguments;
    for (size_t i = 0; i < values.size(); ++i) {
      if (values[i].isNone()) {
        arguments.AddPointer(nullptr);
      } else {
        parameters_[i].pass({values[i], parameters_[i].format, *launch, arguments});
      }
    }
    launch->Plan(phase_one_, arguments);
    Launch::Enqueue(std::move(launch), phase_two_, device);
    torch::jit::drop(*stack, values.size());
  }

 private:
  // Checks all the tensors, and returns their common device.
  c10::Device CheckTensors(at::ArrayRef<c10::IValue> values) const {
    std::optional<c10::Device> device;
    for (size_t i = 0; i < values.size(); ++i) {
      const auto check = [&](const c10::IValue& value) {
        if (!device) device = value.toTensor().device();
        CheckTensor(value.toTensor(), parameters_[i].name, *device);
      };
      if (values[i].isTensor()) check(values[i]);
      if (values[i].isTensorList()) std::ranges::for_each(values[i].toListRef(), check);
    }
    TORCH_CHECK_VALUE(device, name_, ": needs a tensor, to know its device");
    return *device;
  }

  void CheckTensor(const at::Tensor& tensor, const std::string& name, c10::Device device) const {
    TORCH_CHECK_VALUE(tensor.is_privateuseone(), name_, ": tensors must be on one NPU, got ", name,
                      " on ", tensor.device());
    TORCH_CHECK_VALUE(tensor.device() == device, name_, ": tensors must be on one NPU, got ", name,
                      " on ", tensor.device(), " after one on ", device);
    TORCH_CHECK_VALUE(tensor.has_storage() && tensor.storage().device() == device, name_, ": ",
                      name, " has no memory of its own; make this call inside an operator's route");
    TORCH_CHECK_VALUE(!tensor.is_conj() && !tensor.is_neg(), name_, ": ", name,
                      " is a lazy view; call resolve_conj() and resolve_neg() on it");
    // Sizes and strides do not describe the storage of a tensor in a private format.
    TORCH_CHECK_VALUE(!HasPrivateFormat(tensor), name_,
                      ": tensors must not have a private format, as ", name, " has");
    try {
      ConvertType(tensor.scalar_type());
    } catch (const c10::Error&) {
      TORCH_CHECK_TYPE(false, name_, ": ", name, " is ", tensor.scalar_type(),
                       ", which CANN lacks");
    }
  }

  const std::string name_;
  const std::vector<Parameter> parameters_;
  void* const phase_one_;
  void* const phase_two_;
};

// `schema` is the operator's list of arguments. Returns the operator's name in
// torch.ops.ascend_ops_npu.
std::string Declare(std::string name, std::string schema, std::vector<std::string> names,
                    std::vector<std::string> kinds, std::vector<int64_t> formats) {
  std::vector<Parameter> parameters;
  for (size_t i = 0; i < names.size(); ++i) {
    parameters.push_back({names[i], kPasses.at(kinds.at(i)), aclFormat(formats.at(i))});
  }
  auto call = std::make_unique<Call>(name, std::move(parameters));

  static std::mutex mutex;
  static int count = 0;
  static torch::Library& library = *new torch::Library(torch::Library::FRAGMENT, "ascend_ops_npu",
                                                       std::nullopt, __FILE__, __LINE__);
  const std::lock_guard lock(mutex);
  const std::string op = name + "_" + std::to_string(count++);
  library.def(
      torch::schema((op + "(" + schema + ") -> ()").c_str(), c10::AliasAnalysisKind::CONSERVATIVE),
      torch::CppFunction::makeFromBoxedFunctor(std::move(call)));
  // The fallbacks of these keys would pass the kernel a copy, and its writes would be lost.
  for (const auto key : {c10::DispatchKey::Conjugate, c10::DispatchKey::Negative}) {
    library.impl(op.c_str(), torch::dispatch(key, torch::CppFunction::makeFallthrough()));
  }
  return op;
}

}  // namespace

TORCH_LIBRARY(ascend_ops_npu, m) { m.def("declare", Declare); }

}  // namespace ascend_ops::npu
