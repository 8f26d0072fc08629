/* The kernels for AVX2 with FMA. */
#ifdef __x86_64__
#define NAME avx2
#define LANES 8
#define PANEL_VECTORS 2
#define TARGET "avx2,fma,f16c,prfchw"
#define USE_AVX2
#include "kernels.h"
#endif
