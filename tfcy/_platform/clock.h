/* The C half of clock.pxd, which says what it is for. */
#pragma once

#include <stdint.h>
#include <time.h>

#ifndef CLOCK_MONOTONIC_COARSE
#define CLOCK_MONOTONIC_COARSE CLOCK_MONOTONIC
#endif
#define TFCY_NEVER INT64_MAX
