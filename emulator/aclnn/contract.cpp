#include "aclnn/contract.h"

#include <algorithm>

#include "runtime/runtime.h"

namespace emulator {
namespace contracts {

constexpr uint64_t Bit(int code) { return code >= 0 && code < 64 ? uint64_t{1} << code : 0; }

constexpr uint64_t kSame = 0, kBool = Bit(ACL_BOOL), kU8 = Bit(ACL_UINT8), kI8 = Bit(ACL_INT8),
                   kI16 = Bit(ACL_INT16), kI32 = Bit(ACL_INT32), kI64 = Bit(ACL_INT64),
                   kF16 = Bit(ACL_FLOAT16), kBf16 = Bit(ACL_BF16), kF32 = Bit(ACL_FLOAT),
                   kF64 = Bit(ACL_DOUBLE), kC32 = Bit(ACL_COMPLEX32), kC64 = Bit(ACL_COMPLEX64),
                   kC128 = Bit(ACL_COMPLEX128);
constexpr uint64_t kIndex = kI32 | kI64, kInts = kU8 | kI8 | kI16 | kIndex,
                   kCoreFloats = kF16 | kBf16 | kF32, kFloats = kCoreFloats | kF64,
                   kComplex = kC64 | kC128, kNumbers = kInts | kFloats, kReals = kNumbers | kBool,
                   kAny = kReals | kComplex;

constexpr uint64_t kNd = Bit(ACL_FORMAT_ND), kNchw = Bit(ACL_FORMAT_NCHW),
                   kNcl = Bit(ACL_FORMAT_NCL), kSpatial = kNcl | kNchw | Bit(ACL_FORMAT_NCDHW),
                   kNotPrivate = kNd | kSpatial | Bit(ACL_FORMAT_NHWC);

// An Operand that a row refines: T("self", kF32).Rank(4, 4).Format(kNchw).
struct T : Operand {
  T(const char* name, uint64_t dtypes) : Operand{name, dtypes} {}
  T& On950(uint64_t more) { return more_dtypes_on_950 = more, *this; }
  T& Rank(size_t low, size_t high) { return min_rank = low, max_rank = high, *this; }
  T& Format(uint64_t allowed) { return formats = allowed, *this; }
  T& Optional() { return optional = true, *this; }
};

const auto& kTable = *new std::vector<Contract>{
#include "aclnn/contracts.inc"
};

std::string DtypeNames(uint64_t dtypes) {
  std::string names;
  for (int code = 0; code < 64; ++code) {
    if (dtypes & Bit(code)) names += Text(" ", ToScalarType(static_cast<aclDataType>(code)));
  }
  return names;
}

}  // namespace contracts

const Contract& ContractFor(const std::string& call) {
  const auto row = std::ranges::find(contracts::kTable, call, &Contract::call);
  Require(row != contracts::kTable.end(), kInternalError, "contracts.inc has no row for it");
  const auto other = CurrentChip() == Chip::k950 ? Contract::kOnlyA2 : Contract::kOnly950;
  Require(row->chips != other, kNotOnThisChip, "this chip does not have the call");
  return *row;
}

void CheckOperand(const Operand& operand, const aclTensor& tensor, aclDataType first_dtype) {
  using contracts::Bit;
  uint64_t dtypes = operand.dtypes ? operand.dtypes : Bit(first_dtype);
  if (CurrentChip() == Chip::k950) dtypes |= operand.more_dtypes_on_950;
  if (!(dtypes & Bit(tensor.dtype))) {
    throw Refusal(kBadArgument, Text(operand.name, " has dtype ", ToScalarType(tensor.dtype),
                                     "; allowed:", contracts::DtypeNames(dtypes)));
  }
  const size_t rank = tensor.shape.size();
  Require(rank >= operand.min_rank && rank <= operand.max_rank, kBadArgument, operand.name,
          " has rank ", rank, "; allowed: ", operand.min_rank, " to ", operand.max_rank);
  const uint64_t formats = operand.formats ? operand.formats : contracts::kNotPrivate;
  Require(formats & Bit(tensor.format), kBadArgument, operand.name, " has aclFormat ",
          tensor.format, ", which this call does not take");
}

}  // namespace emulator
