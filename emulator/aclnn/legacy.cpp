// Runs a legacy operator, on tensors that may be in the private formats NC1HWC0 and FRACTAL_NZ.
#include "aclnn/legacy.h"

#include <ATen/ops/from_blob.h>
#include <acl/acl_op_compiler.h>
#include <c10/util/accumulate.h>

#include "aclnn/plain_dispatch.h"
#include "runtime/events.h"
#include "runtime/graph.h"
#include "runtime/options.h"

namespace emulator {
namespace {

// A tensor as it lies in memory. A private format pads some dims and cuts them into blocks.
class Stored {
 public:
  Stored(const aclTensorDesc& tensor, const aclDataBuffer& buffer, const std::string& name)
      : shape_(tensor.shape), padded_(tensor.shape) {
    const Ints& stored = tensor.storage_shape;
    const bool is_private = !(Bit(tensor.storage_format) & kNotPrivate);
    blocks_ = at::from_blob(buffer.data, is_private ? stored : shape_, ToScalarType(tensor.dtype));
    if (!tensor.is_on_host && blocks_.numel() > 0) {
      RequireDeviceMemory(buffer.data, blocks_.nbytes(), kBadArgument, name);
    }
    if (tensor.storage_format == ACL_FORMAT_NC1HWC0) {
      Require(shape_.size() == 4 && stored.size() == 5, kNotModelled, "NC1HWC0 needs rank 4");
      blocks_ = blocks_.movedim(4, 2);
      padded_[1] = stored[1] * stored[4];
    } else if (tensor.storage_format == ACL_FORMAT_FRACTAL_NZ) {
      // [..., column blocks, row blocks, rows, columns]
      Require(shape_.size() >= 2 && stored.size() >= 4, kNotModelled, "NZ needs rank 2 or more");
      blocks_ = blocks_.movedim(-4, -2);
      padded_.end()[-2] = stored.end()[-3] * stored.end()[-2];
      padded_.back() = stored.end()[-4] * stored.back();
    } else {
      Require(!is_private, kNotModelled, "format ", tensor.storage_format, " is not modelled");
    }
  }

  Tensor Read() const { return Unpadded(blocks_.reshape(padded_)); }

  void Write(const Tensor& values) const {
    RequireArgument(values.numel() == c10::multiply_integers(shape_), "an output has shape ",
                    at::IntArrayRef(shape_), " where ", values.sizes(), " is needed");
    const Tensor padded = blocks_.clone(at::MemoryFormat::Contiguous).view(padded_);
    Unpadded(padded).copy_(values.reshape(shape_));
    blocks_.copy_(padded.view(blocks_.sizes()));
  }

  // Adds the access to `event`, and returns the tensor's size in bytes.
  int64_t AddTo(Event& event, const std::string& name, Access::Mode mode) const {
    event.Touch(name, mode).Add(blocks_.data_ptr(), blocks_.nbytes());
    return blocks_.nbytes();
  }

 private:
  Tensor Unpadded(Tensor padded) const {
    for (size_t dim = 0; dim < shape_.size(); ++dim) padded = padded.narrow(dim, 0, shape_[dim]);
    return padded;
  }

  Ints shape_, padded_;
  Tensor blocks_;  // a view whose row-major order is that of the padded tensor
};

}  // namespace

Ints LegacyCall::IntsInput(size_t place) const {
  const Tensor values = Input(place).to(at::kLong).contiguous();
  return {values.data_ptr<int64_t>(), values.data_ptr<int64_t>() + values.numel()};
}

std::map<std::string, LegacyOperator>& LegacyOperators() {
  static auto& operators = *new std::map<std::string, LegacyOperator>;
  return operators;
}

extern "C" aclError aclopCompileAndExecute(const char* type, int input_count,
                                           const aclTensorDesc* const inputs[],
                                           const aclDataBuffer* const input_data[],
                                           int output_count, const aclTensorDesc* const outputs[],
                                           aclDataBuffer* const output_data[],
                                           const aclopAttr* attributes, aclopEngineType,
                                           aclopCompileType, const char*, aclrtStream stream) {
  const std::string name = Text("aclop", type);
  return Entry(name, [&] {
    Require(CurrentChip() != Chip::k950, kNotOnThisChip, "this chip has only aclnn operators, not ",
            type);
    Require(LegacyOperators().contains(name), kNotModelled,
            "the emulator does not model the operator ", type);
    Require(!IsCapturing(stream), kStreamIsCapturing, "a graph cannot hold the operator ", type);
    const LegacyOperator& model = LegacyOperators().at(name);
    Issue(name, stream, [&](Event& event) {
      const PlainDispatch plain{};
      events::Launch counts;
      LegacyCall call{Tensors(input_count), attributes};
      for (int i = 0; i < input_count; ++i) {
        if (inputs[i]->dtype == ACL_DT_UNDEFINED) continue;
        const Stored input(*inputs[i], *input_data[i], Text("input ", i));
        call.inputs[i] = input.Read();
        if (!inputs[i]->is_on_host)
          counts.read += input.AddTo(event, Text("input ", i), Access::kRead);
      }
      counts.dtype = c10::toString(call.Input(0).scalar_type());
      RequireArgument(model.dtypes.dtypes_on_a2 & Bit(inputs[0]->dtype), "input 0 has dtype ",
                      counts.dtype);
      const Tensors results = model.run(call);
      RequireArgument(std::ssize(results) == output_count, "it has ", results.size(), " outputs");
      for (int i = 0; i < output_count; ++i) {
        const Stored output(*outputs[i], *output_data[i], Text("output ", i));
        output.Write(results[i]);
        counts.written += output.AddTo(event, Text("output ", i), Access::kWrite);
      }
      if (Estimates()) counts.time = BoundFromBytes(counts.read + counts.written);
      event.what = counts;
    });
  });
}

// For an operator whose outputs' shapes depend on data. No such operator is modelled.
extern "C" aclError aclopCompileAndExecuteV2(const char* type, int input_count,
                                             aclTensorDesc* inputs[], aclDataBuffer* input_data[],
                                             int output_count, aclTensorDesc* outputs[],
                                             aclDataBuffer* output_data[], aclopAttr* attributes,
                                             aclopEngineType engine, aclopCompileType compile,
                                             const char* path, aclrtStream stream) {
  return aclopCompileAndExecute(type, input_count, inputs, input_data, output_count, outputs,
                                output_data, attributes, engine, compile, path, stream);
}

}  // namespace emulator
