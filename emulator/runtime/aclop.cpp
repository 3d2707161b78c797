// Describing the tensors and attributes of a legacy operator. aclnn/legacy.cpp runs it.
#include "runtime/aclop.h"

#include "runtime/runtime.h"

namespace emulator {
namespace {

template <typename Value>
aclError Set(aclopAttr* attributes, const char* name, Value value) {
  attributes->values[name] = value;
  return kOk;
}

}  // namespace

extern "C" {

aclTensorDesc* aclCreateTensorDesc(aclDataType dtype, int rank, const int64_t* dims,
                                   aclFormat format) {
  return new aclTensorDesc{dtype, {dims, dims + rank}, format, {dims, dims + rank}};
}

aclError aclSetTensorFormat(aclTensorDesc* tensor, aclFormat format) {
  tensor->storage_format = format;
  return kOk;
}

aclError aclSetTensorShape(aclTensorDesc* tensor, int rank, const int64_t* dims) {
  tensor->storage_shape.assign(dims, dims + rank);
  return kOk;
}

aclDataType aclGetTensorDescType(const aclTensorDesc* tensor) { return tensor->dtype; }
aclFormat aclGetTensorDescFormat(const aclTensorDesc* tensor) { return tensor->storage_format; }
size_t aclGetTensorDescNumDims(const aclTensorDesc* tensor) { return tensor->shape.size(); }

aclError aclGetTensorDescDimV2(const aclTensorDesc* tensor, size_t dim, int64_t* size) {
  return Entry(__func__, [&] { *size = tensor->shape.at(dim); });
}

aclDataBuffer* aclCreateDataBuffer(void* data, size_t bytes) {
  return new aclDataBuffer{static_cast<char*>(data), bytes};
}

aclError aclDestroyDataBuffer(const aclDataBuffer* buffer) {
  delete buffer;
  return kOk;
}

void aclDestroyTensorDesc(const aclTensorDesc* tensor) { delete tensor; }
void aclSetTensorDescName(aclTensorDesc*, const char*) {}

aclError aclSetTensorPlaceMent(aclTensorDesc* tensor, aclMemType place) {
  tensor->is_on_host = place != ACL_MEMTYPE_DEVICE;
  return kOk;
}

aclopAttr* aclopCreateAttr() { return new aclopAttr; }
void aclopDestroyAttr(const aclopAttr* attributes) { delete attributes; }

aclError aclopSetAttrBool(aclopAttr* attributes, const char* name, uint8_t value) {
  return Set(attributes, name, value != 0);
}

aclError aclopSetAttrInt(aclopAttr* attributes, const char* name, int64_t value) {
  return Set(attributes, name, value);
}

aclError aclopSetAttrFloat(aclopAttr* attributes, const char* name, float value) {
  return Set(attributes, name, value);
}

aclError aclopSetAttrString(aclopAttr* attributes, const char* name, const char* value) {
  return Set(attributes, name, std::string(value));
}

aclError aclopSetAttrListInt(aclopAttr* attributes, const char* name, int count,
                             const int64_t* values) {
  return Set(attributes, name, std::vector<int64_t>(values, values + count));
}

// No modelled operator has attributes of these types. They are ignored, so that the error comes
// from the call that names the operator.
aclError aclopSetAttrDataType(aclopAttr*, const char*, aclDataType) { return kOk; }
aclError aclopSetAttrListBool(aclopAttr*, const char*, int, const uint8_t*) { return kOk; }
aclError aclopSetAttrListFloat(aclopAttr*, const char*, int, const float*) { return kOk; }
aclError aclopSetAttrListListInt(aclopAttr*, const char*, int, const int*, const int64_t* const*) {
  return kOk;
}

}  // extern "C"
}  // namespace emulator
