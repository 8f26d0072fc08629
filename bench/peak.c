/* Nothing but independent multiply-adds on the widest vectors, which is a core's peak rate. */
#ifdef __AVX512F__
enum { LANES = 16 };
#else
enum { LANES = 8 };
#endif
enum { SUMS = 12 };

typedef float Vector __attribute__((vector_size(LANES * sizeof(float))));

/* Does `count` multiply-adds of floats. */
float multiply_add(long count, float factor) {
    Vector sums[SUMS], x = factor + (Vector){0};
    for (int i = 0; i < SUMS; i++) sums[i] = x * (float)i;
    for (long turn = count / (SUMS * LANES); turn > 0; turn--) {
#pragma GCC unroll 12
        for (int i = 0; i < SUMS; i++) sums[i] = sums[i] * x + x;
    }
    for (int i = 1; i < SUMS; i++) sums[0] += sums[i];
    for (int i = 1; i < LANES; i++) sums[0][0] += sums[0][i];
    return sums[0][0];
}
