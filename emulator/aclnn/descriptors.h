// The objects behind aclnn's opaque handles.
#pragma once

#include <ATen/core/Tensor.h>
#include <acl/acl_base.h>

#include <vector>

struct aclTensor {
  static constexpr char kKind[] = "aclTensor";
  std::vector<int64_t> shape;
  std::vector<int64_t> strides;
  int64_t offset;
  aclDataType dtype;
  aclFormat format;
  int64_t storage_elements;
  char* storage;
};

struct aclTensorList {
  static constexpr char kKind[] = "aclTensorList";
  std::vector<const aclTensor*> tensors;
};

struct aclScalar {
  static constexpr char kKind[] = "aclScalar";
  at::Scalar value;
};

struct aclIntArray {
  static constexpr char kKind[] = "aclIntArray";
  std::vector<int64_t> values;
};

struct aclBoolArray {
  static constexpr char kKind[] = "aclBoolArray";
  std::vector<bool> values;
};

struct aclFloatArray {
  static constexpr char kKind[] = "aclFloatArray";
  std::vector<double> values;
};

struct aclScalarList {
  static constexpr char kKind[] = "aclScalarList";
  std::vector<const aclScalar*> scalars;
};

namespace emulator {

at::ScalarType ToScalarType(aclDataType dtype);

}  // namespace emulator
