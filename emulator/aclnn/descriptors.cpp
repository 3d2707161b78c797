// Creating and destroying descriptors, as declared in acl_meta.h of hicann/opbase.
#include "aclnn/descriptors.h"

#include <c10/util/accumulate.h>

#include <algorithm>
#include <cstring>

#include "runtime/runtime.h"

namespace emulator {
namespace {

// A failure gives a null handle, as it does in CANN.
template <typename Make>
auto Create(const char* call, Make make) {
  using Descriptor = decltype(make());
  Descriptor* handle = nullptr;
  Entry(call, [&] { OpenHandle(handle = new Descriptor(make()), Descriptor::kKind); });
  return handle;
}

template <typename Descriptor>
int Destroy(const char* call, const Descriptor* handle) {
  if (handle == nullptr) return kOk;
  return Entry(call, [&] {
    CloseHandle(handle, Descriptor::kKind);
    if constexpr (std::is_same_v<Descriptor, aclTensorList>) {
      for (const aclTensor* owned : handle->tensors) Destroy(call, owned);
    } else if constexpr (std::is_same_v<Descriptor, aclScalarList>) {
      for (const aclScalar* owned : handle->scalars) Destroy(call, owned);
    }
    delete handle;
  });
}

at::Scalar ReadScalar(const void* value, aclDataType dtype) {
  switch (ToScalarType(dtype)) {
#define READ(type, name)     \
  case at::ScalarType::name: \
    return *static_cast<const type*>(value);
    AT_FORALL_SCALAR_TYPES_WITH_COMPLEX(READ)
#undef READ
    default:
      throw Refusal(kNotModelled, Text("a scalar of dtype ", dtype, " is not modelled"));
  }
}

}  // namespace

at::ScalarType ToScalarType(aclDataType dtype) {
  switch (dtype) {
    case ACL_BOOL:
      return at::kBool;
    case ACL_UINT8:
      return at::kByte;
    case ACL_UINT16:
      return at::kUInt16;
    case ACL_UINT32:
      return at::kUInt32;
    case ACL_UINT64:
      return at::kUInt64;
    case ACL_INT8:
      return at::kChar;
    case ACL_INT16:
      return at::kShort;
    case ACL_INT32:
      return at::kInt;
    case ACL_INT64:
      return at::kLong;
    case ACL_FLOAT16:
      return at::kHalf;
    case ACL_BF16:
      return at::kBFloat16;
    case ACL_FLOAT:
      return at::kFloat;
    case ACL_DOUBLE:
      return at::kDouble;
    case ACL_COMPLEX32:
      return at::kComplexHalf;
    case ACL_COMPLEX64:
      return at::kComplexFloat;
    case ACL_COMPLEX128:
      return at::kComplexDouble;
    default:
      throw Refusal(kNotModelled, Text("aclDataType ", dtype, " is not modelled"));
  }
}

extern "C" {

aclTensor* aclCreateTensor(const int64_t* shape, uint64_t rank, aclDataType dtype,
                           const int64_t* strides, int64_t offset, aclFormat format,
                           const int64_t* storage_shape, uint64_t storage_rank, void* storage) {
  return Create(__func__, [&] {
    Require(rank == 0 || (shape && strides), kNullArgument, "the shape or the strides are null");
    return aclTensor{{shape, shape + rank},
                     {strides, strides + rank},
                     offset,
                     dtype,
                     format,
                     c10::multiply_integers(storage_shape, storage_shape + storage_rank),
                     static_cast<char*>(storage)};
  });
}

aclTensorList* aclCreateTensorList(const aclTensor* const* tensors, uint64_t size) {
  return Create(__func__, [&] { return aclTensorList{{tensors, tensors + size}}; });
}

aclScalar* aclCreateScalar(void* value, aclDataType dtype) {
  return Create(__func__, [&] { return aclScalar{ReadScalar(value, dtype)}; });
}

aclIntArray* aclCreateIntArray(const int64_t* values, uint64_t size) {
  return Create(__func__, [&] { return aclIntArray{{values, values + size}}; });
}

aclBoolArray* aclCreateBoolArray(const bool* values, uint64_t size) {
  return Create(__func__, [&] { return aclBoolArray{std::vector<bool>(values, values + size)}; });
}

aclFloatArray* aclCreateFloatArray(const float* values, uint64_t size) {
  return Create(__func__, [&] { return aclFloatArray{{values, values + size}}; });
}

aclScalarList* aclCreateScalarList(const aclScalar* const* scalars, uint64_t size) {
  return Create(__func__, [&] { return aclScalarList{{scalars, scalars + size}}; });
}

int aclDestroyFloatArray(const aclFloatArray* handle) { return Destroy(__func__, handle); }
int aclDestroyScalarList(const aclScalarList* handle) { return Destroy(__func__, handle); }
int aclDestroyTensor(const aclTensor* handle) { return Destroy(__func__, handle); }
int aclDestroyTensorList(const aclTensorList* handle) { return Destroy(__func__, handle); }
int aclDestroyScalar(const aclScalar* handle) { return Destroy(__func__, handle); }
int aclDestroyIntArray(const aclIntArray* handle) { return Destroy(__func__, handle); }
int aclDestroyBoolArray(const aclBoolArray* handle) { return Destroy(__func__, handle); }

// The caller frees the array with delete[].
int aclGetViewShape(const aclTensor* tensor, int64_t** shape, uint64_t* rank) {
  return Entry(__func__, [&] {
    HandleSerial(tensor, aclTensor::kKind);
    *rank = tensor->shape.size();
    *shape = new int64_t[*rank];
    std::ranges::copy(tensor->shape, *shape);
  });
}

}  // extern "C"
}  // namespace emulator
