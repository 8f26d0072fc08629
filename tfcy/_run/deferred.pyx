"""An executable that is made only if it is ever run."""

cimport cython

from tfcy._backends.executable cimport FAILED, NO_MEMORY, Executable, Outcome, Run
from tfcy._core.status cimport CODE_CANCELLED, set_status
from tfcy._platform.sync cimport atomic_load_pointer, atomic_swap_pointer

import threading


@cython.final
cdef class Deferred(Executable):
    """Runs the executable that `make` returns. Its first run takes the GIL to call `make`.

    `like` must have the same back end, executor, and numbers of feeds and results.
    """

    cdef object make, lock
    cdef Executable made
    cdef void* ready  # the address of `made`, for reading without the GIL

    def __cinit__(self, make, Executable like not None):
        self.make, self.lock = make, threading.Lock()
        self.backend, self.executor = like.backend, like.executor
        self.feed_count, self.result_count = like.feed_count, like.result_count

    cdef Outcome run(self, Run* run) noexcept nogil:
        if atomic_load_pointer(&self.ready) == NULL:
            with gil:
                try:
                    with self.lock:
                        if self.made is None:
                            self.made = self.make()
                            atomic_swap_pointer(&self.ready, <void*>self.made)
                except MemoryError:
                    return NO_MEMORY
                except BaseException as error:  # a run cannot raise
                    code = getattr(error, "error_code", <int>CODE_CANCELLED)
                    message = (str(error) or repr(error)).encode("utf-8", "replace")
                    set_status(run.status, code, message)
                    return FAILED
        return self.made.run(run)
