"""The Triton kernels. Each program loops over the work, so there is at most one per core."""
