/* All kernels, written once. The including file defines NAME, LANES and PANEL_VECTORS, and TARGET
 * if it needs more than the baseline's instructions. */
#include <float.h>
#include <math.h>
#include <string.h>
#ifdef __x86_64__
#include <immintrin.h>
#endif

#include "step.h"

#define PRAGMA_TEXT(text) _Pragma(#text)
#define PRAGMA(text) PRAGMA_TEXT(text)
#if defined(TARGET) && defined(__clang__)
PRAGMA(clang attribute push(__attribute__((target(TARGET))), apply_to = function))
#elif defined(TARGET)
PRAGMA(GCC target(TARGET))
#endif

#include "vector.h"
#include "functions.h"
#include "activations.h"
#include "conversions.h"
#include "doubles.h"
#include "operations.h"
#include "elementwise.h"
#include "tile.h"
#include "panels.h"
#include "product.h"
#include "narrow.h"
#include "narrow_product.h"
#include "double_product.h"
#include "winograd.h"
#include "sliding.h"
#include "reduce.h"
#include "normalize.h"
#include "attention.h"
#include "select.h"

#if defined(TARGET) && defined(__clang__)
#pragma clang attribute pop
#endif

#define ENTRY(name) {#name, name},
#define OPERATION_ENTRY(name, ...) ENTRY(name)
#define SYNONYM_ENTRY(name, operation) {#name, operation},

// clang-format off
static const NamedKernel kernels[] = {
    ENTRY(map) ENTRY(copy) ENTRY(integers) ENTRY(pack) ENTRY(product) ENTRY(gather) ENTRY(top_k)
    ENTRY(bincount) ENTRY(bucketize) ENTRY(softmax) ENTRY(reduce_columns) ENTRY(slide)
    ENTRY(clear) ENTRY(winograd) ENTRY(normalize) ENTRY(attention) ENTRY(narrow) ENTRY(widen)
    ENTRY(pack_narrow) ENTRY(double_product) ENTRY(top_k_rows_f64) ENTRY(top_k_rows_i64)
    NARROW_PRODUCTS(ENTRY) REDUCTIONS(ENTRY) {NULL, NULL}
};

static const NamedOperation operations[] = {
    OPERATIONS(OPERATION_ENTRY) SYNONYMS(SYNONYM_ENTRY) {NULL, NULL}
};
// clang-format on

#define DEFINE_SET_NAMED(name) \
    const InstructionSet tfcy_##name = {#name, LANES, PANEL_VECTORS, kernels, operations};
#define DEFINE_SET(name) DEFINE_SET_NAMED(name)
DEFINE_SET(NAME)
