// The kernels at 16 bytes, in the target's baseline instructions: SSE2 or NEON.
#define VECTOR_BYTES 16
#define KERNELS kKernels16
#include "simd/all_kernels.h"
