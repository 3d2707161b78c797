// The kernels for AVX2.
#ifdef __x86_64__
#define VECTOR_BYTES 32
#define VECTOR_TARGET "avx2,f16c,fma"
#define KERNELS kKernels32
#include "simd/all_kernels.h"
#endif
