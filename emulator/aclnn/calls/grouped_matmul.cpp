// One matrix product for each expert, in floats, in int8, or with int8 weights alone.
#include <ATen/ops/gelu.h>
#include <ATen/ops/silu.h>

#include "aclnn/calls/lists.h"
#include "aclnn/calls/quantization.h"

namespace emulator {
namespace {

enum Axis { kUngrouped = -1, kRows = 0, kDepth = 2 };
enum ListType { kEnds, kSizes, kExpertsAndSizes };
enum Activation { kNone, kRelu, kTanhGelu, kFastGelu = 4, kSilu };

struct Group {
  int64_t expert, start, size;
};

std::vector<Group> GroupsOf(const Ints& list, int64_t type) {
  std::vector<Group> groups;
  const size_t step = type == kExpertsAndSizes ? 2 : 1;
  int64_t start = 0;
  for (size_t i = 0; i < list.size(); i += step) {
    const int64_t size = list[i + step - 1] - (type == kEnds ? start : 0);
    Require(size >= 0, kInternalError, "group ", groups.size(), " has the size ", size);
    groups.push_back({type == kExpertsAndSizes ? list[i] : int64_t(i), start, size});
    start += size;
  }
  return groups;
}

Tensor Activated(const Tensor& values, int64_t activation) {
  if (activation == kRelu) return values.relu();
  if (activation == kTanhGelu) return at::gelu(values, "tanh");
  if (activation == kFastGelu) return values * (1.702 * values).sigmoid();
  return activation == kSilu ? at::silu(values) : values;
}

struct Products {
  Tensors x, weight, bias, scale, weight_scale, weight_offset, row_scale, out;
  int64_t split_item, axis, activation;

  bool IsStacked() const { return weight[0].dim() == 3; }
  int64_t Experts() const { return IsStacked() ? weight[0].size(0) : weight.size(); }
  bool HasOneOutput() const { return split_item >= 2; }

  // Returns one expert's part of the weights, or of another per-expert argument.
  Tensor Of(const Tensors& list, int64_t expert) const {
    if (list.empty()) return {};
    return IsStacked() ? list[0].select(0, expert) : list.at(expert);
  }

  void Check(const Tensors& offset, int64_t listed) const {
    RequireArgument(!x.empty() && !weight.empty() && !out.empty(), "x, weight or out is empty");
    RequireArgument(x.size() <= 128 && weight.size() <= 128 && listed <= 1024,
                    "there are too many groups");
    RequireArgument(split_item >= 0 && split_item <= 3, "splitItem is ", split_item);
    RequireArgument(axis == kUngrouped || axis == kRows || axis == kDepth, "groupType is ", axis);
    RequireArgument(offset.empty(), "offset must be null");
    Require(weight[0].scalar_type() != at::kInt, kNotModelled,
            "the emulator does not model int4 weights here");
    for (const Tensors& list : {x, weight, out}) RequireOneDtype(list);
    for (const Tensors& list : {bias, scale, weight_scale, weight_offset}) {
      RequireArgument(list.empty() || list.size() == weight.size(), "a list has ", list.size(),
                      " tensors for ", weight.size(), " weights");
    }
    CheckDtypes();
    if (axis == kUngrouped) {
      RequireArgument(listed == 0 && !HasOneOutput() && x.size() == weight.size(),
                      "groupType -1 needs no groupList, and an x and an output for each weight");
    } else if (axis == kDepth) {
      RequireArgument(x.size() == 1 && listed > 0 && bias.empty() && weight[0].is_floating_point(),
                      "groupType 2 needs a groupList, one x, float weights and no bias");
      RequireArgument(x[0].mT().is_contiguous(), "groupType 2 needs a transposed x");
      return;
    } else {
      RequireArgument((x.size() > 1 ? std::ssize(x) : listed) == Experts(), "there are ", Experts(),
                      " weights, and another number of groups");
    }
    for (size_t i = 0; i < x.size(); ++i) {
      RequireArgument(x[i].size(-1) == Of(weight, i).size(0), "x has shape ", x[i].sizes(),
                      " and its weight ", Of(weight, i).sizes());
    }
  }

  void CheckDtypes() const {
    const ScalarType input = x[0].scalar_type(), result = out[0].scalar_type();
    const bool has_int8_weights = weight[0].scalar_type() == at::kChar;
    ScalarType of_bias = input == at::kHalf ? at::kHalf : at::kFloat;
    if (input == at::kChar) {
      of_bias = at::kInt;
      const ScalarType of_scale = scale.empty() ? ScalarType::Undefined : scale[0].scalar_type();
      const bool is_packed = of_scale == at::kLong || of_scale == at::kUInt64;
      const bool has_scale =
          result == at::kChar ? is_packed : of_scale == at::kFloat || of_scale == result;
      RequireArgument(has_int8_weights && (result == at::kInt || has_scale),
                      "int8 inputs need int8 weights, and a scale that goes with ", result);
    } else {
      RequireArgument(result == input && scale.empty() && row_scale.empty(),
                      "float inputs take no scale, and give their own dtype");
      RequireArgument(has_int8_weights
                          ? !weight_scale.empty() && weight_scale[0].scalar_type() == input
                          : weight[0].scalar_type() == input,
                      "weight must have the dtype of x, or be int8 with an antiquantScale in it");
    }
    if (!bias.empty()) {
      const ScalarType given = bias[0].scalar_type();
      RequireArgument(given == of_bias || (given == result && CurrentChip() == Chip::k950),
                      "bias has dtype ", given, " where ", of_bias, " is needed");
    }
    RequireArgument(activation == kNone || (!row_scale.empty() && activation != 3 &&
                                            activation > 0 && activation <= kSilu),
                    "actType is ", activation, "; an activation needs perTokenScale");
  }

