/* The routine for Mfcc. It works in doubles, as TensorFlow does. */
#include "common.h"

static const double LEAST_ENERGY = 1e-12;

/* Triangles that are evenly spaced in mels, each of which ends at the peaks of its neighbours. */
typedef struct {
    int64_t count;
    int64_t *edges; /* The bins from `edges[i]` to `edges[i + 1]` are between peaks i - 1 and i. */
    double *shares; /* of each bin, that goes to the lower of its two triangles */
} Filters;

static double mels_of(double hertz) { return 1127 * log1p(hertz / 700); }

static void design(Filters *filters, int64_t last_bin, double bin_hertz, double lower,
                   double upper) {
    const double lowest = mels_of(lower), gap = (mels_of(upper) - lowest) / (filters->count + 1);
    int64_t between = 0, bin = smaller(1.5 + lower / bin_hertz, last_bin + 1);
    for (filters->edges[0] = bin; bin <= last_bin; bin++) {
        double mels = mels_of(bin * bin_hertz);
        while (between < filters->count && lowest + gap * (between + 1) < mels)
            filters->edges[++between] = bin;
        double below = lowest + gap * between, above = lowest + gap * (between + 1);
        filters->shares[bin] = (above - mels) / (above - below);
    }
    while (between <= filters->count) filters->edges[++between] = bin;
}

/* Sets the logarithm of each triangle's sum of magnitudes. */
WIDE static void filter(const Filters *filters, const float *powers, double *magnitudes,
                        double *logarithms) {
    const int64_t *edges = filters->edges, end = edges[filters->count + 1];
    for (int64_t bin = edges[0]; bin < end; bin++) magnitudes[bin] = sqrt(powers[bin]);
    double rising = 0;
    for (int64_t i = 0; i <= filters->count; i++) {
        double falling = rising;
        rising = 0;
        for (int64_t bin = edges[i]; bin < edges[i + 1]; bin++) {
            double part = magnitudes[bin] * filters->shares[bin];
            falling += part, rising += magnitudes[bin] - part;
        }
        if (i) logarithms[i - 1] = falling < LEAST_ENERGY ? LEAST_ENERGY : falling;
    }
    for (int64_t i = 0; i < filters->count; i++) logarithms[i] = log(logarithms[i]);
}

/* Returns the matrix [bands, count] of a cosine transform, or NULL. */
static double *new_cosines(Invocation *call, int64_t bands, int64_t count) {
    Circle circle;
    double *cosines = scratch(call, size_product(bands, count), sizeof *cosines);
    if (!cosines || !make_circle(call, &circle, 4 * bands)) return NULL;
    const double scale = sqrt(2.0 / bands);
    for (int64_t band = 0; band < bands; band++) {
        for (int64_t k = 0, power = 0; k < count; k++) {
            cosines[band * count + k] = scale * root_at(&circle, power).re;
            power += 2 * band + 1;
            if (power >= 4 * bands) power -= 4 * bands;
        }
    }
    return cosines;
}

WIDE static void project(float *result, double *restrict sums, const double *logarithms,
                         const double *cosines, int64_t bands, int64_t count) {
    memset(sums, 0, count * sizeof *sums);
    for (int64_t band = 0; band < bands; band++) {
        for (int64_t k = 0; k < count; k++) sums[k] += cosines[band * count + k] * logarithms[band];
    }
    for (int64_t k = 0; k < count; k++) result[k] = sums[k];
}

/* Takes squared magnitudes [channels, frames, bins] and the sample rate. The parameters are the
 * number of triangles, and the frequencies at which they begin and end. */
ROUTINE(mfcc) {
    const int32_t rate = *(const int32_t *)call->inputs[1].data;
    const int64_t bins = call->inputs->dims[2], count = call->outputs->dims[2];
    const int64_t frames = call->outputs->count / count, bands = call->parameters[0];
    const double lower = real_parameter(call, 1), upper = real_parameter(call, 2);
    if (rate <= 0) return INVALID("Mfcc initialization failed for the sample rate %d", rate);
    if (!frames) return true;
    const double bin_hertz = 0.5 * rate / (bins - 1);
    if (upper / bin_hertz >= bins) { /* TensorFlow only logs that the filters lack bins. */
        memset(call->outputs->data, 0, frames * count * sizeof(float));
        return true;
    }
    int64_t *edges = scratch(call, bands + 2, sizeof *edges);
    double *shares = scratch(call, 2 * bins + bands + count, sizeof *shares);
    const double *cosines = new_cosines(call, bands, count);
    if (!edges || !shares || !cosines) return false;
    double *magnitudes = shares + bins, *logarithms = magnitudes + bins, *sums = logarithms + bands;
    Filters filters = {bands, edges, shares};
    design(&filters, upper / bin_hertz, bin_hertz, lower, upper);
    for (int64_t frame = 0; frame < frames; frame++) {
        filter(&filters, (const float *)call->inputs->data + frame * bins, magnitudes, logarithms);
        float *result = (float *)call->outputs->data + frame * count;
        project(result, sums, logarithms, cosines, bands, count);
        if (!may_work_on(call, bands * count)) return false;
    }
    return true;
}
