// Types for contracts. A contract says what a call accepts, and where CANN publishes that.
#pragma once

#include <utility>

#include "aclnn/descriptors.h"

namespace emulator {

// The dtypes, ranks and formats allowed for a tensor argument, or for each tensor of a list, such
// as kF32.On950(kBf16).Rank(4). The default is rank 0 to 8 and any format that is not private. Sets
// hold one bit per code.
struct Allowed {
  uint64_t dtypes_on_a2 = 0;  // the empty set stands for the dtype of the call's first tensor
  uint64_t dtypes_on_950 = 0;
  uint64_t ai_cpu_on_a2 = 0;  // dtypes for which the AI Core has no kernel
  uint64_t ai_cpu_on_950 = 0;
  size_t min_rank = 0;
  size_t max_rank = 8;
  uint64_t formats = 0;
  bool optional = false;
  at::ScalarType converted = at::ScalarType::Undefined;

  constexpr Allowed OnA2(Allowed more) const {
    return With(&Allowed::dtypes_on_a2, dtypes_on_a2 | more.dtypes_on_a2);
  }
  constexpr Allowed On950(Allowed more) const {
    return With(&Allowed::dtypes_on_950, dtypes_on_950 | more.dtypes_on_950);
  }
  // The call runs on the slow AI CPU when this tensor has one of these dtypes.
  constexpr Allowed AiCpu(Allowed slow) const {
    return With(&Allowed::ai_cpu_on_a2, ai_cpu_on_a2 | slow.dtypes_on_a2)
        .With(&Allowed::ai_cpu_on_950, ai_cpu_on_950 | slow.dtypes_on_950);
  }
  constexpr Allowed AiCpuOnA2(Allowed slow) const { return AiCpu(Allowed().OnA2(slow)); }
  constexpr Allowed AiCpuOn950(Allowed slow) const { return AiCpu(Allowed().On950(slow)); }
  constexpr Allowed Rank(size_t low, size_t high) const {
    return With(&Allowed::min_rank, low).With(&Allowed::max_rank, high);
  }
  constexpr Allowed Rank(size_t only) const { return Rank(only, only); }
  constexpr Allowed Format(uint64_t allowed) const { return With(&Allowed::formats, allowed); }
  constexpr Allowed Optional() const { return With(&Allowed::optional, true); }
  // A ROW converts the tensor to this dtype, for an ATen operator that accepts no other.
  constexpr Allowed As(at::ScalarType dtype) const { return With(&Allowed::converted, dtype); }

  constexpr Allowed operator|(Allowed more) const { return OnA2(more).On950(more); }
  constexpr Allowed operator-(Allowed less) const {
    return With(&Allowed::dtypes_on_a2, dtypes_on_a2 & ~less.dtypes_on_a2)
        .With(&Allowed::dtypes_on_950, dtypes_on_950 & ~less.dtypes_on_950);
  }

 private:
  template <typename Field>
  constexpr Allowed With(Field Allowed::* field, Field value) const {
    Allowed changed = *this;
    changed.*field = value;
    return changed;
  }
};

constexpr uint64_t Bit(int code) { return code >= 0 && code < 64 ? uint64_t{1} << code : 0; }
constexpr Allowed Dtype(aclDataType dtype) { return {Bit(dtype), Bit(dtype)}; }

constexpr Allowed kSame{},
    kBool = Dtype(ACL_BOOL), kU8 = Dtype(ACL_UINT8), kU16 = Dtype(ACL_UINT16),
    kU32 = Dtype(ACL_UINT32), kU64 = Dtype(ACL_UINT64), kI8 = Dtype(ACL_INT8),
    kI16 = Dtype(ACL_INT16), kI32 = Dtype(ACL_INT32), kI64 = Dtype(ACL_INT64),
    kF16 = Dtype(ACL_FLOAT16), kBf16 = Dtype(ACL_BF16), kF32 = Dtype(ACL_FLOAT),
    kF64 = Dtype(ACL_DOUBLE), kC32 = Dtype(ACL_COMPLEX32), kC64 = Dtype(ACL_COMPLEX64),
    kC128 = Dtype(ACL_COMPLEX128);
constexpr Allowed kIndex = kI32 | kI64, kInts = kU8 | kI8 | kI16 | kIndex,
                  kCoreFloats = kF16 | kBf16 | kF32, kFloats = kCoreFloats | kF64,
                  kComplex = kC64 | kC128, kInexact = kFloats | kComplex,
                  kNumbers = kInts | kFloats, kReals = kNumbers | kBool, kAny = kReals | kComplex,
                  kWideUnsigned = kU16 | kU32 | kU64;

constexpr uint64_t kNd = Bit(ACL_FORMAT_ND), kNcl = Bit(ACL_FORMAT_NCL),
                   kNchw = Bit(ACL_FORMAT_NCHW), kNhwc = Bit(ACL_FORMAT_NHWC),
                   kNcdhw = Bit(ACL_FORMAT_NCDHW), kSpatial = kNcl | kNchw | kNcdhw,
                   kNotPrivate = kNd | kSpatial | kNhwc;

// A release of CANN: {9, 1}.
using Release = std::pair<int, int>;

// A folder of CANN's hicann/* repositories, which holds the call's documentation under docs/ and
// its checks under op_api/. Where the two differ, contracts follow the checks.
struct Source {
  constexpr Source(const char* folder, bool on_a2 = true, bool on_950 = true)
      : folder(folder), on_a2(on_a2), on_950(on_950) {}

  // The first release in which a chip has the call, where that is later than the chip's own first.
  constexpr Source SinceOnA2(int major, int minor) const {
    Source changed = *this;
    changed.first_on_a2 = {major, minor};
    return changed;
  }
  constexpr Source SinceOn950(int major, int minor) const {
    Source changed = *this;
    changed.first_on_950 = {major, minor};
    return changed;
  }
  constexpr Source Since(int major, int minor) const {
    return SinceOnA2(major, minor).SinceOn950(major, minor);
  }

  const char* folder;
  bool on_a2, on_950;
  Release first_on_a2, first_on_950;
};

constexpr Source OnlyA2(const char* folder) { return {folder, true, false}; }
constexpr Source Only950(const char* folder) { return {folder, false, true}; }

bool IsOnThisChip(const Source& source);
// Whether any chip has the call in the emulated release, and so its symbol exists.
bool IsInThisRelease(const Source& source);
// Returns {0, 0} for a call that this chip has always had.
Release FirstRelease(const Source& source);
bool SendsToAiCpu(const Allowed& allowed, aclDataType dtype);
void CheckTensor(const std::string& name, const Allowed& allowed, const aclTensor& tensor,
                 aclDataType first_dtype);

}  // namespace emulator
