/* Routines that hash strings and rows. */
#include "common.h"
#include "hashes.h"

enum { FARM_HASH, SIP_HASH, MURMUR_HASH };

/* The parameters are the function, the number of buckets, and the two halves of SipHash's key. */
ROUTINE(hash_to_buckets) {
    const Array *x = &call->inputs[0];
    const int64_t *p = call->parameters;
    int64_t *buckets = call->outputs[0].data;
    const uint64_t count = p[1], reciprocal = UINT64_MAX / count;
    for (int64_t i = 0; i < x->count; i++) {
        Text text = text_at(x, i);
        uint64_t hash = p[0] == FARM_HASH  ? farm_hash(text)
                        : p[0] == SIP_HASH ? sip_hash(text, p[2], p[3])
                                           : murmur_hash(text);
        /* This quotient is right or 1 too low, and takes a tenth of a division's time. */
        uint64_t rest = hash - (uint64_t)((__uint128_t)hash * reciprocal >> 64) * count;
        buckets[i] = rest < count ? rest : rest - count;
        if (!may_work_on(call, text.size)) return false;
    }
    return true;
}

/* Gives eight bytes for each row of a matrix. Strings count by their own fingerprints. */
ROUTINE(fingerprint_rows) {
    const Array *x = &call->inputs[0];
    const int64_t width = x->dims[1], bytes = width * x->itemsize;
    uint64_t *parts = x->dtype == DT_STRING ? scratch(call, x->count ? width : 0, 8) : NULL;
    if (x->dtype == DT_STRING && !parts) return false;
    for (int64_t row = 0; row < x->dims[0]; row++) {
        for (int64_t i = 0; parts && i < width; i++) {
            const Text text = text_at(x, row * width + i);
            parts[i] = farm_hash(text);
            if (!may_work_on(call, text.size)) return false;
        }
        const char *data = parts ? (const char *)parts : (const char *)x->data + row * bytes;
        uint64_t hash = parts && width == 1 ? parts[0] : farm_hash((Text){data, bytes});
        memcpy((char *)call->outputs[0].data + 8 * row, &hash, 8);
    }
    return true;
}
