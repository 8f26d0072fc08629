/* Routines that read and write WAV files of 16-bit samples. */
#include <inttypes.h>

#include "common.h"

enum { CHUNK_HEADER = 8, FORMAT_BYTES = 16, FILE_HEADER = 44 };

typedef struct {
    const uint8_t *samples;
    int64_t frames, channels, rate;
} Recording;

static int64_t number_at(const uint8_t *bytes, int size) {
    int64_t number = 0;
    for (int i = 0; i < size; i++) number |= (int64_t)bytes[i] << 8 * i;
    return number;
}

static bool is_named(const uint8_t *chunk, const char *name) { return !memcmp(chunk, name, 4); }

/* Tells whether TensorFlow lets a chunk come before the format. */
static bool may_lead(const uint8_t *chunk) {
    const char *name = "JUNKbextiXMLqltymextlevllinkaxml";
    while (*name && !is_named(chunk, name)) name += 4;
    return *name;
}

static bool is_cut(Invocation *call, const char *part) {
    return INVALID("Data too short when trying to read the %s of a WAV file", part);
}

static bool read_format(Invocation *call, const uint8_t *format, Recording *recording) {
    const int64_t coding = number_at(format, 2), channels = number_at(format + 2, 2);
    const int64_t rate = number_at(format + 4, 4), byte_rate = number_at(format + 8, 4);
    const int64_t frame_bytes = number_at(format + 12, 2), bits = number_at(format + 14, 2);
    if (coding != 1) return INVALID("Bad audio format for WAV: %" PRId64 " is not PCM", coding);
    if (!channels) return INVALID("Bad number of channels for WAV: 0");
    if (bits != 16) return INVALID("Can only read 16-bit WAV files, but received %" PRId64, bits);
    if (frame_bytes != 2 * channels)
        return INVALID("Bad bytes per sample in WAV header: %" PRId64, frame_bytes);
    if (byte_rate != frame_bytes * rate)
        return INVALID("Bad bytes per second in WAV header: %" PRId64, byte_rate);
    *recording = (Recording){.channels = channels, .rate = rate};
    return true;
}

/* Finds the samples among the chunks from `at` on. As in TensorFlow, no chunk is padded to an even
 * size, another chunk may reach beyond the file, and a partial frame begins the next chunk. */
static bool find_samples(Invocation *call, const uint8_t *file, int64_t size, int64_t at,
                         Recording *recording) {
    while (at < size) {
        if (size - at < CHUNK_HEADER) return is_cut(call, "header of a chunk");
        int64_t bytes = number_at(file + at + 4, 4);
        if (bytes > INT32_MAX) return INVALID("A WAV chunk is too large: %" PRId64 " bytes", bytes);
        if (is_named(file + at, "data")) {
            if (recording->samples) return INVALID("More than one data chunk found in WAV");
            recording->frames = bytes / (2 * recording->channels);
            recording->samples = file + at + CHUNK_HEADER;
            bytes = recording->frames * 2 * recording->channels;
            if (size - at - CHUNK_HEADER < bytes) return is_cut(call, "samples");
        }
        at += CHUNK_HEADER + bytes;
    }
    return recording->samples || INVALID("No data chunk found in WAV");
}

static bool parse(Invocation *call, Text text, Recording *recording) {
    const uint8_t *file = (const uint8_t *)text.data;
    int64_t at = 12;
    if (text.size > INT32_MAX) return INVALID("WAV contents are too large for int");
    if (text.size < at) return is_cut(call, "header");
    if (!is_named(file, "RIFF") || !is_named(file + 8, "WAVE"))
        return INVALID("Header mismatch: a WAV file must begin with RIFF, a size and WAVE");
    for (;; at += CHUNK_HEADER + number_at(file + at + 4, 4)) {
        if (text.size - at < CHUNK_HEADER + FORMAT_BYTES) return is_cut(call, "format");
        if (is_named(file + at, "fmt ")) break;
        if (!may_lead(file + at))
            return INVALID("Unexpected field at byte %" PRId64 " of a WAV file", at);
    }
    const int64_t bytes = number_at(file + at + 4, 4);
    if (bytes != FORMAT_BYTES && bytes != FORMAT_BYTES + 2)
        return INVALID("Bad format chunk size for WAV: %" PRId64 " is neither 16 nor 18", bytes);
    return read_format(call, file + at + CHUNK_HEADER, recording) &&
           find_samples(call, file, text.size, at + CHUNK_HEADER + bytes, recording);
}

