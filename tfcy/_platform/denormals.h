/* The C half of denormals.pxd, which says what it is for. */
#pragma once

#include <stdint.h>

#if defined(__x86_64__)
#include <xmmintrin.h>
#define TFCY_FLUSH_BITS 0x8040
#define tfcy_float_mode() _mm_getcsr()
#define tfcy_set_float_mode(mode) _mm_setcsr((unsigned int)(mode))
#elif defined(__aarch64__)
#define TFCY_FLUSH_BITS (1 << 24)
static inline uint64_t tfcy_float_mode(void) {
    uint64_t mode;
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
}
#define tfcy_set_float_mode(mode) __asm__ volatile("msr fpcr, %0" : : "r"((uint64_t)(mode)))
#else
#define TFCY_FLUSH_BITS 0
#define tfcy_float_mode() 0
#define tfcy_set_float_mode(mode) ((void)(mode))
#endif
