"""Wrote `v0.1.onnx.pt` when run with release 0.1: python loaded_onnx.py PATH"""

import sys

import onnx
import torch

import ascend_ops

MODEL = onnx.parser.parse_model("""
    <ir_version: 8, opset_import: ["" : 18]>
    graph (float[1,n,4] boxes, float[1,2,n] logits) => (int64[] kept, float[] flat, float[] lifted)
    <float[2,1] gain={2,-3}, int64[1] zeros={0}, int64[1] rest={-1}, int64 most={2}> {
        half = Constant<value_float=0.5>()  one = Constant<value_ints=[1]>()
        scaled = Mul(logits, gain)  leaky = LeakyRelu<alpha=0.25>(scaled)  scores = Abs(leaky)
        kept = NonMaxSuppression(boxes, scores, most, half)
        count = Shape<start=2>(scores)  same = Mul(count, one)  shape = Concat<axis=0>(same, rest)
        rows = Reshape(scores, shape)  flat = Add(rows, half)
        lifted = Unsqueeze(gain, zeros)
    }""")

if __name__ == "__main__":
    from ascend_ops.onnx.nodes import CONVERTERS, SIZE_CONVERTERS
    from ascend_ops.onnx.nodes.indexing import range_
    from ascend_ops.onnx.nodes.sequences import split_to_sequence
    from ascend_ops.onnx.signature import Setting, Signature, find_marker

    module = ascend_ops.onnx.load(MODEL)
    module.initializer("gain").data.mul_(2)
    inputs = [Signature(range_).input(0), Signature(split_to_sequence).input(1)]
    # Every other function that a pickle can name.
    names = CONVERTERS, SIZE_CONVERTERS, [find_marker(input, Setting).read for input in inputs]
    torch.save({"module": module, "state_dict": module.state_dict(), "names": names}, sys.argv[1])
