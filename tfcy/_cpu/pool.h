/* The threads that share a large step. They start on first use, and serve the whole process. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "monitor.h"

enum { MAX_THREADS = 64 };

/* Computes the units from `begin` to `end`. `thread` is below the `threads` asked for, and no two
 * calls at the same time have the same one. */
typedef bool Work(const void *context, int thread, int64_t begin, int64_t end);

/* Call these around a run that may use the pool, so that other runs know that a core is taken. */
void tfcy_pool_enter(void);
void tfcy_pool_leave(void);

/* Runs all units on up to `threads` threads, and on no more than the callers leave of `cores`.
 * A thread takes `least_piece` units at a time or more, unless fewer are left. False: some part
 * returned false, and the rest may have been left out. */
bool tfcy_pool_run(Work *work, const void *context, int64_t units, int64_t least_piece, int threads,
                   int cores, const Monitor *monitor);
