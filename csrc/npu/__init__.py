"""The C++ sources of the aclnn launcher, which `ascend_ops.npu.build` compiles."""
