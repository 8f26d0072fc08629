# cython: boundscheck=False, wraparound=False
"""The variables that a model without a session writes.

A value never changes while anything but the store and its writer holds it.
"""

cimport cython
from libc.string cimport memset

cimport numpy as cnp

from tfcy._core.scratch cimport Scratch
from tfcy._cpu.weights cimport Weight, item_at, release_contents
from tfcy._platform.sync cimport (
    atomic_add,
    init_condition,
    pthread_atfork,
    pthread_mutex_init,
    pthread_mutex_lock,
    pthread_mutex_unlock,
)
from tfcy._run.standalone cimport copy_result
from tfcy._values.fetch cimport MAX_BLOCK_RANK, Result, array_for, read_result, release_result
from tfcy._values.ownership cimport Layout

import numpy as np

cnp.import_array()

cdef pthread_mutex_t stores_lock
cdef Link stores  # the head of a ring
stores.previous = stores.next = &stores
pthread_mutex_init(&stores_lock, NULL)


cdef void before_fork() noexcept nogil:
    """Wait until no thread is storing values, or computing weights from them."""
    pthread_mutex_lock(&stores_lock)
    cdef Link* link = stores.next
    while link != &stores:
        pthread_mutex_lock((<StateStore>link.owner).mutex)
        link = link.next


cdef void after_fork() noexcept nogil:
    cdef Link* link = stores.next
    while link != &stores:
        pthread_mutex_unlock((<StateStore>link.owner).mutex)
        link = link.next
    pthread_mutex_unlock(&stores_lock)


cdef void after_fork_in_child() noexcept nogil:
    cdef Link* link = stores.next
    while link != &stores:
        (<StateStore>link.owner).forget_other_threads()
        link = link.next
    after_fork()


pthread_atfork(before_fork, after_fork, after_fork_in_child)


@cython.final
cdef class _Held:
    """Keeps one value of a variable alive for an array."""

    cdef Contents* contents

    def __dealloc__(self):
        release_contents(self.contents)

    cdef read(self):
        cdef Layout layout
        cdef int64_t dims[MAX_BLOCK_RANK]
        cdef void* data = read_result(&self.contents.result, &layout, dims)
        array = array_for(&layout, data, self)
        array.flags.writeable = False
        return array


@cython.final
@cython.no_gc
cdef class StateStore:
    """Holds a model's state, as the `weights` of variables by their identities.

    The lock of `ring` guards them, so that its programs can read them as weights too. Writing runs
    also take turns, for which they hold no lock.
    """

    def __cinit__(self, ProgramRing ring not None, dict weights not None):
        self.ring, self.mutex, self.weights = ring, &ring.mutex, dict(weights)
        init_condition(&self.turn_ended)
        self.link.owner = <void*>self
        if weights:
            with nogil:
                pthread_mutex_lock(&stores_lock)
                self.link.previous, self.link.next = &stores, stores.next
                self.link.next.previous = stores.next = &self.link
                pthread_mutex_unlock(&stores_lock)

    def __dealloc__(self):
        if self.link.next != NULL:
            with nogil:
                pthread_mutex_lock(&stores_lock)
                self.link.previous.next = self.link.next
                self.link.next.previous = self.link.previous
                pthread_mutex_unlock(&stores_lock)

    def initialize(self, identity, array):
        """Give a variable a copy of its first value, before any run."""
        cdef Weight weight = <Weight?>self.weights[identity]
        cdef Result result
        memset(&result, 0, sizeof(Result))
        try:
            copy_result(&result, np.asarray(array, order="C"))
            if not weight.replace(&result, 0):
                raise MemoryError("no memory for a variable")
        finally:
            release_result(&result)

    def read(self, identities):
        """Return the values that some variables have at one moment, or raise `LookupError`."""
        cdef tuple weights = tuple([<Weight?>self.weights[key] for key in identities])
        cdef list held = [_Held() for _ in weights]
        cdef Scratch contents = Scratch(len(weights), sizeof(Contents*))
        cdef int i, count = len(weights)
        cdef bint has_values
        with nogil:
            pthread_mutex_lock(self.mutex)
            has_values = hold(<void*>weights, count, <Contents**>contents.ptr)
            pthread_mutex_unlock(self.mutex)
        if not has_values:
            raise LookupError("the variables have been freed")
        for i in range(count):
            (<_Held>held[i]).contents = (<Contents**>contents.ptr)[i]
        return [(<_Held>item).read() for item in held]

    def seal(self, bint is_sealed=True):
        """Refuse all writes from now on, or accept them again. A run that is refused declines."""
        with nogil:
            pthread_mutex_lock(self.mutex)
            self.is_sealed = is_sealed
            pthread_mutex_unlock(self.mutex)

    def close(self):
        """Free the values. No program may run any more."""
        cdef tuple weights = tuple([<Weight?>weight for weight in self.weights.values()])
        cdef int i, count = len(weights)
        with nogil:
            pthread_mutex_lock(self.mutex)
            self.is_sealed = True
            for i in range(count):
                (<Weight>item_at(<void*>weights, i)).give_back()
            pthread_mutex_unlock(self.mutex)

    cdef void forget_other_threads(self) noexcept nogil:
        init_condition(&self.turn_ended)
        if self.writer != this_thread():
            self.writer = 0


cdef bint hold(void* weights, int count, Contents** held) noexcept nogil:
    """Take a reference to each weight's value, under the lock. Return False if there are none."""
    cdef int i
    for i in range(count):
        if (<Weight>item_at(weights, i)).contents == NULL:
            return False
    for i in range(count):
        held[i] = (<Weight>item_at(weights, i)).contents
        atomic_add(&held[i].holders, 1)
    return True
