// The kernels for AVX-512.
#ifdef __x86_64__
#define VECTOR_BYTES 64
#define VECTOR_TARGET "avx2,f16c,fma,avx512f,avx512vl,avx512bw,avx512dq"
#define KERNELS kKernels64
#include "simd/all_kernels.h"
#endif
