/* Numbers as text. */
#pragma once

#include "common.h"

void append_integer(Draft *draft, int64_t number);

/* Returns an element of an array of floats or doubles. TensorFlow prints a denormal as zero. */
double printed_real(const Array *x, int64_t i);

/* Appends a float or a double with few digits if those give it back exactly, and else with all. */
void append_real(Draft *draft, const Array *x, int64_t i);

/* Appends what `printf` prints in the locale "C". */
void append_printed(Draft *draft, const char *format, ...);

/* Sets an element of an array of numbers from `text`, as TensorFlow reads it, or records an error.
 * `spare` must not hold `text`. */
bool read_numeral(Draft *spare, Text text, Output *numbers, int64_t i);
