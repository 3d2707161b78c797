#include "bindings/arguments.h"

#include <algorithm>
#include <string>

#include "core/runtime.h"

namespace ascend_ops {
namespace {

using torch::headeronly::ScalarType;

struct KnownDtype {
  ScalarType type;
  Dtype dtype;
  const char* name;
};

constexpr KnownDtype kDtypes[] = {
    {ScalarType::Float, Dtype::kFloat32, "float32"},
    {ScalarType::Double, Dtype::kFloat64, "float64"},
    {ScalarType::Half, Dtype::kFloat16, "float16"},
    {ScalarType::BFloat16, Dtype::kBFloat16, "bfloat16"},
    {ScalarType::Bool, Dtype::kBool, "bool"},
    {ScalarType::Int, Dtype::kInt32, "int32"},
    {ScalarType::Long, Dtype::kInt64, "int64"},
    {ScalarType::ComplexHalf, Dtype::kComplex32, "complex32"},
    {ScalarType::ComplexFloat, Dtype::kComplex64, "complex64"},
    {ScalarType::ComplexDouble, Dtype::kComplex128, "complex128"},
};

std::string text_of(std::span<const int64_t> sizes) {
  std::string text;
  for (int64_t size : sizes)
    text += (text.empty() ? "" : ", ") + (size == kAnySize ? "*" : std::to_string(size));
  return "[" + text + "]";
}

}  // namespace

Argument::Argument(const char* op, const char* name, const Tensor& tensor)
    : Argument(op, name, tensor, false) {}

Argument Argument::output(const char* op, const char* name, const Tensor& tensor) {
  return Argument(op, name, tensor, true);
}

Argument::Argument(const char* op, const char* name, const Tensor& tensor, bool written)
    : op_(op), name_(name), tensor_(tensor) {
  require(tensor.defined() && tensor.is_cpu(), "be a CPU tensor");
  const auto sizes = tensor.sizes(), strides = tensor.strides();
  array_.sizes = {sizes.data(), sizes.size()};
  array_.strides = {strides.data(), strides.size()};
  const auto known = std::ranges::find(kDtypes, tensor.scalar_type(), &KnownDtype::type);
  require(known != std::end(kDtypes), "have a dtype that the kernels know");
  array_.dtype = known->dtype;
  if (tensor.numel() == 0) return;

  // A storage can be shrunk under its tensor, as sharded training does to free it.
  int64_t last = tensor.storage_offset(), stored = 0;
  for (size_t dim = 0; dim < sizes.size(); ++dim) last += (sizes[dim] - 1) * strides[dim];
  TORCH_ERROR_CODE_CHECK(aoti_torch_get_storage_size(tensor.get(), &stored));
  const int64_t item = tensor.element_size();
  require(last < stored / item, "lie within its storage");
  array_.data = written ? tensor.mutable_data_ptr() : const_cast<void*>(tensor.const_data_ptr());
  require(array_.data != nullptr, "have data");
  if (written) prefer_huge_pages(array_.data, (last + 1 - tensor.storage_offset()) * item);
}

const Argument& Argument::require(bool holds, const char* requirement) const {
  if (holds) return *this;
  throw std::invalid_argument(std::string(op_) + ": " + name_ + " must " + requirement +
                              ", got shape " + text_of(array_.sizes) + " and strides " +
                              text_of(array_.strides));
}

const Argument& Argument::floating() const {
  return dtype({Dtype::kFloat16, Dtype::kBFloat16, Dtype::kFloat32, Dtype::kFloat64});
}

const Argument& Argument::dtype(std::initializer_list<Dtype> allowed) const {
  if (std::ranges::find(allowed, array_.dtype) != allowed.end()) return *this;
  const auto name_of = [](Dtype dtype) {
    return std::ranges::find(kDtypes, dtype, &KnownDtype::dtype)->name;
  };
  std::string names;
  for (Dtype dtype : allowed) names += (names.empty() ? "" : " or ") + std::string(name_of(dtype));
  throw std::invalid_argument(std::string(op_) + ": " + name_ + " must be " + names + ", got " +
                              name_of(array_.dtype));
}

const Argument& Argument::shape(std::span<const int64_t> expected) const {
  const auto fits = [](int64_t want, int64_t size) { return want == kAnySize || want == size; };
  if (std::ranges::equal(expected, array_.sizes, fits)) return *this;
  return require(false, ("have shape " + text_of(expected)).c_str());
}

const Argument& Argument::shape(std::initializer_list<int64_t> expected) const {
  return shape(std::span(expected.begin(), expected.size()));
}

const Argument& Argument::flat_planes() const {
  const auto sizes = array_.sizes, strides = array_.strides;
  const bool flat =
      array_.numel() == 0 || sizes[2] == 1 || sizes[3] == 1 || strides[2] == sizes[3] * strides[3];
  return require(flat, "have evenly spaced rows and columns");
}

const Argument& Argument::contiguous() const {
  return require(tensor_.is_contiguous(), "be contiguous");
}

}  // namespace ascend_ops
