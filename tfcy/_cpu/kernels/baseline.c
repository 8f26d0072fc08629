/* The kernels for any CPU: SSE2 on x86-64, and NEON on Arm. */
#define NAME baseline
#define LANES 4
#define PANEL_VECTORS 2
#include "kernels.h"
