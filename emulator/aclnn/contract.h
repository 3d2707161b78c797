// What an aclnn call accepts. The rows are in contracts.inc.
#pragma once

#include <string>
#include <vector>

#include "aclnn/descriptors.h"

namespace emulator {

// One tensor argument, or each tensor of a list. Sets hold one bit per aclDataType or aclFormat.
struct Operand {
  const char* name;
  uint64_t dtypes;  // the empty set stands for the dtype of the call's first tensor
  uint64_t more_dtypes_on_950 = 0;
  size_t min_rank = 0;
  size_t max_rank = 8;
  uint64_t formats = 0;  // the empty set stands for every format that is not private
  bool optional = false;
};

struct Contract {
  enum Chips { kBoth, kOnlyA2, kOnly950 };

  const char* call;
  const char* source;
  std::vector<Operand> operands;
  Chips chips = kBoth;
};

// Throws unless the call exists on the current chip.
const Contract& ContractFor(const std::string& call);

void CheckOperand(const Operand& operand, const aclTensor& tensor, aclDataType first_dtype);

}  // namespace emulator
