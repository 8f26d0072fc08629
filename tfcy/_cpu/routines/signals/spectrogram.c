/* The routine for AudioSpectrogram. It works in doubles, as TensorFlow does, since the logarithm
 * that usually follows would show the rounding errors of floats in quiet bands. */
typedef double Real;

#include "transform.h"

/* Puts `t->width` windowed frames into the planes. Their samples are `channels` apart. */
WIDE static void read_frames(const Transform *t, const float *first, int64_t hop, int64_t channels,
                             const double *window, int64_t size) {
    int64_t starts[LANES];
    for (int r = 0; r < LANES; r++) starts[r] = smaller(r, t->width - 1) * hop * channels;
    clear(t->data, size / 2 * t->width, t->length * t->width);
    for (int64_t i = 0; i < size; i++, first += channels) {
        Vector x = {first[starts[0]], first[starts[1]], first[starts[2]], first[starts[3]]};
        *(Vector *)((i % 2 ? t->data.im : t->data.re) + i / 2 * t->width) = x * window[i];
    }
    /* The last stores may have spilled. */
    memset(t->data.re + (size + 1) / 2 * t->width, 0, sizeof(Vector));
    memset(t->data.im + size / 2 * t->width, 0, sizeof(Vector));
}

WIDE static void write_powers(const Transform *t, float *powers) {
    const int64_t bins = t->length + 1;
    for (int64_t k = 0; k < bins; k++) {
        Numbers x = load(t->data, k * t->width);
        Vector power = (x.re * x.re + x.im * x.im) * 0.25;
        for (int r = 0; r < LANES; r++) {
            if (r < t->width) powers[r * bins + k] = power[r];
        }
    }
}

/* Takes samples [time, channels], and gives squared magnitudes [channels, frames, bins]. The
 * parameters are the size of the window and the hop from a frame to the next. */
ROUTINE(spectrogram) {
    const int64_t size = call->parameters[0], hop = call->parameters[1];
    const int64_t *dims = call->outputs->dims, channels = dims[0], frames = dims[1], bins = dims[2];
    if (!call->outputs->count) return true;
    Transform t;
    Circle circle;
    double *window = scratch(call, size, sizeof *window);
    if (!window || !make_circle(call, &circle, size) || !prepare(call, &t, bins - 1, frames, true))
        return false;
    for (int64_t i = 0; i < size; i++) window[i] = 0.5 - 0.5 * root_at(&circle, i).re;
    const int64_t most = t.width;
    for (int64_t channel = 0; channel < channels; channel++) {
        const float *samples = (const float *)call->inputs->data + channel;
        for (int64_t frame = 0; frame < frames; frame += most) {
            t.width = smaller(most, frames - frame);
            read_frames(&t, samples + frame * hop * channels, hop, channels, window, size);
            transform_packed(&t);
            write_powers(&t, (float *)call->outputs->data + (channel * frames + frame) * bins);
        }
    }
    return true;
}
