#pragma once

#include <Python.h>

/* The array whose tensor this thread is deleting now. Cython has no thread-local variables. */
static _Thread_local PyObject *tfcy_unpinning;
