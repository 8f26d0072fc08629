/* The routine for BesselI0e, of which Kaiser windows are made. */
#include "common.h"

/* Returns exp(-x) I0(x) for an x that is not negative. From 20 on, the asymptotic series gets far
 * below a float's precision before it diverges. */
static double bessel(double x) {
    const bool is_small = x < 20;
    double sum = 1, term = 1;
    for (double k = 1; term > 1e-10 * sum; k++) {
        term *= is_small ? x * x / (4 * k * k) : (2 * k - 1) * (2 * k - 1) / (8 * k * x);
        sum += term;
    }
    return is_small ? sum * exp(-x) : sum / sqrt(2 * M_PI * x);
}

ROUTINE(scaled_bessel) {
    const float *x = call->inputs->data;
    float *results = call->outputs->data;
    for (int64_t i = 0; i < call->outputs->count; i++) results[i] = bessel(fabsf(x[i]));
    return true;
}
