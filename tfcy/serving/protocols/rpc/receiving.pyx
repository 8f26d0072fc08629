"""Limits how many gRPC calls receive their messages at once, which bounds their memory.

gRPC reports a message's size only when all of it is in memory. But until the server asks for the
message, HTTP/2's flow control holds most of it back at the client.
"""

cimport cython
from cpython.object cimport PyObject
from cpython.ref cimport Py_XDECREF

from tfcy._platform.clock cimport now
from tfcy.serving.protocols.stalls cimport StallWatch

import asyncio
from collections import OrderedDict

from tfcy.errors import InvalidArgumentError
from tfcy.serving.budget import Reservation


cdef extern from "Python.h":
    enum: PYGEN_RETURN
    int PyIter_Send(object iterator, object value, PyObject** result) except -1


WINDOW_BYTES = 64 << 10  # What a client can send before the server asks for it.


cdef enum:
    HUGE_MESSAGE = 16 << 20


@cython.final
@cython.internal
cdef class Turns:
    """A semaphore that is fair, and whose free turns can be taken without a coroutine."""

    cdef Py_ssize_t count, taken
    cdef object waiting  # The futures in their order, or None until there is one.

    def __cinit__(self, count):
        self.count = min(count, 1 << 30)

    cdef bint is_full(self) noexcept:
        return self.taken == self.count

    async def take(self):
        if not self.is_full():
            self.taken += 1
            return
        if self.waiting is None:
            self.waiting = OrderedDict()
        turn = asyncio.get_running_loop().create_future()
        self.waiting[turn] = None
        try:
            await turn
        except BaseException:
            self.waiting.pop(turn, None)
            if turn.done() and not turn.cancelled():  # It came just before the cancellation.
                self.give_back()
            raise

    cdef int give_back(self) except -1:
        while self.waiting:
            turn, _ = self.waiting.popitem(last=False)
            if not turn.cancelled():
                turn.set_result(None)
                return 0
        self.taken -= 1
        return 0


@cython.final
cdef class MessageReceiver:
    """Reads the messages of as many calls at once as fit the budget at their largest."""

    cdef object budget
    cdef StallWatch stalls
    cdef Turns turns
    cdef dict turns_by_peer  # One stalled connection must not stop the others.
    # Asking for a call's peer is slow, so that waits until some peer could be at its limit.
    cdef set without_peer
    cdef double paused_until

    def __cinit__(self, budget):
        options = budget.options
        self.budget, self.stalls = budget, StallWatch(options.timeout)
        self.turns = Turns(max(options.max_pending_bytes // options.max_body_bytes, 2))
        self.turns_by_peer, self.without_peer = {}, set()

    def receive(self, context, task):
        """Return what the `task` of a call awaits for its only message, which needs a turn."""
        cdef Reading reading = self.read(context)
        reading.task = task
        if self.turns_by_peer or self.turns.taken >= self.turns.count // 2:
            return self._receive_in_turn(reading)
        self.turns.taken += 1
        self.without_peer.add(reading)
        return reading

    cpdef Reading read(self, context):
        """Return what to await for a stream's next message, which needs no turn."""
        cdef Reading reading = Reading.__new__(Reading)
        reading.receiver, reading.context = self, context
        return reading

    async def _receive_in_turn(self, Reading reading):
        cdef Turns own
        while self.without_peer:
            own = self.turns_of(self.without_peer.pop())
            own.taken += 1
        own = self.turns_of(reading)
        with Reservation(self.budget, None) as waiting:
            try:
                if own.is_full() or self.turns.is_full():
                    waiting.add(WINDOW_BYTES)
                await own.take()
            except BaseException:
                self.forget_idle_peer(reading.peer)
                raise
            try:
                await self.turns.take()
            except BaseException:
                self.give_back_to_peer(reading.peer)
                raise
            return await reading

    cdef Turns turns_of(self, Reading reading):
        """Note the peer of a call, and return that peer's turns."""
        peer = reading.peer = reading.context.peer()
        if peer not in self.turns_by_peer:
            self.turns_by_peer[peer] = Turns(self.turns.count // 2)
        return self.turns_by_peer[peer]

    cdef int end_turn(self, Reading reading) except -1:
        self.turns.give_back()
        if reading.peer is None:
            self.without_peer.discard(reading)
            return 0
        return self.give_back_to_peer(reading.peer)

    cdef int give_back_to_peer(self, peer) except -1:
        (<Turns?>self.turns_by_peer[peer]).give_back()
        return self.forget_idle_peer(peer)

    cdef int forget_idle_peer(self, peer) except -1:
        cdef Turns own = self.turns_by_peer.get(peer)
        if own is not None and not own.taken:
            del self.turns_by_peer[peer]
        return 0


@cython.final
@cython.internal
cdef class Reading:
    """Awaits `context.read()`, but pauses first if a huge message has just been read.

    grpcio copies a message on the event loop once it has arrived. Many that arrive together would
    be copied in one go, and keep the health routes waiting.

    With a `task`, the call has a turn, which ends when the message has come or is late.
    """

    cdef MessageReceiver receiver
    cdef object context, task, peer

    def __await__(self):
        cdef MessageReceiver receiver = self.receiver
        cdef double resumed = now() / 1e9
        cdef dict waits = None
        cdef bint has_ended = False
        try:
            waits = receiver.stalls.begin(self.task, resumed)
            steps = self.context.read()
            message = advance(steps, &has_ended)
            while not has_ended:
                try:
                    yield message  # Until the end, this is a future.
                except Exception:  # The next step gets the error from the future.
                    pass
                while (resumed := now() / 1e9) < receiver.paused_until:
                    yield from asyncio.sleep(receiver.paused_until - resumed).__await__()
                message = advance(steps, &has_ended)
        except BaseException as error:
            self.end(waits, error)
            raise
        self.end(waits, None)
        if isinstance(message, bytes):
            if len(<bytes>message) >= HUGE_MESSAGE:
                receiver.paused_until = 2 * now() / 1e9 - resumed  # as long as the copy took
        elif self.task is not None:
            raise InvalidArgumentError("the call has no message")
        return message

    cdef int end(self, dict waits, error) except -1:
        if self.task is None:
            return 0
        self.receiver.end_turn(self)
        return self.receiver.stalls.end(waits, self.task, error, "the message")


cdef object advance(coroutine, bint* has_ended):
    """Return what a coroutine yields next, or else its result."""
    cdef PyObject* value
    has_ended[0] = PyIter_Send(coroutine, None, &value) == PYGEN_RETURN
    result = <object>value
    Py_XDECREF(value)
    return result
