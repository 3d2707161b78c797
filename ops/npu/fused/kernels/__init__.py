"""The Triton kernels. Each program strides over the work, so a grid is at most the cores."""
