/* The kernels for AVX-512. With TFCY_EMULATE_AVX512, the same 16 lanes are built from the
 * baseline's instructions, to test them on a CPU that has nothing so wide. */
#ifdef __x86_64__
#define NAME avx512
#define LANES 16
#define PANEL_VECTORS 4
#ifndef TFCY_EMULATE_AVX512
#define TARGET "avx512f,avx512bw,avx512dq,avx512vl,avx2,fma,f16c,prfchw"
#define USE_AVX512
#endif
#include "kernels.h"
#endif
