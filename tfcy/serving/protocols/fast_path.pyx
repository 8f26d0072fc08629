"""`FastPath`, which answers the smallest REST predictions in one step.

Queues, deadlines and the budget are for requests that wait. A request that is parsed, run and
answered without a pause needs none of them, and they would take several times as long as its run.
"""

cimport cython
from libc.math cimport fabs, isfinite

cimport numpy as cnp

from tfcy._platform.clock cimport now

import orjson

from tfcy.errors import OpError
from tfcy.serving.protocols import json_bodies, json_writing
from tfcy.serving.protocols.json_arrays import extract

cnp.import_array()

cdef Py_ssize_t MAX_RESULTS = 1 << 15
cdef object dumps = orjson.dumps, WITH_ARRAYS = orjson.OPT_SERIALIZE_NUMPY
cdef dict PLAIN_BODIES = json_bodies.PLAIN_BODIES


@cython.final
cdef class FastPath:
    """Answers small predictions for one route, on the event loop.

    It applies if the default signature has one input of floats and one output, and is short enough
    for an `EventLoopRunner`. Otherwise it accepts no request. It is valid until the
    repository's `models` is replaced.
    """

    cdef readonly object models
    cdef object repository, run_at_once, input, output
    cdef object observe_seconds, observe_latency, observe_runtime
    cdef int rank
    cdef Py_ssize_t max_body_bytes
    cdef double max_numbers

    def __cinit__(self, repository, route, metrics, Py_ssize_t max_body_bytes):
        self.repository, self.models = repository, repository.models
        self.max_body_bytes = max_body_bytes
        try:
            with repository.acquire(route.name, route.version, route.label) as servable:
                queue = servable.existing_queue("")
        except OpError:
            return
        if queue is None or queue.only_float_input is None or len(queue.signature.outputs) != 1:
            return
        if queue.loop_runner is None or not queue.loop_runner.is_instant:
            return
        [(self.input, spec)], [self.output] = queue.inputs.items(), queue.signature.outputs
        self.run_at_once = queue.loop_runner.run_at_once
        self.rank = len(spec.shape or ())
        self.max_numbers = servable.options.max_tensor_bytes / spec.dtype.itemsize
        series = metrics.series(servable.name, servable.version, "rest", "predict", 0)
        self.observe_seconds, self.observe_latency = series.seconds.observe, series.latency.observe
        self.observe_runtime = series.runtime.observe

    def accepts(self, scope):
        """Tell from its head whether a request is a small, uncompressed one for these models."""
        if self.run_at_once is None or self.repository.models is not self.models:
            return False
        header = scope.headers.get
        return (
            scope.method == "POST"
            and is_at_most(header("content-length"), self.max_body_bytes)
            and header("content-encoding") is None
        )

    def answer(self, bytes body not None, double start):
        """Return the answer's body, or None to leave an unusual or failing request to `RestApp`."""
        if self.run_at_once is None:
            return None
        text, arrays = extract(body)
        as_rows = PLAIN_BODIES.get(text)
        if as_rows is None or not arrays:
            return None
        cdef cnp.ndarray array = arrays[0], result
        if array.ndim != self.rank or cnp.PyArray_SIZE(array) > self.max_numbers:
            return None
        cdef double begun = now() / 1e9
        outputs = self.run_at_once({self.input: array})
        if outputs is None:
            return None
        result = outputs[self.output]
        cdef double run_seconds = now() / 1e9 - begun
        cdef bint is_large = cnp.PyArray_SIZE(result) > MAX_RESULTS
        if not result.ndim or is_large or not has_plain_dtype(result):
            self.run_at_once = None  # Otherwise every such request would run twice.
            return None
        document = {"predictions" if as_rows else "outputs": result}
        if has_ordinary_digits(result):
            answer = dumps(document, option=WITH_ARRAYS)
        else:
            answer = json_writing.dump(document)
        cdef double seconds = now() / 1e9 - start
        self.observe_seconds(seconds)
        self.observe_latency(seconds * 1e6)
        self.observe_runtime(run_seconds * 1e6)
        return answer


cpdef bint is_at_most(str content_length, Py_ssize_t limit) except -1:
    """Tell whether a Content-Length is given, and is a number up to a `limit` below 10 million."""
    if content_length is None or len(content_length) > 7 or not content_length.isdecimal():
        return False
    return <Py_ssize_t>int(content_length) <= limit


cdef bint has_plain_dtype(cnp.ndarray array) noexcept:
    cdef int kind = cnp.PyArray_TYPE(array)
    return kind in (cnp.NPY_FLOAT32, cnp.NPY_INT32, cnp.NPY_INT64, cnp.NPY_BOOL)


cdef bint has_ordinary_digits(cnp.ndarray array) noexcept:
    """Tell whether orjson writes an array correctly without the help of `json_writing`."""
    cdef const float* values = <float*>cnp.PyArray_DATA(array)
    cdef Py_ssize_t i
    if not cnp.PyArray_IS_C_CONTIGUOUS(array):
        return False
    if cnp.PyArray_TYPE(array) != cnp.NPY_FLOAT32:
        return True
    for i in range(cnp.PyArray_SIZE(array)):
        if not isfinite(values[i]) or 7e-26 < fabs(values[i]) < 7.1e-26:
            return False
    return True
