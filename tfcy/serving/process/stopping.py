"""`Stop`, which makes sure that a signal ends the process in time."""

from __future__ import annotations

import logging
import os
import select
import signal
import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, NoReturn

if TYPE_CHECKING:
    from typing_extensions import Self

_log = logging.getLogger("tfcy.serving")
SIGNALS = signal.SIGTERM, signal.SIGINT
_LEAST_GRACE_SECONDS = 30
EXIT_SECONDS = 0.5  # The process gives up this much earlier, to be gone by its deadline.


def seconds_to_stop(number: int, shutdown_delay: float, timeout: float) -> float:
    """Return the most time that a server takes to end after a signal."""
    return (shutdown_delay if number == signal.SIGTERM else 0) + max(timeout, _LEAST_GRACE_SECONDS)


def accept_signals() -> None:
    """Unblock the signals, which the image's start command holds back until they have handlers."""
    signal.pthread_sigmask(signal.SIG_UNBLOCK, SIGNALS)


class Stop:
    """Takes SIGTERM and SIGINT while its `with` block lasts, and after one until the process ends.

    Before `begin_serving`, a signal ends the process at once. A thread decides when the process
    ends, since the main thread may be waiting for a load, a run or a client. The signals' default
    action would not do, because it does not apply to the first process of a container.

    A worker gets Ctrl-C from both the terminal and its supervisor, so it ignores a second signal.
    """

    def __init__(self, is_worker: bool = False) -> None:
        self._is_worker = is_worker
        self._on_signal: Callable[[int], float] | None = None
        self._is_requested = False

    def __enter__(self) -> Self:
        self._reader, self._writer = os.pipe()
        os.set_blocking(self._writer, False)
        self._previous = [signal.signal(n, lambda number, _: self.request(number)) for n in SIGNALS]
        # Python runs a handler only once the main thread has left compiled code.
        signal.set_wakeup_fd(self._writer)
        threading.Thread(target=self._watch, name="tfcy stop", daemon=True).start()
        accept_signals()
        return self

    def __exit__(self, *exception: object) -> None:
        if not self._is_requested:
            signal.set_wakeup_fd(-1)
            for number, handler in zip(SIGNALS, self._previous, strict=True):
                signal.signal(number, handler)
            os.close(self._writer)

    def before_event_loop(self) -> None:
        """Give up Python's one wakeup descriptor, which an event loop needs."""
        signal.set_wakeup_fd(-1)

    def begin_serving(self, on_signal: Callable[[int], float]) -> None:
        """Have the first signal call `on_signal`, which returns the seconds that are left."""
        self._on_signal = on_signal

    def request(self, number: int) -> None:
        self._is_requested = True
        os.write(self._writer, bytes([number]))

    def _watch(self) -> None:
        while (first := os.read(self._reader, 1)) and first[0] not in SIGNALS:
            pass
        if not first:
            os.close(self._reader)
            return
        if self._on_signal is None:
            os._exit(0)
        seconds = self._on_signal(first[0]) - EXIT_SECONDS
        if self._is_worker:
            time.sleep(seconds)
        elif select.select([self._reader], [], [], seconds)[0]:
            os._exit(128 + os.read(self._reader, 1)[0])
        _give_up()


def _give_up() -> NoReturn:
    message = "the time to shut down is over; the remaining requests and answers are dropped"
    writing = threading.Thread(target=_log.warning, args=[message], daemon=True)
    try:
        writing.start()
        writing.join(EXIT_SECONDS / 5)  # A log that nobody reads blocks its writer.
    finally:
        os._exit(0)