  Tensor Product(const Tensor& rows, const Tensor& by_row, int64_t expert) const {
    Tensor matrix = Of(weight, expert);
    if (rows.scalar_type() == at::kChar) {
      const Rescaling how{Of(scale, expert), by_row, Of(bias, expert)};
      return Activated(RescaledProduct(rows, matrix, how, out[0].scalar_type()), activation);
    }
    if (!weight_offset.empty()) matrix = matrix + Of(weight_offset, expert);
    if (!weight_scale.empty()) matrix = matrix * Of(weight_scale, expert);
    const Tensor product = Widened(rows).matmul(Widened(matrix));
    return bias.empty() ? product : product + Of(bias, expert);
  }

  // Rows after the last group are left as they were.
  void Run(std::vector<Group> groups) const {
    const bool has_each_x = x.size() > 1 || axis == kUngrouped;
    if (has_each_x) {
      Ints sizes;
      for (const Tensor& rows : x) sizes.push_back(rows.size(0));
      groups = GroupsOf(sizes, kSizes);
    }
    for (const auto& [expert, start, size] : groups) {
      if (axis == kDepth) {
        const Tensor right =
            weight.size() > 1 ? weight.at(expert) : weight[0].narrow(0, start, size);
        Store(HasOneOutput() ? out[0][expert] : out.at(expert),
              Widened(x[0].narrow(1, start, size)).mm(Widened(right)));
        continue;
      }
      const auto rows = [&](const Tensors& list, bool has_each) {
        if (list.empty()) return Tensor();
        return has_each ? list.at(expert) : list[0].narrow(0, start, size);
      };
      Store(rows(out, !HasOneOutput()),
            Product(rows(x, has_each_x), rows(row_scale, has_each_x), expert));
    }
  }
};

constexpr char kFolder[] = "ops-transformer/gmm/grouped_matmul";
constexpr Allowed kFactors = kCoreFloats | kI8 | kI32, kHalves = (kF16 | kBf16).Optional(),
                  kBiases = (kCoreFloats | kI32).Optional(), kReserved = kAny.Optional();

}  // namespace

ACLNN(aclnnGroupedMatmul, kFolder, InList<kFactors.Rank(2, 6)> x, InList<kFactors.Rank(2)> weight,
      InList<kBiases> bias, InList<(kI64 | kU64).Optional()> scale, InList<kReserved> offset,
      InList<kHalves> weight_scale, InList<kHalves> weight_offset, Ints ends, int64_t split_item,
      OutList<kFactors> out) {
  const int64_t axis = ends.empty() && split_item < 2 ? kUngrouped : kRows;
  const Products products{x,  weight, bias,       scale, weight_scale, weight_offset,
                          {}, out,    split_item, axis,  kNone};
  products.Check(offset, ends.size());
  return [=] { products.Run(GroupsOf(ends, kEnds)); };
}

ACLNN(aclnnGroupedMatmulV5, kFolder, InList<kFactors.Rank(2, 6)> x,
      InList<kFactors.Rank(2, 3)> weight, InList<kBiases> bias,
      InList<(kF32 | kBf16 | kI64 | kU64).Optional()> scale, InList<kReserved> offset,
      InList<kHalves> weight_scale, InList<kHalves> weight_offset,
      InList<kF32.Rank(1).Optional()> row_scale, In<kI64.Rank(1, 2).Optional()> group_list,
      InList<kReserved>, InList<kReserved>, InList<kReserved>, int64_t split_item, int64_t axis,
      int64_t list_type, int64_t activation, Ints /*tuning*/, OutList<kFactors> out,
      OutList<kReserved>, OutList<kReserved>) {
  const Products products{x,         weight, bias,       scale, weight_scale, weight_offset,
                          row_scale, out,    split_item, axis,  activation};
  products.Check(offset, group_list.defined() ? group_list.size(0) : 0);
  RequireArgument(list_type == kEnds || list_type == kSizes ||
                      (list_type == kExpertsAndSizes && axis == kRows &&
                       (x[0].scalar_type() == at::kChar || CurrentChip() == Chip::k950)),
                  "groupListType is ", list_type);
  if (!group_list.defined()) return [=] { products.Run({}); };
  RequireShape(group_list, list_type == kExpertsAndSizes ? Ints{group_list.size(0), 2}
                                                         : Ints{group_list.size(0)});
  return [=] {
    const Tensor list = group_list.contiguous();
    const int64_t* const first = list.data_ptr<int64_t>();
    products.Run(GroupsOf({first, first + list.numel()}, list_type));
  };
}

}  // namespace emulator
