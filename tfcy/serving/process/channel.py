"""`Channel`, which carries calls in both directions between the main process and a worker."""

from __future__ import annotations

import itertools
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

from tfcy.errors import UnavailableError
from tfcy.serving.failures import as_op_error


class Channel:
    """One end of a connection over which two processes call each other's functions.

    The other process may call `functions`, and each such call runs on a new thread. `on_end` is
    called when the connection closes. A message is a call's number, the function's name and its
    arguments, or for an answer, the number, None and the result or error.
    """

    def __init__(
        self,
        descriptor: int,
        functions: Mapping[str, Callable[..., Any]],
        on_end: Callable[[], None],
    ) -> None:
        self._connection = Connection(descriptor)
        self._functions, self._on_end = functions, on_end
        self._lock = threading.Lock()
        self._numbers = itertools.count()
        self._calls: dict[int, Future[Any]] = {}
        threading.Thread(target=self._receive, name="tfcy channel", daemon=True).start()

    def call(self, name: str, *arguments: Any) -> Future[Any]:
        future: Future[Any] = Future()
        number = next(self._numbers)
        self._calls[number] = future
        if not self._send(number, name, arguments):
            self._fail(number)
        return future

    def _send(self, *message: Any) -> bool:
        """Send a message, and return whether the connection was still open."""
        with self._lock, suppress(OSError):
            self._connection.send(message)
            return True
        return False

    def _receive(self) -> None:
        with suppress(EOFError, OSError):
            while True:
                number, name, content = self._connection.recv()
                if name is not None:
                    threading.Thread(
                        target=self._answer, args=(number, name, content), daemon=True
                    ).start()
                elif isinstance(content, Exception):
                    self._calls.pop(number).set_exception(content)
                else:
                    self._calls.pop(number).set_result(content)
        with self._lock:
            self._connection.close()
        for number in list(self._calls):
            self._fail(number)
        self._on_end()

    def _answer(self, number: int, name: str, arguments: tuple[Any, ...]) -> None:
        try:
            result = self._functions[name](*arguments)
        except Exception as error:
            result = as_op_error(error)
        self._send(number, None, result)

    def _fail(self, number: int) -> None:
        if (future := self._calls.pop(number, None)) is not None:
            future.set_exception(UnavailableError("the other process has ended"))