INLINE float sample_at(const uint8_t *samples, int64_t i) {
    int16_t sample; /* TensorFlow's platforms are little-endian, as the file is. */
    memcpy(&sample, samples + 2 * i, sizeof sample);
    return sample / 32768.0f;
}

/* Gives samples [frames, channels] and the rate. It finds the sizes that are not planned. Missing
 * frames are silent, and missing channels repeat the last. */
ROUTINE(decode_wav) {
    Recording own = {0};
    if (!parse(call, text_at(call->inputs, 0), &own)) return false;
    int64_t frames = call->outputs->dims[0], channels = call->outputs->dims[1], found = 0;
    if (frames < 0) frames = call->found[found++] = own.frames;
    if (channels < 0) channels = call->found[found] = own.channels;
    set_index(&call->outputs[1], 0, own.rate);
    float *audio = output(call, 0, frames * channels);
    if (!audio) return false;
    const int64_t kept = smaller(frames, own.frames);
    if (channels == own.channels) {
        for (int64_t i = 0; i < kept * channels; i++) audio[i] = sample_at(own.samples, i);
    } else {
        for (int64_t frame = 0; frame < kept; frame++) {
            for (int64_t channel = 0; channel < channels; channel++) {
                int64_t source = frame * own.channels + smaller(channel, own.channels - 1);
                audio[frame * channels + channel] = sample_at(own.samples, source);
            }
        }
    }
    memset(audio + kept * channels, 0, (frames - kept) * channels * sizeof *audio);
    return true;
}

static void put_number(char *bytes, int size, uint64_t number) {
    for (int i = 0; i < size; i++) bytes[i] = (char)(number >> 8 * i);
}

/* Takes samples [frames, channels] and the rate. */
ROUTINE(encode_wav) {
    const Array *audio = &call->inputs[0];
    const int64_t rate = index_at(&call->inputs[1], 0), channels = audio->dims[1];
    const int64_t bytes = 2 * audio->count;
    if (rate <= 0) return INVALID("sample_rate must be in (0, 2^32), got: %" PRId64, rate);
    if (!channels || channels > UINT16_MAX)
        return INVALID("num_channels must be in (0, 2^16), got: %" PRId64, channels);
    if (FILE_HEADER + bytes > UINT32_MAX) return INVALID("The audio is too long for a WAV file");
    char *file = new_string(call, call->outputs->data, FILE_HEADER + bytes);
    if (!file) return false;
    memcpy(file, "RIFF....WAVEfmt ", 16);
    put_number(file + 4, 4, FILE_HEADER - CHUNK_HEADER + bytes);
    put_number(file + 16, 4, FORMAT_BYTES);
    put_number(file + 20, 2, 1); /* PCM */
    put_number(file + 22, 2, channels);
    put_number(file + 24, 4, rate);
    put_number(file + 28, 4, 2 * channels * rate);
    put_number(file + 32, 2, 2 * channels);
    put_number(file + 34, 2, 16); /* the bits of a sample */
    memcpy(file + 36, "data", 4);
    put_number(file + 40, 4, bytes);
    for (int64_t i = 0; i < audio->count; i++) {
        float x = roundf(((const float *)audio->data)[i] * 32768);
        int sample = x >= INT16_MAX ? INT16_MAX : x <= INT16_MIN ? INT16_MIN : isnan(x) ? 0 : x;
        put_number(file + FILE_HEADER + 2 * i, 2, sample);
    }
    return true;
}
