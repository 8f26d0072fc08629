/* Evaluates the formulas of runner.h. */
#include "pass.h"

static bool evaluate(Formula formula, const int64_t *table, int64_t *value) {
    if (formula.rule == DIMENSION) return true;
    if (formula.rule == CONSTANT) {
        *value = formula.a;
        return true;
    }
    int64_t a = table[formula.a], b = table[formula.b];
    switch (formula.rule) {
        case ADD:
            return !__builtin_add_overflow(a, b, value);
        case MULTIPLY:
            return !__builtin_mul_overflow(a, b, value);
        case FLOORDIV:
        case MOD: {
            if (b == 0 || a == INT64_MIN) return false;
            bool rounds = a % b && (a < 0) != (b < 0);
            *value = formula.rule == MOD ? a % b + rounds * b : a / b - rounds;
            return true;
        }
        case MINIMUM:
        case MAXIMUM:
            *value = (a < b) == (formula.rule == MINIMUM) ? a : b;
            return true;
        default:
            return a >= 0;
    }
}

bool tfcy_evaluate(const Code *code, int64_t *table, int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; i++) {
        if (!evaluate(code->formulas[i], table, &table[i])) return false;
    }
    return true;
}
